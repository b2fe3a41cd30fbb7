from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from lanewise._errors import ArgumentError as ArgumentError
from lanewise._errors import Error as Error
from lanewise._simulate import simulate as simulate
from lanewise._simulate import simulated_target as simulated_target
from lanewise._warm_up import warm_up as warm_up

__version__: str
cmake_prefix_path: str

class _Tensor(Protocol):
    def __dlpack_device__(self) -> Any: ...

_T = TypeVar("_T", bound=_Tensor)
_Activation: TypeAlias = Literal["silu", "gelu", "gelu_tanh"]
_Reduction: TypeAlias = Literal["mean", "sum", "none"]

def softmax(
    x: _T,
    *,
    scale: float = 1.0,
    log: bool = False,
    out: _T | None = None,
    tuning: str | None = None,
    workspace: _Tensor | None = None,
    portable: bool = False,
) -> _T: ...
def gemm(
    a: _T,
    b: _Tensor,
    c: _Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    bias: _Tensor | None = None,
    *,
    out: _T | None = None,
    out_dtype: Any = None,
    tuning: str | None = None,
    workspace: _Tensor | None = None,
    portable: bool = False,
    batch_invariant: bool = False,
) -> _T: ...
def gemm_swiglu(
    x: _T,
    w_gate: _Tensor,
    w_up: _Tensor,
    *,
    activation: _Activation = "silu",
    out: _T | None = None,
    out_dtype: Any = None,
    tuning: str | None = None,
    workspace: _Tensor | None = None,
    portable: bool = False,
    batch_invariant: bool = False,
) -> _T: ...
def attention(
    q: _T,
    k: _Tensor,
    v: _Tensor,
    causal: bool = False,
    scale: float | None = None,
    kv_lengths: _Tensor | None = None,
    *,
    window_left: int | None = None,
    window_right: int | None = None,
    top_left: bool = False,
    query_offsets: _Tensor | None = None,
    key_offsets: _Tensor | None = None,
    page_table: _Tensor | None = None,
    soft_cap: float | None = None,
    alibi_slopes: _Tensor | None = None,
    sinks: _Tensor | None = None,
    bias: _Tensor | None = None,
    mask: _Tensor | None = None,
    out: _T | None = None,
    lse: Any = None,
    tuning: str | None = None,
    workspace: _Tensor | None = None,
    portable: bool = False,
    batch_invariant: bool = False,
    dropout: float = 0.0,
    dropout_seed: _Tensor | None = None,
) -> _T: ...
def attention_backward(
    q: _T,
    k: _Tensor,
    v: _Tensor,
    out: _Tensor,
    lse: _Tensor,
    d_out: _Tensor,
    *,
    d_q: _T | None = None,
    d_k: _T | None = None,
    d_v: _T | None = None,
    causal: bool = False,
    scale: float | None = None,
    kv_lengths: _Tensor | None = None,
    window_left: int | None = None,
    window_right: int | None = None,
    top_left: bool = False,
    query_offsets: _Tensor | None = None,
    key_offsets: _Tensor | None = None,
    soft_cap: float | None = None,
    alibi_slopes: _Tensor | None = None,
    sinks: _Tensor | None = None,
    bias: _Tensor | None = None,
    mask: _Tensor | None = None,
    dropout: float = 0.0,
    dropout_seed: _Tensor | None = None,
    portable: bool = False,
    deterministic: bool = True,
    d_lse: _Tensor | None = None,
    d_bias: _Tensor | None = None,
    d_sinks: _Tensor | None = None,
    workspace: _Tensor | None = None,
) -> tuple[_T, _T, _T]: ...
def cross_entropy(
    logits: _T,
    labels: _Tensor,
    weight: _Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: _Reduction = "mean",
    label_smoothing: float = 0.0,
    out: _T | None = None,
    workspace: _Tensor | None = None,
) -> _T: ...
def cross_entropy_backward(
    logits: _T,
    labels: _Tensor,
    d_out: _Tensor,
    weight: _Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: _Reduction = "mean",
    label_smoothing: float = 0.0,
    out: _T | None = None,
    workspace: _Tensor | None = None,
) -> _T: ...
def gemm_backward(
    a: _Tensor,
    b: _Tensor,
    d_out: _Tensor,
    *,
    c: _Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    bias: _Tensor | None = None,
    d_a: _Tensor | None = None,
    d_b: _Tensor | None = None,
    d_c: _Tensor | None = None,
    d_bias: _Tensor | None = None,
    accumulate: bool = False,
    workspace: _Tensor | None = None,
) -> tuple[()]: ...
def gemm_swiglu_backward(
    x: _Tensor,
    w_gate: _Tensor,
    w_up: _Tensor,
    d_out: _Tensor,
    *,
    activation: _Activation = "silu",
    d_x: _Tensor | None = None,
    d_w_gate: _Tensor | None = None,
    d_w_up: _Tensor | None = None,
    accumulate: bool = False,
    workspace: _Tensor | None = None,
) -> tuple[()]: ...
def layer_norm(
    x: _T,
    weight: _Tensor | None = None,
    bias: _Tensor | None = None,
    *,
    residual: _Tensor | None = None,
    eps: float | None = None,
    out: _T | None = None,
    sum: _Tensor | None = None,
    workspace: _Tensor | None = None,
) -> _T: ...
def layer_norm_backward(
    x: _T,
    d_out: _Tensor,
    weight: _Tensor | None = None,
    bias: _Tensor | None = None,
    *,
    residual: _Tensor | None = None,
    eps: float | None = None,
    out: _T | None = None,
    d_sum: _Tensor | None = None,
    d_weight: _Tensor | None = None,
    d_bias: _Tensor | None = None,
    workspace: _Tensor | None = None,
) -> _T: ...
def linear_cross_entropy(
    x: _T,
    weight: _Tensor,
    labels: _Tensor,
    *,
    ignore_index: int = -100,
    reduction: _Reduction = "mean",
    label_smoothing: float = 0.0,
    out: _T | None = None,
    d_out: _Tensor | None = None,
    d_x: _Tensor | None = None,
    d_weight: _Tensor | None = None,
    logits_bytes: int = 1056964608,
    workspace: _Tensor | None = None,
) -> _T: ...
def rms_norm(
    x: _T,
    weight: _Tensor | None = None,
    bias: _Tensor | None = None,
    *,
    residual: _Tensor | None = None,
    eps: float | None = None,
    out: _T | None = None,
    sum: _Tensor | None = None,
    workspace: _Tensor | None = None,
) -> _T: ...
def rms_norm_backward(
    x: _T,
    d_out: _Tensor,
    weight: _Tensor | None = None,
    bias: _Tensor | None = None,
    *,
    residual: _Tensor | None = None,
    eps: float | None = None,
    out: _T | None = None,
    d_sum: _Tensor | None = None,
    d_weight: _Tensor | None = None,
    d_bias: _Tensor | None = None,
    workspace: _Tensor | None = None,
) -> _T: ...
def rescale(
    x: _T, factor: _Tensor, *, out: _T | None = None, workspace: _Tensor | None = None
) -> _T: ...
def rotary(
    x: _T,
    cos: _Tensor,
    sin: _Tensor,
    *,
    out: _T | None = None,
    interleaved: bool = False,
    workspace: _Tensor | None = None,
) -> _T: ...
def rotary_backward(
    d_out: _T,
    cos: _Tensor,
    sin: _Tensor,
    *,
    out: _T | None = None,
    interleaved: bool = False,
    workspace: _Tensor | None = None,
) -> _T: ...
def softmax_backward(
    x: _T,
    d_out: _Tensor,
    *,
    out: _T | None = None,
    scale: float = 1.0,
    log: bool = False,
    workspace: _Tensor | None = None,
) -> _T: ...
def swiglu_mlp(
    x: _T,
    w_gate: _Tensor,
    w_up: _Tensor,
    w_down: _Tensor,
    *,
    activation: _Activation = "silu",
    out: _T | None = None,
    gate: _Tensor | None = None,
    up: _Tensor | None = None,
    workspace: _Tensor | None = None,
) -> _T: ...
def swiglu_mlp_backward(
    x: _Tensor,
    w_gate: _Tensor,
    w_up: _Tensor,
    w_down: _Tensor,
    gate: _Tensor,
    up: _Tensor,
    d_out: _Tensor,
    *,
    activation: _Activation = "silu",
    d_x: _Tensor | None = None,
    d_w_gate: _Tensor | None = None,
    d_w_up: _Tensor | None = None,
    d_w_down: _Tensor | None = None,
    accumulate: bool = False,
    workspace: _Tensor | None = None,
) -> tuple[()]: ...
