"""`lanewise.fused`: a tensor-level function, written in Python."""

from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any

import torch
from torch import Tensor

from lanewise import _core
from lanewise._errors import ArgumentError
from lanewise._programs import PROGRAMS, Kind, kinds_of, trace
from lanewise._sharding import is_sharded


def _new_outputs(key: str, tensors: list[Tensor], numbers: list[float]) -> list[Tensor]:
    program = PROGRAMS[key]
    return program.new_outputs(program.inputs(tensors, numbers))


def _run(key: str, tensors: list[Tensor], numbers: list[float]) -> list[Tensor]:
    program = PROGRAMS[key]
    inputs = program.inputs(tensors, numbers)
    outputs = program.new_outputs(inputs)
    as_bytes = [t.view(torch.uint8) if t.dtype == torch.bool else t for t in outputs]
    program.fused.run(program.name, inputs, as_bytes)
    return outputs


def _new_gradients(
    key: str, tensors: list[Tensor], numbers: list[float], seeds: Any, wanted: list[bool]
) -> list[Tensor]:
    return [t.new_empty(t.shape) for t, is_wanted in zip(tensors, wanted, strict=True) if is_wanted]


@torch.library.custom_op("lanewise::_fused_backward", mutates_args=())
def _run_backward(
    key: str,
    tensors: list[Tensor],
    numbers: list[float],
    seeds: Sequence[Tensor | None],
    wanted: list[bool],
) -> list[Tensor]:
    program = PROGRAMS[key]
    gradients = _new_gradients(key, tensors, numbers, seeds, wanted)
    made, wants = iter(gradients), iter(wanted)
    places = [next(made) if kind and next(wants) else None for kind in program.kinds]
    program.fused.backward(program.name, program.inputs(tensors, numbers), seeds, places)
    return gradients


def _save(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:
    ctx.set_materialize_grads(False)
    ctx.key, tensors, ctx.numbers = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, seeds: list[Tensor | None]) -> Any:
    tensors, wanted = list(ctx.saved_tensors), list(ctx.needs_input_grad[1])
    seeds = [t if t is not None and t.is_floating_point() else None for t in seeds]
    made = iter(_run_backward(ctx.key, tensors, ctx.numbers, seeds, wanted))
    numbers: list[None] | None = None if ctx.numbers else []
    return None, [next(made) if is_wanted else None for is_wanted in wanted], numbers


_op = torch.library.custom_op("lanewise::_fused", _run, mutates_args=())
_op.register_fake(_new_outputs)
_op.register_autograd(_backward, setup_context=_save)
_run_backward.register_fake(_new_gradients)


def call(traced: tuple[str, bool], inputs: Sequence[Any]) -> Any:
    key, gives_several = traced
    tensors = [each for each in inputs if isinstance(each, Tensor)]
    numbers = [float(each) for each in inputs if not isinstance(each, Tensor)]
    if not tensors or any(map(is_sharded, tensors)):
        raise ArgumentError("a fused function needs a tensor, and takes no DTensor; use local_map")
    is_plain = (
        not torch.compiler.is_compiling()
        and _core.is_unwatched(*tensors)
        and not (torch.is_grad_enabled() and any(t.requires_grad for t in tensors))
    )
    outputs = (_run if is_plain else _op)(key, tensors, numbers)
    return tuple(outputs) if gives_several else outputs[0]


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of tensors and numbers as one kernel, or as few as it can be, with its gradient.

    It runs once for each set of ranks, so what it captures is fixed then.
    """
    if not callable(function):
        raise TypeError(f"fused: it takes a function, not a {type(function).__name__}")
    traces: dict[tuple[Kind, ...], tuple[str, bool]] = {}

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def traced(kinds: tuple[Kind, ...]) -> tuple[str, bool]:
        if kinds not in traces:
            traces[kinds] = trace(function, kinds)
        return traces[kinds]

    return update_wrapper(lambda *inputs: call(traced(kinds_of("fused", inputs)), inputs), function)
