"""The calls as PyTorch custom ops, for torch.compile, tensor subclasses and autograd.

The dispatcher costs more than a launch, so a plain eager call goes around it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from lanewise import _core
from lanewise._arrays import product_shape
from lanewise._errors import ArgumentError, Error
from lanewise._simulate import simulated

_PLAIN = (Tensor, torch.nn.Parameter)
_NO_GRADIENT = "Lanewise has forward passes only, so it cannot give a gradient"

_is_compiling = torch.compiler.is_compiling
_dispatch_modes = torch._C._len_torch_dispatch_stack
_in_transform = torch._C._are_functorch_transforms_active
_is_tracing = torch._C._is_tracing


def needs_dispatcher(*tensors: object) -> bool:
    if _is_compiling():
        return True
    needs = False
    watched = _dispatch_modes() or _in_transform() or _is_tracing()
    for t in tensors:
        if isinstance(t, Tensor):
            if forward_ad._current_level >= 0 and forward_ad.unpack_dual(t).tangent is not None:
                raise Error(_NO_GRADIENT)
            if watched and t.requires_grad and _in_transform():
                raise Error(_NO_GRADIENT)
            if (
                watched
                or type(t) not in _PLAIN
                or (t.requires_grad and torch.is_grad_enabled())
                or t.is_neg()
            ):
                needs = True
    return needs


def dispatched(op: str, out: Any, *arguments: object) -> Any:
    return deliver(op, "out", getattr(torch.ops.lanewise, op)(*arguments), out)


def deliver(op: str, name: str, result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    if (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
        raise ArgumentError(
            f"{op}: '{name}' must be {result.dtype} of shape {list(result.shape)} on {result.device}"
        )
    return out.copy_(result)


def mark_written(tensor: object) -> None:
    """So that autograd notices if it had saved the old values."""
    if isinstance(tensor, Tensor):
        torch.autograd.graph.increment_version(tensor)


def like(x: Any) -> Any:
    """A row-major output, or None if `x` is not PyTorch's."""
    if not isinstance(x, Tensor):
        return None
    return torch.empty_like(x) if x.is_contiguous() else x.new_empty(x.shape)


def like_queries(q: Any) -> Any:
    """In the order [B,S,H,D] if q is, so that joining the heads is free."""
    if isinstance(q, Tensor) and q.dim() == 4 and q.stride(1) < q.stride(2):
        return q.new_empty(q.transpose(1, 2).shape).transpose(1, 2)
    return like(q)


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
    name: str, parameters: str, results: str, allocate: Callable[..., Any], run: Callable[..., None]
) -> None:
    """`run` takes the results, the parameters, and then the context."""

    def outputs_for(*arguments: Any) -> Any:
        # An op cannot see tangents, and PyTorch would make its own zero.
        if forward_ad._current_level >= 0:
            raise Error(_NO_GRADIENT)
        return allocate(*arguments[:-2])

    def implementation(*arguments: Any) -> Any:
        *own, tuning, portable = arguments
        outputs = outputs_for(*arguments)
        run(outputs, *own, (tuning, None, portable, simulated.get(), None))
        return outputs

    schema = f"({parameters}, str? tuning, bool portable) -> {results}"
    op = torch.library.custom_op(
        f"lanewise::{name}", implementation, mutates_args=(), schema=schema
    )
    op.register_fake(outputs_for)
    op.register_autograd(_backward, setup_context=_save_shapes)


_define(
    "softmax", "Tensor x, float scale, bool log", "Tensor", lambda x, *_: like(x), _core.softmax
)
_define(
    "gemm",
    "Tensor a, Tensor b, Tensor? c, float alpha, float beta, Tensor? bias, ScalarType? out_dtype",
    "Tensor",
    lambda a, b, *rest: a.new_empty(product_shape("gemm", "ab", (a, b), -1), dtype=rest[-1]),
    lambda *given: _core.gemm(*given[:-2], given[-1]),
)
_define(
    "gemm_swiglu",
    "Tensor x, Tensor w_gate, Tensor w_up, str activation, ScalarType? out_dtype",
    "Tensor",
    lambda *given: given[0].new_empty(
        product_shape("gemm_swiglu", ("x", "w_gate", "w_up"), given[:3], -2), dtype=given[-1]
    ),
    lambda *given: _core.gemm_swiglu(*given[:-2], given[-1]),
)
_define(
    "attention",
    "Tensor q, Tensor k, Tensor v, bool causal, float? scale, Tensor? kv_lengths, "
    "int? window_left, int? window_right, bool top_left, Tensor? query_offsets, "
    "Tensor? key_offsets, Tensor? page_table, float? soft_cap, Tensor? alibi_slopes, bool with_lse",
    "(Tensor, Tensor)",
    lambda q, *rest: (
        like_queries(q),
        q.new_empty(q.shape[:-1] if rest[-1] else 0, dtype=torch.float32),
    ),
    lambda outputs, *given: _core.attention(
        outputs[0], outputs[1] if given[-2] else None, *given[:-2], given[-1]
    ),
)
