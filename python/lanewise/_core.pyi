Context = tuple[str | None, object, bool, str | None, int | None]

def softmax(out: object, x: object, scale: float, log: bool, context: Context, /) -> None: ...
def gemm(
    out: object,
    a: object,
    b: object,
    c: object,
    alpha: float,
    beta: float,
    bias: object,
    context: Context,
    /,
) -> None: ...
def gemm_swiglu(
    out: object, x: object, w_gate: object, w_up: object, activation: str, context: Context, /
) -> None: ...
def attention(
    out: object,
    lse: object,
    q: object,
    k: object,
    v: object,
    causal: bool,
    scale: float | None,
    kv_lengths: object,
    window_left: int | None,
    window_right: int | None,
    top_left: bool,
    query_offsets: object,
    key_offsets: object,
    page_table: object,
    soft_cap: float | None,
    alibi_slopes: object,
    context: Context,
    /,
) -> None: ...
def check_target(name: str, /) -> None: ...
def version() -> str: ...
