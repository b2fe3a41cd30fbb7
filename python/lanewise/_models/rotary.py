"""Rotary embedding, which transformers applies by a function within each attention module."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

import lanewise
from lanewise._models.layers import Forward
from lanewise._models.probing import LeftAloneError, angle_samples, matching, numbers, turned

_NAME = "apply_rotary_pos_emb"
_FORWARDS: dict[type, Callable[..., Any]] = {}


def _rotated(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1) -> Any:
    cos, sin = (t.unsqueeze(unsqueeze_dim)[..., : t.shape[-1] // 2] for t in (cos, sin))
    return lanewise.rotary(q, cos, sin), lanewise.rotary(k, cos, sin)


def rebound(function: Any, names: dict[str, Any]) -> Any:
    """A copy of it and its decorators that sees these globals. Other models keep the stock ones."""
    inner = getattr(function, "__wrapped__", None)
    scope, cells = function.__globals__, function.__closure__
    if inner is None:
        # With the module's name, torch.compile would look in the module.
        scope = {k: v for k, v in scope.items() if k != "__name__"} | names
    elif any(cell.cell_contents is inner for cell in cells or ()):
        cells = tuple(
            CellType(rebound(inner, names)) if c.cell_contents is inner else c for c in cells
        )
    else:
        raise LeftAloneError("its forward has a decorator that cannot be copied")
    own = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    own.__kwdefaults__ = function.__kwdefaults__
    return own


def with_rotary(module: nn.Module, *arguments: Any, **keywords: Any) -> Any:
    if type(module) not in _FORWARDS:
        _FORWARDS[type(module)] = rebound(type(module).forward, {_NAME: _rotated})
    return _FORWARDS[type(module)](module, *arguments, **keywords)


def _require_equal_halves(table: Any) -> None:
    def halves_apart() -> Tensor:
        own = copy.deepcopy(table).cpu()
        takes_type = "layer_type" in inspect.signature(own.forward).parameters
        rest = [own.layer_types[0]] if takes_type else []
        both = torch.stack(own(numbers(1, 5, 8), torch.arange(5, device="cpu")[None], *rest))
        return torch.sub(*both.chunk(2, -1)).abs().max()

    matching(halves_apart, [(None, 0 * numbers())], "its angles are not the same for both halves")


def rotary_forward(model: nn.Module, module: Any) -> Forward | None:
    innermost = inspect.unwrap(type(module).forward)
    if not isinstance(innermost, FunctionType) or _NAME not in innermost.__code__.co_names:
        return None
    tables = [
        each
        for each in model.modules()
        if "Rotary" in type(each).__name__ and type(each).__module__ == innermost.__module__
    ]
    if not tables:
        raise LeftAloneError("its angles come from no rotary module")
    for table in tables:
        _require_equal_halves(table)
    stock = innermost.__globals__.get(_NAME)
    q, k = numbers(2, 3, 5, 8), numbers(2, 1, 5, 8)
    cos, sin = angle_samples(8)
    expected = turned(torch.cat([q, k], 1), cos, sin)
    matching(
        lambda: torch.cat(stock(q, k, cos, sin), 1),  # type: ignore[misc]
        [(None, expected)],
        "it does not pair each element with the one half a head away",
    )
    _FORWARDS[type(module)] = rebound(type(module).forward, {_NAME: _rotated})
    return partial(with_rotary, module)
