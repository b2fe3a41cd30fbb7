from typing import Any, Literal, Protocol, TypeVar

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
    activation: Literal["silu", "gelu", "gelu_tanh"] = "silu",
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
) -> _T: ...
