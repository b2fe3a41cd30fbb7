from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from lanewise import _core
from lanewise._errors import ArgumentError

if TYPE_CHECKING or find_spec("torch") is not None:
    from torch.compiler import is_dynamo_compiling

    from lanewise import _torch
else:

    def is_dynamo_compiling() -> bool:
        return False


class Tensor(Protocol):
    """Anything that supports DLPack."""

    def __dlpack_device__(self) -> Any: ...


T = TypeVar("T", bound=Tensor)


def _output_type(op: str, out: Any, out_dtype: Any) -> Any:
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
    result: T | None = None
    if not is_dynamo_compiling():
        result = _core.softmax(out, x, scale, log, tuning, portable, workspace, False)
    if result is None:
        return _torch.dispatched("softmax", out, x, scale, log, tuning, portable)
    return result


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
    if out is not None:
        out_dtype = _output_type("gemm", out, out_dtype)
    result: T | None = None
    if not is_dynamo_compiling():
        result = _core.gemm(
            out, a, b, c, alpha, beta, bias, out_dtype, tuning, portable, workspace, False
        )
    if result is None:
        return _torch.dispatched(
            "gemm", out, a, b, c, alpha, beta, bias, out_dtype, tuning, portable
        )
    return result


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
    if out is not None:
        out_dtype = _output_type("gemm_swiglu", out, out_dtype)
    result: T | None = None
    if not is_dynamo_compiling():
        result = _core.gemm_swiglu(
            out, x, w_gate, w_up, activation, out_dtype, tuning, portable, workspace, False
        )
    if result is None:
        return _torch.dispatched(
            "gemm_swiglu", out, x, w_gate, w_up, activation, out_dtype, tuning, portable
        )
    return result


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
        query_offsets,
        key_offsets,
        page_table,
        soft_cap,
        alibi_slopes,
        tuning,
        portable,
    )
    result: T | None = (
        None if is_dynamo_compiling() else _core.attention(out, lse, *given, workspace, False)
    )
    return _torch.dispatched_attention(out, lse, *given) if result is None else result
