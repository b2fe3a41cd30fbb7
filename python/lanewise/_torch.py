"""The calls as PyTorch custom ops, for torch.compile, tensor subclasses and autograd.

The dispatcher costs more than a launch, so a plain eager call goes around it.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from lanewise import _core
from lanewise._errors import ArgumentError, Error

T = TypeVar("T")

_NO_GRADIENT = "Lanewise has forward passes only, so it cannot give a gradient"

_core.use_torch(torch)


def _call(op: str, *arguments: object) -> Any:
    # There PyTorch would refuse it too, but not say why.
    if torch._C._are_functorch_transforms_active() and any(
        isinstance(t, Tensor) and t.requires_grad for t in arguments
    ):
        raise Error(_NO_GRADIENT)
    return getattr(torch.ops.lanewise, op)(*arguments)


def _deliver(op: str, name: str, result: Tensor, out: Any) -> Tensor:
    if out is None:
        return result
    if (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
        raise ArgumentError(
            f"{op}: '{name}' must be {result.dtype} of shape {list(result.shape)} on {result.device}"
        )
    return cast(Tensor, out.copy_(result))


def dispatched(op: str, out: T | None, *arguments: object) -> T:
    return cast(T, _deliver(op, "out", _call(op, *arguments), out))


def dispatched_attention(out: T | None, lse: object, *arguments: object) -> T:
    result, sums = _call("attention", *arguments, lse is not None)
    _deliver("attention", "lse", sums, lse)
    return cast(T, _deliver("attention", "out", result, out))


def _product(
    op: str, matrices: dict[str, Tensor], n_axis: int, dtype: torch.dtype | None
) -> Tensor:
    """An empty [M,N], after the batch axis if any matrix has one."""
    for name, matrix in matrices.items():
        if matrix.dim() not in (2, 3):
            raise ArgumentError(f"{op}: '{name}' must have 2 axes, or 3, not {matrix.dim()}")
    first, second, *_ = matrices.values()
    batches = [matrix.shape[0] for matrix in matrices.values() if matrix.dim() == 3]
    batch = ([n for n in batches if n != 1] or batches)[:1]
    return first.new_empty([*batch, first.shape[-2], second.shape[n_axis]], dtype=dtype)


def _attention_outputs(q: Tensor, *others: object) -> tuple[Tensor, Tensor]:
    """In the order [B,S,H,D] if q is, so that joining the heads is free."""
    sums = q.new_empty(q.shape[:-1] if others[-1] else 0, dtype=torch.float32)
    if q.dim() == 4 and q.stride(1) < q.stride(2):
        return q.new_empty(q.transpose(1, 2).shape).transpose(1, 2), sums
    return q.new_empty(q.shape), sums


# An op, so that a compiled graph fails only if its backward pass is run.
@torch.library.custom_op("lanewise::no_gradient", mutates_args=())
def _no_gradient(gradient: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    raise Error(_NO_GRADIENT)


_no_gradient.register_fake(lambda gradient, shape, dtype: gradient.new_empty(shape, dtype=dtype))


def _save_shapes(ctx: Any, inputs: Sequence[object], output: object) -> None:
    ctx.kinds = [(t.shape, t.dtype) if isinstance(t, Tensor) else None for t in inputs]


def _backward(ctx: Any, gradient: Tensor, *others: Tensor) -> tuple[Tensor | None, ...]:
    return tuple(
        _no_gradient(gradient, *kind) if needed else None
        for kind, needed in zip(ctx.kinds, ctx.needs_input_grad, strict=True)
    )


def _define(
    name: str, schema: str, allocate: Callable[..., Any], run: Callable[..., object]
) -> None:
    """`run` takes the outputs, and then the op's arguments."""

    def outputs_for(*arguments: Any) -> Any:
        # An op cannot see tangents, and PyTorch would make its own zero.
        if forward_ad._current_level >= 0:
            raise Error(_NO_GRADIENT)
        return allocate(*arguments)

    def implementation(*arguments: Any) -> Any:
        outputs = outputs_for(*arguments)
        run(outputs, *arguments)
        return outputs

    op = torch.library.custom_op(
        f"lanewise::{name}", implementation, mutates_args=(), schema=schema
    )
    op.register_fake(outputs_for)
    op.register_autograd(_backward, setup_context=_save_shapes)


_define(
    "softmax",
    "(Tensor x, float scale, bool log, str? tuning, bool portable) -> Tensor",
    lambda x, *_: x.new_empty(x.shape),
    lambda *given: _core.softmax(*given, None, True),
)
_define(
    "gemm",
    "(Tensor a, Tensor b, Tensor? c, float alpha, float beta, Tensor? bias, ScalarType? out_dtype, "
    "str? tuning, bool portable) -> Tensor",
    lambda a, b, *rest: _product("gemm", {"a": a, "b": b}, -1, rest[-3]),
    lambda *given: _core.gemm(*given, None, True),
)
_define(
    "gemm_swiglu",
    "(Tensor x, Tensor w_gate, Tensor w_up, str activation, ScalarType? out_dtype, str? tuning, "
    "bool portable) -> Tensor",
    lambda x, gate, up, *rest: _product(
        "gemm_swiglu", {"x": x, "w_gate": gate, "w_up": up}, -2, rest[-3]
    ),
    lambda *given: _core.gemm_swiglu(*given, None, True),
)
_define(
    "attention",
    "(Tensor q, Tensor k, Tensor v, bool causal, float? scale, Tensor? kv_lengths, "
    "int? window_left, int? window_right, bool top_left, Tensor? query_offsets, "
    "Tensor? key_offsets, Tensor? page_table, float? soft_cap, Tensor? alibi_slopes, "
    "str? tuning, bool portable, bool with_lse) -> (Tensor, Tensor)",
    _attention_outputs,
    lambda outputs, *given: _core.attention(
        outputs[0], outputs[1] if given[-1] else None, *given[:-1], None, True
    ),
)
