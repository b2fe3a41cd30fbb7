"""A module is recognised by what a small copy of it computes, not by its name."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

_Choice = TypeVar("_Choice")


class LeftAloneError(Exception):
    """Says why a module keeps its own code."""


def numbers(*shape: int, size: float = 1) -> Tensor:
    """The same each time, and PyTorch's generator does not move."""
    seeded = torch.Generator().manual_seed(sum(shape))
    return size * torch.randn(shape, generator=seeded, dtype=torch.float32, device="cpu")


def stand_in(module: nn.Module, **members: Any) -> Any:
    """A copy that has these in place of its parameters, children or attributes."""
    own = copy.copy(module)
    for table in ("_modules", "_parameters", "_buffers"):
        vars(own)[table] = {k: v for k, v in vars(module)[table].items() if k not in members}
    vars(own).update(members)
    return own


def matching(
    run: Callable[[], Any], choices: Iterable[tuple[_Choice, Any]], reason: str
) -> _Choice:
    """The first whose expected result is that of `run`, which may be anyone's code."""
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            actual = run()
        for choice, expected in choices:
            if actual.shape == expected.shape and torch.allclose(actual, expected, 1e-4, 1e-5):
                return choice
    except Exception as error:
        raise LeftAloneError(reason) from error
    raise LeftAloneError(reason)


GATES: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": nn.functional.silu,
    "gelu": nn.functional.gelu,
    "gelu_tanh": lambda x: nn.functional.gelu(x, approximate="tanh"),
}


def gate_samples() -> tuple[Tensor, Tensor]:
    """Large enough to meet a clamp, and small enough to tell the activations apart."""
    sizes = torch.tensor([[1.0], [3.0], [300.0]], device="cpu", dtype=torch.float32)
    return numbers(3, 32) * sizes, numbers(3, 33)[:, 1:] * sizes


def angle_samples(depth: int) -> tuple[Tensor, Tensor]:
    """cos and sin for 2 sequences of 5 tokens, as transformers makes them."""
    angles = numbers(2, 5, depth // 2).repeat(1, 1, 2)
    return angles.cos(), angles.sin()


def turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]
