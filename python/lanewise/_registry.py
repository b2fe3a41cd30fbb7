"""The library's ops, as their C++ definitions describe them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lanewise import _core


@dataclass(frozen=True)
class Parameter:
    name: str
    own_name: str
    """In C++, where an only result need not be `out`."""
    kind: Literal["input", "output", "flag", "integer", "number", "text", "output_type"]
    is_required: bool
    default: Any
    # How a new output is made.
    dtype: str | None
    like: str
    keeps_head_order: bool
    has_models_axes: bool
    reduced_by: str
    unused_without: str


@dataclass(frozen=True)
class Op:
    name: str
    summary: str
    parameters: tuple[Parameter, ...]
    positional: int
    writes_part_with: str
    call: Callable[..., Any]
    """Takes whether PyTorch dispatched it, the workspace, and then each parameter."""
    sources_of: Callable[[int, Sequence[Sequence[int]]], list[tuple[str, int]]]
    """From each parameter's shape, the input and axis that each axis of an output is as long as."""


def _op_of(fields: dict[str, Any]) -> Op:
    fields["parameters"] = tuple(Parameter(**row) for row in fields["parameters"])
    return Op(**fields)


OPS = {op.name: op for op in map(_op_of, _core.ops())}
