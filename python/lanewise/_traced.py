"""What a traced function computes with: the C++ tracer's Tensor, under PyTorch's names."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import torch

from lanewise import _core
from lanewise._errors import ArgumentError

_LIBRARIES = tuple(f"{Path(file).parent}/" for file in (__file__, torch.__file__))


def _users_line() -> tuple[str, int]:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def refuse(reason: str) -> NoReturn:
    raise ArgumentError("{}:{}: {}".format(*_users_line(), reason))


class Sorted(NamedTuple):
    values: "Traced"
    indices: "Traced"


@dataclass(frozen=True, eq=False)
class Traced:
    """A tensor or a number, within a fused function, an epilogue or a score modifier."""

    node: _core.Node
    ndim: int
    sources: frozenset[int | torch.dtype]
    """The inputs, by position, and the types whose promotion gives a result its type."""
    steps: list[str]
    """All that the function has done so far, which names its kernels."""
    number: int
    dropped: frozenset[int] = frozenset()
    """The node keeps, with an extent of 1, these axes that a reduction has taken away."""

    def _after(self, node: _core.Node, *step: object, **changes: Any) -> "Traced":
        self.steps.append(repr((self.number, *step, _users_line())))
        return replace(self, node=node, number=-len(self.steps), **changes)

    def _method(self, name: str, *arguments: Any, **changes: Any) -> Any:
        nodes = [each.node if isinstance(each, Traced) else each for each in arguments]
        made = getattr(self.node, name)(*nodes, _core.Site(*_users_line()))
        if isinstance(made, _core.Node):
            return self._after(made, name, arguments, **changes)
        return [self._after(each, name, arguments, **changes) for each in made]

    def _axis(self, dim: Any) -> int:
        """The node's, from the end."""
        axes = [
            axis for axis in range(-self.ndim - len(self.dropped), 0) if axis not in self.dropped
        ]
        if type(dim) is not int or not -self.ndim <= dim < self.ndim:
            refuse(f"dim must be one of the {self.ndim} axes, not {dim!r}")
        return axes[dim]

    def _whole(self) -> "Traced":
        if self.dropped:
            refuse("this needs the axis that a reduction dropped; pass keepdim=True there")
        return self

    def _reduced(self, name: str, dim: Any, keepdim: bool) -> "Traced":
        axis = self._axis(dim)
        less = {} if keepdim else {"ndim": self.ndim - 1, "dropped": self.dropped | {axis}}
        return self._method(name, axis, **less)  # type: ignore[no-any-return]

    def sum(self, dim: int | None = None, keepdim: bool = False) -> "Traced":
        return self._reduced("sum", dim, keepdim)

    def mean(self, dim: int | None = None, keepdim: bool = False) -> "Traced":
        return self._reduced("mean", dim, keepdim)

    def amax(self, dim: int | None = None, keepdim: bool = False) -> "Traced":
        return self._reduced("max", dim, keepdim)

    def amin(self, dim: int | None = None, keepdim: bool = False) -> "Traced":
        return self._reduced("min", dim, keepdim)

    def argmax(self, dim: int | None = None, keepdim: bool = False) -> "Traced":
        return self._reduced("argmax", dim, keepdim).to(torch.int64)

    def argmin(self, dim: int | None = None, keepdim: bool = False) -> "Traced":
        return self._reduced("argmin", dim, keepdim).to(torch.int64)

    def logsumexp(self, dim: int, keepdim: bool = False) -> Any:
        total = apply("exp", self - self.amax(dim, True).detach()).sum(dim, keepdim)
        return apply("log", total) + self.amax(dim, keepdim).detach()

    def softmax(self, dim: int, _stacklevel: int = 0, dtype: torch.dtype | None = None) -> Any:
        weights = apply("exp", self - self.amax(dim, True).detach())
        result = weights * (1 / weights.sum(dim, True))
        return result.to(dtype) if dtype else result

    def log_softmax(self, dim: int, _stacklevel: int = 0, dtype: torch.dtype | None = None) -> Any:
        result = self - self.logsumexp(dim, True)
        return result.to(dtype) if dtype else result

    def cumsum(self, dim: int) -> Any:
        return self._method("cumsum", self._axis(dim))

    def sort(self, dim: int = -1, descending: bool = False) -> Sorted:
        values, indices = self._method("sort", self._axis(dim), descending)
        return Sorted(values, indices.to(torch.int64))

    def topk(self, k: int, dim: int = -1) -> Sorted:
        values, indices = self._method("top_k", self._axis(dim), k)
        return Sorted(values, indices.to(torch.int64))

    def take_along_dim(self, indices: "Traced", dim: int) -> Any:
        return self._whole()._method("take", indices._whole(), self._axis(dim))

    def positions(self, dim: int = -1) -> Any:
        """0, 1, 2... along that axis."""
        return self._method("positions", self._axis(dim), sources=frozenset())

    def transpose(self, dim0: int, dim1: int) -> Any:
        return self._whole()._method("transposed", self._axis(dim0), self._axis(dim1))

    @property
    def mT(self) -> Any:  # noqa: N802
        return self.transpose(-1, -2)

    @property
    def T(self) -> Any:  # noqa: N802
        return self.mT if self.ndim == 2 else refuse("T is for two axes; use mT")

    def reshape(self, *shape: Any) -> Any:
        extents = list(shape[0] if isinstance(shape[0], Sequence) else shape)
        return self._method("reshaped", extents, ndim=len(extents), dropped=frozenset())

    def narrow(self, dim: int, start: int, length: int) -> Any:
        return self._method("slice", self._axis(dim), start, length)

    def chunk(self, chunks: int, dim: int = 0) -> Any:
        return self._method("split", self._axis(dim), chunks)

    def matmul(self, other: "Traced") -> Any:
        (other,) = _operands([other])
        joined = {"ndim": max(self.ndim, other.ndim), "sources": self.sources | other.sources}
        return self._method("matmul", other, **joined)

    def to(self, dtype: torch.dtype) -> "Traced":
        name = str(dtype).removeprefix("torch.")
        return self._method("to", name, sources=frozenset({dtype}))  # type: ignore[no-any-return]

    def type_as(self, other: "Traced") -> "Traced":
        """It only chooses a result's type, and does not round."""
        return self._after(self.node, "type_as", other, sources=other.sources)

    def detach(self) -> Any:
        return self._method("detached")

    def __repr__(self) -> str:
        return f"Traced({self.number})"

    def __bool__(self) -> NoReturn:
        refuse("a traced value is not known yet, so Python cannot branch on it; use torch.where")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        function = _FUNCTIONS.get(name) or refuse(f"a traced function has no '{name}'")
        return lambda *arguments, **keywords: function(self, *arguments, **keywords)

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, arguments: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        name = function.__name__.removeprefix("special_")
        _operands([each for each in arguments if isinstance(each, torch.Tensor)])
        own = _FUNCTIONS.get(name) or vars(cls).get(name)
        if own is None:
            refuse(f"a traced function has no '{name}'")
        return own(*arguments, **keywords or {})

    __matmul__ = matmul
    if TYPE_CHECKING:

        def __sub__(self, other: Any) -> Any: ...


