"""Python functions once they are traced. Custom ops refer to them by a hash of what they do."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from lanewise import _core
from lanewise._errors import ArgumentError
from lanewise._traced import Traced

Kind = tuple[int, bool] | None
"""Of an input: a tensor's rank and whether it holds booleans, or None for a number."""

_PRIMES = (8191, 8179, 8171, 8167, 8161, 8147, 8123, 8117)


@dataclass(frozen=True)
class Program:
    name: str
    fused: _core.Fused
    kinds: tuple[Kind, ...]
    results: tuple[Traced, ...]

    def inputs(self, tensors: Sequence[Tensor], numbers: Sequence[float]) -> list[Any]:
        as_bytes = (t.view(torch.uint8) if t.dtype == torch.bool else t for t in tensors)
        rest = map(float, numbers)
        return [next(rest if kind is None else as_bytes) for kind in self.kinds]

    def new_outputs(self, inputs: Sequence[Any]) -> list[Tensor]:
        like = next(each for each in inputs if isinstance(each, Tensor))
        outputs = []
        for result, (own, shape) in zip(self.results, self._forms(inputs), strict=True):
            kept = [n for axis, n in enumerate(shape, -len(shape)) if axis not in result.dropped]
            dtype = getattr(torch, own)
            if dtype.is_floating_point:
                dtype = _promoted(result, inputs) or dtype
            outputs.append(like.new_empty(kept[len(kept) - result.ndim :], dtype=dtype))
        return outputs

    def _forms(self, inputs: Sequence[Any]) -> list[tuple[str, list[Any]]]:
        """The tracer takes only numbers, so a prime stands in for each symbolic extent."""

        def forms(number_of: Callable[[Any], int]) -> list[tuple[str, list[Any]]]:
            return self.fused.results(
                [
                    (str(t.dtype).removeprefix("torch."), [*map(number_of, t.shape)])
                    if isinstance(t, Tensor)
                    else None
                    for t in inputs
                ]
            )

        extents = [n for t in inputs if isinstance(t, Tensor) for n in t.shape]
        symbols = {str(n): n for n in extents if not isinstance(n, int)}
        if not symbols or len(symbols) > len(_PRIMES) // 2:
            return forms(int)
        try:
            first, second = (
                forms(lambda n, p=primes: dict(zip(symbols, p, strict=False)).get(str(n), n))  # type: ignore[misc, arg-type]
                for primes in (_PRIMES, _PRIMES[::-1])
            )
            symbol_of = dict(zip(_PRIMES, symbols.values(), strict=False))
            return [
                (own, [n if n == m else symbol_of[n] for n, m in zip(one, other, strict=True)])
                for (own, one), (_, other) in zip(first, second, strict=True)
            ]
        # It divides or joins them, so the compiled code is for these extents alone.
        except (ArgumentError, KeyError):
            return forms(int)


def _promoted(result: Traced, inputs: Sequence[Any]) -> torch.dtype | None:
    """Narrow inputs count as bfloat16, as for `gemm`."""
    types = [each for each in result.sources if isinstance(each, torch.dtype)]
    given = [inputs[i] for i in result.sources if isinstance(i, int)]
    given = [t for t in given if isinstance(t, Tensor) and t.is_floating_point()]
    types = [each for each in types if each.is_floating_point]
    for tensor in [t for t in given if t.dim() > 0] or ([] if types else given):
        types.append(tensor.dtype if tensor.dtype.itemsize > 1 else torch.bfloat16)
    if len(set(types)) > 1:
        types = [each if each.itemsize > 1 else torch.bfloat16 for each in types]
    return reduce(lambda a, b: a if a == b else torch.promote_types(a, b), types) if types else None


PROGRAMS: dict[str, Program] = {}


def kinds_of(name: str, inputs: Sequence[Any]) -> tuple[Kind, ...]:
    for i, each in enumerate(inputs):
        if not isinstance(each, Tensor | int | float):
            raise TypeError(
                f"{name}: input {i} is a {type(each).__name__}, not a tensor or a number"
            )
    return tuple(
        (t.dim(), t.dtype == torch.bool) if isinstance(t, Tensor) else None for t in inputs
    )


def trace(
    function: Callable[..., Any], kinds: tuple[Kind, ...], wrap: Callable[..., Any] | None = None
) -> tuple[str, bool]:
    """Gives the program's key, and whether it returns a sequence. `wrap` calls the function."""
    name = getattr(function, "__name__", "fused").strip("<>")
    steps = [repr((name, kinds))]
    returned: list[Any] = []

    def body(nodes: list[_core.Node]) -> list[_core.Node]:
        inputs: list[Any] = []
        for i, (node, kind) in enumerate(zip(nodes, kinds, strict=True)):
            own: Any = Traced(node, kind[0] if kind else 0, frozenset({i}), steps, i)
            inputs.append(own != 0 if kind and kind[1] else own)
        returned.append(wrap(function, *inputs) if wrap else function(*inputs))
        returned.extend(returned[0] if isinstance(returned[0], tuple | list) else returned[:1])
        for each in returned[1:]:
            if not isinstance(each, Traced):
                raise ArgumentError(
                    f"{name}: it returns a {type(each).__name__}, not a traced value"
                )
            steps.append(repr((each, sorted(map(str, each.sources)), sorted(each.dropped))))
        return [each.node for each in returned[1:]]

    code = getattr(function, "__code__", None)
    site = _core.Site(code.co_filename, code.co_firstlineno) if code else _core.Site(name, 0)
    fused = _core.trace(name, len(kinds), body, site)
    key = hashlib.sha256("\n".join(steps).encode(errors="replace")).hexdigest()[:32]
    PROGRAMS.setdefault(key, Program(name, fused, kinds, tuple(returned[1:])))
    return key, not isinstance(returned[0], Traced)
