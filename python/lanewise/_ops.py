from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar, cast

from lanewise import _core
from lanewise._arrays import empty, product_shape, shape_of, stream_of
from lanewise._errors import ArgumentError
from lanewise._simulate import simulated

if TYPE_CHECKING or find_spec("torch") is not None:
    from lanewise import _torch
else:
    from lanewise import _no_torch as _torch


class Tensor(Protocol):
    """Anything that supports DLPack."""

    def __dlpack_device__(self) -> Any: ...


T = TypeVar("T", bound=Tensor)


def _output_type(op: str, out: Any, out_dtype: Any) -> Any:
    if out is None:
        return out_dtype
    if out_dtype is not None and out_dtype != out.dtype:
        raise ArgumentError(f"{op}: out_dtype is {out_dtype} but 'out' is {out.dtype}")
    return getattr(out, "dtype", None)


def softmax(
    x: T,
    *,
    scale: float = 1.0,
    log: bool = False,
    out: T | None = None,
    tuning: str | None = None,
    workspace: Tensor | None = None,
    portable: bool = False,
) -> T:
    """softmax(scale * x) along the last axis, or its logarithm. `out` may be `x`."""
    if _torch.needs_dispatcher(x, out):
        return cast(T, _torch.dispatched("softmax", out, x, scale, log, tuning, portable))
    if out is not None:
        _torch.mark_written(out)
    elif (out := _torch.like(x)) is None:
        out = empty(x, shape_of("x", x))
    _core.softmax(
        out, x, scale, log, (tuning, workspace, portable, simulated.get(), stream_of(out, x))
    )
    return out


def gemm(
    a: T,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1,
    beta: float = 0,
    bias: Tensor | None = None,
    *,
    out: T | None = None,
    out_dtype: Any = None,
    tuning: str | None = None,
    workspace: Tensor | None = None,
    portable: bool = False,
) -> T:
    """alpha * a @ b + beta * c + bias, for a [M,K] and b [K,N], each perhaps with a batch axis.

    For weights stored [N,K], pass `w.T`. The result has the type of `a`, or float32 if asked.
    """
    out_dtype = _output_type("gemm", out, out_dtype)
    if _torch.needs_dispatcher(a, b, c, bias, out):
        return cast(
            T,
            _torch.dispatched("gemm", out, a, b, c, alpha, beta, bias, out_dtype, tuning, portable),
        )
    if out is None:
        out = empty(a, product_shape("gemm", "ab", (a, b), -1), out_dtype)
    else:
        _torch.mark_written(out)
    context = (tuning, workspace, portable, simulated.get(), stream_of(out, a, b, c, bias))
    _core.gemm(out, a, b, c, alpha, beta, bias, context)
    return out


def gemm_swiglu(
    x: T,
    w_gate: Tensor,
    w_up: Tensor,
    *,
    activation: Literal["silu", "gelu", "gelu_tanh"] = "silu",
    out: T | None = None,
    out_dtype: Any = None,
    tuning: str | None = None,
    workspace: Tensor | None = None,
    portable: bool = False,
) -> T:
    """activation(x @ w_gate.T) * (x @ w_up.T), for x [M,K] and weights [N,K], in one kernel."""
    op, matrices = "gemm_swiglu", (x, w_gate, w_up)
    out_dtype = _output_type(op, out, out_dtype)
    if _torch.needs_dispatcher(*matrices, out):
        return cast(
            T, _torch.dispatched(op, out, *matrices, activation, out_dtype, tuning, portable)
        )
    if out is None:
        out = empty(x, product_shape(op, ("x", "w_gate", "w_up"), matrices, -2), out_dtype)
    else:
        _torch.mark_written(out)
    context = (tuning, workspace, portable, simulated.get(), stream_of(out, *matrices))
    _core.gemm_swiglu(out, *matrices, activation, context)
    return out


def attention(
    q: T,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    scale: float | None = None,
    kv_lengths: Tensor | None = None,
    *,
    window_left: int | None = None,
    window_right: int | None = None,
    top_left: bool = False,
    query_offsets: Tensor | None = None,
    key_offsets: Tensor | None = None,
    page_table: Tensor | None = None,
    soft_cap: float | None = None,
    alibi_slopes: Tensor | None = None,
    out: T | None = None,
    lse: Any = None,
    tuning: str | None = None,
    workspace: Tensor | None = None,
    portable: bool = False,
) -> T:
    """softmax(scale * q @ k.mT) @ v, for q [B,H,Sq,D] and k and v [B,Hkv,Sk,D], in any strides.

    A causal mask aligns bottom-right unless `top_left`. Lengths, offsets and pages are int32.
    `lse`, float32 [B,H,Sq], receives each query's log-sum-exp.
    """
    tables = (query_offsets, key_offsets, page_table)
    tensors = (q, k, v, kv_lengths, *tables, alibi_slopes, lse)
    given = (
        q,
        k,
        v,
        causal,
        scale,
        kv_lengths,
        window_left,
        window_right,
        top_left,
        *tables,
        soft_cap,
        alibi_slopes,
    )
    if _torch.needs_dispatcher(*tensors, out):
        result, sums = _torch.dispatched(
            "attention", None, *given, lse is not None, tuning, portable
        )
        _torch.deliver("attention", "lse", sums, lse)
        return cast(T, _torch.deliver("attention", "out", result, cast(Any, out)))
    if out is not None:
        _torch.mark_written(out)
    elif (out := _torch.like_queries(q)) is None:
        out = empty(q, shape_of("q", q))
    _torch.mark_written(lse)
    _core.attention(
        out, lse, *given, (tuning, workspace, portable, simulated.get(), stream_of(out, *tensors))
    )
    return out
