"""The library's ops, as their C++ definitions describe them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
    is_only_given: bool
    unused_without: str


@dataclass(frozen=True)
class Op:
    name: str
    summary: str
    parameters: tuple[Parameter, ...]
    positional: int
    writes_part_with: str
    call: Callable[..., Any]
    """Takes whether PyTorch dispatched it, the workspace, and then each parameter. Unless it did,
    this gives None and does nothing if PyTorch has to see the call."""
    make: Callable[..., Any]
    """The same for a custom op: it makes the optional outputs that are True, and gives a tuple with
    each output or None."""
    form_of: Callable[[str, dict[str, Any]], tuple[str | None, list[int | list[Any]]]]
    """A new output's type, if it is not an input's, and each extent: a number, or terms to add, each
    an input, its axis and a divisor. It takes the output's own name, and arguments in which a tensor is a type's name
    and a shape."""

    def without_given_outputs(self) -> "Op":
        """As a custom op that makes all its outputs sees it."""
        rows = tuple(row for row in self.parameters if not row.is_only_given)
        return replace(self, parameters=rows)


def _op_of(fields: dict[str, Any]) -> Op:
    fields["parameters"] = tuple(Parameter(**row) for row in fields["parameters"])
    return Op(**fields)


OPS = {op.name: op for op in map(_op_of, _core.ops())}
MAKING_OPS = {name: op.without_given_outputs() for name, op in OPS.items()}