def _operands(given: Sequence[Any]) -> Sequence[Any]:
    for each in given:
        if not isinstance(each, Traced | int | float):
            refuse(f"a traced function cannot use a {type(each).__name__}; pass it as an input")
    return given


def apply(function: str, *operands: Any) -> Any:
    """One of the C++ tracer's elementwise functions."""
    traced = [each for each in _operands(operands) if isinstance(each, Traced)]
    widest = max(traced, key=lambda each: each.ndim + len(each.dropped))
    if any(each.dropped != widest.dropped and (each.ndim or each.dropped) for each in traced):
        refuse("a reduction dropped an axis of one operand; pass keepdim=True there")
    nodes = [each.node if isinstance(each, Traced) else each for each in operands]
    node = _core.apply(function, nodes, _core.Site(*_users_line()))
    typed = operands[1:] if function == "where" else operands
    sources = frozenset().union(*(each.sources for each in typed if isinstance(each, Traced)))
    return widest._after(node, function, operands, sources=sources)


def _power(x: Any, y: Any) -> Any:
    if isinstance(y, int | float) and y in (1, 2, 3, 4):
        return x if y == 1 else x * _power(x, y - 1)
    return apply("pow", x, y)


def _remainder(x: Any, y: Any) -> Any:
    """With the divisor's sign."""
    rest = apply("remainder", x, y)
    return apply("where", (rest != 0) & ((rest < 0) != (y < 0)), rest + y, rest)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else apply("where", x < min, min, x)
    return x if max is None else apply("where", x > max, max, x)


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "none":
        return apply("gelu", x)
    return x * apply("sigmoid", 1.5957691216057308 * x * (1 + 0.044715 * x * x))


def _cat(tensors: Sequence[Traced], dim: int = 0) -> Any:
    first, *rest = (each._whole() for each in _operands(tensors))
    site = _core.Site(*_users_line())
    node = first.node.concatenate([each.node for each in rest], first._axis(dim), site)
    return first._after(
        node, "cat", rest, dim, sources=first.sources.union(*(t.sources for t in rest))
    )


def _own(name: str) -> Callable[..., Any]:
    return lambda *operands, inplace=False: apply(name, *operands)


_SAME = "abs sqrt rsqrt floor ceil exp exp2 log log2 sin cos tanh erf sigmoid silu relu where add"
_RENAMED = (
    "sub:subtract mul:multiply div:true_divide truediv:true_divide neg:negate round:rint "
    "minimum:min maximum:max and:bit_and or:bit_or xor:bit_xor invert:bit_not lshift:shift_left "
    "rshift:shift_right lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal"
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _own(name) for name in _SAME.split()},
    **{pair.split(":")[0]: _own(pair.split(":")[1]) for pair in _RENAMED.split()},
    "pow": _power,
    "mod": _remainder,
    "floordiv": lambda x, y: apply("divide", x - _remainder(x, y), y),
    "clamp": _clamp,
    "gelu": _gelu,
    "cat": _cat,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "masked_fill": lambda x, mask, value: apply("where", mask, value, x),
    "linear": lambda x, w, bias=None: x @ w.T if bias is None else x @ w.T + bias,
    "float": lambda x: x.to(torch.float32),
    "half": lambda x: x.to(torch.float16),
    "bfloat16": lambda x: x.to(torch.bfloat16),
}


def _add_operators() -> None:
    both_ways = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
    for name in f"{both_ways} lt le gt ge eq ne neg abs invert".split():
        function = _FUNCTIONS[name]
        setattr(Traced, f"__{name}__", lambda *operands, f=function: f(*operands))
        if name in both_ways.split():
            setattr(Traced, f"__r{name}__", lambda x, y, f=function: f(y, x))


_add_operators()
