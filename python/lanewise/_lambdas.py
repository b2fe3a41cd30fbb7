"""Epilogues and score modifiers as Python functions. Each call traces them, and finds its kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lanewise import _fused
from lanewise._errors import ArgumentError
from lanewise._programs import PROGRAMS, Kind, kinds_of, trace
from lanewise._registry import OPS
from lanewise._torch import autocast
from lanewise._traced import Traced, refuse

_MODIFIER_INPUTS = 4
_BESIDE_EPILOGUES = {"a", "b", "c", "alpha", "beta", "bias", "out", "out_dtype"}
_GEMM_DEFAULTS = {
    r.name: r.default for r in OPS["gemm"].parameters if r.name not in _BESIDE_EPILOGUES
}


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _traced_epilogue(
    epilogue: Callable[..., Any], kinds: tuple[Kind, ...], terms: tuple[str, ...], dtype: Any
) -> tuple[str, bool]:
    def product_and(function: Callable[..., Any], a: Any, b: Any, *rest: Any) -> Any:
        own = dict(zip(terms, rest, strict=False))
        product = a @ b * own["alpha"] if "alpha" in own else a @ b
        product = product + own["beta"] * own["c"] if "c" in own else product
        product = product + own["bias"] if "bias" in own else product
        made = function(product, *rest[len(terms) :])
        first, *further = made if isinstance(made, tuple | list) else [made]
        if isinstance(first, Traced):
            first = first.to(dtype) if dtype else first.type_as(a)
        return (first, *further) if isinstance(made, tuple | list) else first

    return trace(epilogue, kinds, product_and)


def with_epilogue(epilogue: Any, inputs: Sequence[Any], given: dict[str, Any]) -> Any:
    if not callable(epilogue):
        raise TypeError(f"gemm: 'epilogue' must be a function, not {type(epilogue).__name__}")
    for name, default in _GEMM_DEFAULTS.items():
        if isinstance(given[name], Tensor) or given[name] != default:
            raise ArgumentError(
                f"gemm: a Python epilogue takes no '{name}'; pass scales as its inputs"
            )
    if given["beta"] != 0 and given["c"] is None:
        raise ArgumentError(f"gemm: beta is {given['beta']} but there is no 'c'")
    terms = ("alpha",) * (given["alpha"] != 1) + ("beta", "c") * (given["beta"] != 0)
    terms += ("bias",) * (given["bias"] is not None)
    every = [autocast(given["a"]), autocast(given["b"]), *(given[name] for name in terms), *inputs]
    traced = _traced_epilogue(epilogue, kinds_of("gemm", every), terms, given["out_dtype"])
    made = _fused.call(traced, every)
    if given["out"] is None:
        return made
    if isinstance(made, tuple) or made.shape != given["out"].shape:
        raise ArgumentError("gemm: 'out' must have the shape of the epilogue's only result")
    return given["out"].copy_(made)


class ScorePlace(NamedTuple):
    """Where a score is. A query's own key is the last that a causal mask lets it see."""

    batch: Traced
    head: Traced
    query: Traced
    own_key: Traced
    key: Traced


@dataclass(frozen=True)
class _Table:
    """A modifier's tensor. It gives 0 outside itself."""

    tensor: Traced
    holds_booleans: bool
    zero: Any

    def __getitem__(self, place: Any) -> Any:
        place = place if isinstance(place, tuple) else (place,)
        if len(place) != self.tensor.ndim or not all(isinstance(i, Traced | int) for i in place):
            refuse(f"this tensor needs an integer for each of its {self.tensor.ndim} axes")
        element: Any = self.tensor
        for i in place or (0,):
            element = element._method("take", self.zero + i, 0, ndim=0)
        return element != 0 if self.holds_booleans else element


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _traced_modifier(modifier: Callable[..., Any], kinds: tuple[tuple[int, bool], ...]) -> str:
    def with_places(function: Callable[..., Any], score: Traced, *rest: Any) -> Any:
        at = ScorePlace(*rest[:5])
        zero = rest[0] * 0
        tables = [_Table(t, kind[1], zero) for t, kind in zip(rest[5:], kinds, strict=True)]
        return function(score, at, *(t if t.tensor.ndim else t[()] for t in tables))

    key, gives_several = trace(
        modifier, (None,) * 6 + tuple((k[0], False) for k in kinds), with_places
    )
    if gives_several:
        raise ArgumentError("attention: a modifier returns one score, or one boolean")
    PROGRAMS[key].fused.name_as_modifier(key)
    return key


def with_modifier(modifier: Any, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Its name, and the tensors as the custom op takes them."""
    if not callable(modifier):
        raise TypeError(f"attention: 'modifier' must be a function, not {type(modifier).__name__}")
    if isinstance(inputs, Tensor) or not all(isinstance(each, Tensor) for each in inputs):
        raise TypeError("attention: 'modifier_inputs' must be a sequence of tensors")
    if len(inputs) > _MODIFIER_INPUTS:
        raise ArgumentError(f"attention: a modifier takes at most {_MODIFIER_INPUTS} tensors")
    name = _traced_modifier(modifier, kinds_of("attention", inputs))
    tensors = [
        torch.atleast_1d(t.view(torch.uint8) if t.dtype == torch.bool else t) for t in inputs
    ]
    return name, *tensors, *[None] * (_MODIFIER_INPUTS - len(tensors))
