"""Stand-ins for their namesakes in torch.nn.functional. What one cannot do, it refuses by name."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

import lanewise
from lanewise._errors import ArgumentError
from lanewise._torch import autocast

__all__ = [
    "cross_entropy",
    "layer_norm",
    "linear",
    "linear_cross_entropy",
    "log_softmax",
    "rms_norm",
    "scaled_dot_product_attention",
    "softmax",
]

_HALF_TYPES = (torch.float16, torch.bfloat16)
# Each of PyTorch's devices and versions has its own list.
_AUTOCAST_TO_FLOAT32 = {
    (name.removesuffix(".int"), device.lower())
    for name in ("softmax.int", "log_softmax.int", "layer_norm", "rms_norm", "cross_entropy_loss")
    for device in ("CPU", "CUDA")
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", f"Autocast{device}")
} | {("cross_entropy_loss", "cuda")}


def _result_type(name: str, x: Tensor) -> torch.dtype:
    device = x.device.type
    widens = (name, device) in _AUTOCAST_TO_FLOAT32 and torch.is_autocast_enabled(device)
    return torch.float32 if widens and x.dtype in _HALF_TYPES else x.dtype


def _factors(name: str, *tensors: Tensor) -> Sequence[Tensor]:
    factors = [*map(autocast, tensors)] if torch._C._is_any_autocast_enabled() else tensors
    if factors[0].dtype not in _HALF_TYPES:
        raise ArgumentError(
            f"{name}: the tensors are {factors[0].dtype} but must be float16 or bfloat16; "
            "convert them, or use torch.autocast"
        )
    return factors


def _allows_tf32(x: Tensor) -> bool:
    is_float32 = autocast(x).dtype == torch.float32
    return is_float32 and str(torch.backends.cuda.matmul.fp32_precision) == "tf32"


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """float32 needs autocast, or else torch.set_float32_matmul_precision("high")."""
    if weight.dim() == 1:
        return linear(input, weight[None], bias).squeeze(-1)
    if input.dim() == 0 or weight.dim() != 2:
        raise ArgumentError("linear: 'input' needs an axis, and 'weight' one or two")
    if input.dim() not in (2, 3):
        rows = linear(input.reshape(math.prod(input.shape[:-1]), input.shape[-1]), weight, bias)
        return rows.view(*input.shape[:-1], weight.shape[0])
    if input.dtype == torch.float32 and _allows_tf32(input):
        return lanewise.gemm(input, weight.T, bias=bias, allow_tf32=True)
    input, weight = _factors("linear", input, weight)
    return lanewise.gemm(input, weight.T, bias=bias)


def _softmax(name: str, x: Tensor, dim: int | None, dtype: torch.dtype | None) -> Tensor:
    if dim is None:
        raise ArgumentError(f"{name}: give 'dim', which PyTorch would guess")
    x = x.to(dtype or _result_type(name, x))
    is_log = name == "log_softmax"
    if x.dim() == 0:
        return lanewise.softmax(x[None].movedim(dim, -1), log=is_log)[0]
    if dim in (-1, x.dim() - 1) and x.dim() <= 4:
        return lanewise.softmax(x, log=is_log)
    moved = x.movedim(dim, -1)
    rows = moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1])
    return lanewise.softmax(rows, log=is_log).reshape(moved.shape).movedim(-1, dim).contiguous()


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    return _softmax("softmax", input, dim, dtype)


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: torch.dtype | None = None
) -> Tensor:
    return _softmax("log_softmax", input, dim, dtype)


def _norm(
    norm: Callable[..., Tensor],
    name: str,
    x: Tensor,
    shape: Any,
    eps: float,
    *affine: Tensor | None,
) -> Tensor:
    shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if not shape or tuple(x.shape[-len(shape) :]) != shape:
        raise ArgumentError(f"{name}: 'input' is {[*x.shape]}, which does not end in {[*shape]}")
    x = x.to(_result_type(name, x))
    if len(shape) == 1 and x.dim() <= 4:
        return norm(x, *affine, eps=eps)
    if any(t is not None and t.shape != shape for t in affine):
        raise ArgumentError(f"{name}: the weight and the bias must have the shape {[*shape]}")
    rows = x.reshape(math.prod(x.shape[: -len(shape)]), math.prod(shape))
    return norm(rows, *(t if t is None else t.flatten() for t in affine), eps=eps).reshape(x.shape)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return _norm(lanewise.rms_norm, "rms_norm", input, normalized_shape, eps, weight)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return _norm(lanewise.layer_norm, "layer_norm", input, normalized_shape, eps, weight, bias)


def _attend(
    q: Tensor, k: Tensor, v: Tensor, scale: float | None, dropout: float, **options: Any
) -> Tensor:
    """`lanewise.attention` for any head dimensions and scale, with a seed from PyTorch."""
    q, k, v = _factors("attention", q, k, v)
    depth, width = q.shape[-1], v.shape[-1]
    if depth % 8 or width % 8:
        if k.shape[-1] != depth:
            raise ArgumentError(f"attention: queries have {depth} elements but keys {k.shape[-1]}")
        scale = depth**-0.5 if scale is None else scale
        q, k, v = (torch.nn.functional.pad(t, (0, -t.shape[-1] % 8)) for t in (q, k, v))
    if scale is not None and scale <= 0:
        q, scale = (-q, -scale) if scale < 0 else (q * 0, 1.0)
    if dropout == 1:
        v, dropout = v * 0, 0.0
    if dropout != 0:
        options["dropout_seed"] = torch.randint(1 << 62, (1,), device=q.device)
    out = lanewise.attention(q, k, v, scale=scale, dropout=dropout, **options)
    return out[..., :width].contiguous() if width % 8 else out


def _with_one_batch_axis(x: Tensor, batch: Sequence[int]) -> Tensor:
    """As [B,H,S,D], by a view unless it broadcasts along only some of several batch axes."""
    x = x.reshape((1,) * (len(batch) + 3 - x.dim()) + x.shape)
    return x.expand(*batch, *x.shape[-3:]).reshape(math.prod(batch), *x.shape[-3:])


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`is_causal` aligns the first query with the first key, as in PyTorch."""
    name = "scaled_dot_product_attention"
    options: dict[str, Any] = {"causal": is_causal, "top_left": is_causal}
    if type(attn_mask).__name__ == "CausalBias":
        aligned = cast("Any", attn_mask).variant.name
        options, attn_mask = {"causal": True, "top_left": aligned == "UPPER_LEFT"}, None
    tensors = (query, key, value)
    if min(t.dim() for t in tensors) < 2:
        raise ArgumentError(f"{name}: the query, key and value each need at least two axes")
    counts = [t.shape[-3] if t.dim() > 2 else 1 for t in tensors]
    heads = max(counts)
    if any(n not in (1, heads) for n in counts) and (not enable_gqa or counts[0] != heads):
        raise ArgumentError(f"{name}: they have {counts} heads; for grouped ones, pass enable_gqa")
    rank = max(t.dim() for t in tensors)
    batch: Sequence[int] = query.shape[:-3]
    if any(t.dim() != 4 or t.shape[0] != query.shape[0] for t in tensors):
        batch = torch.broadcast_shapes(*(t.shape[:-3] for t in tensors))
        query, key, value = (_with_one_batch_axis(t, batch) for t in tensors)
    if counts[0] != heads or counts[1] != counts[2]:
        shared = math.lcm(counts[1], counts[2])
        query = query.expand(-1, heads, -1, -1)
        key, value = (t.repeat_interleave(shared // t.shape[1], 1) for t in (key, value))
    if attn_mask is not None:
        if attn_mask.dtype != torch.bool and not attn_mask.is_floating_point():
            raise ArgumentError(f"{name}: 'attn_mask' is {attn_mask.dtype}, not boolean or float")
        if len(batch) > 1 and attn_mask.dim() > 3:
            attn_mask = _with_one_batch_axis(attn_mask, batch)
        options["mask" if attn_mask.dtype == torch.bool else "bias"] = attn_mask
    out = _attend(query, key, value, scale, dropout_p, **options)
    return out if rank == 4 else out.reshape((*batch, *out.shape[1:])[-rank:])


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    if target.is_floating_point():
        raise ArgumentError("cross_entropy: 'target' must hold classes, not their probabilities")
    if size_average is not None or reduce is not None:
        reduction = "none" if reduce is False else "sum" if size_average is False else "mean"
    logits = input.movedim(1, -1) if input.dim() > 2 else input
    if input.dim() == 1 and target.shape == (1,):
        target = target[0]
    if logits.shape[:-1] != target.shape:
        raise ArgumentError(
            f"cross_entropy: 'input' is {[*input.shape]} but 'target' {[*target.shape]}"
        )
    loss = lanewise.cross_entropy(
        logits.reshape(target.numel(), logits.shape[-1]),
        target.reshape(-1).long() if target.dtype == torch.uint8 else target.reshape(-1),
        weight,
        ignore_index=ignore_index,
        reduction=cast("Any", reduction),
        label_smoothing=label_smoothing,
    )
    loss = loss.view(target.shape) if reduction == "none" else loss
    return loss.to(_result_type("cross_entropy_loss", input))


def linear_cross_entropy(
    x: Tensor, weight: Tensor, target: Tensor, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """The float32 loss of `linear(x, weight)` for x [...,K], without ever holding all the logits."""
    if x.dim() == 0 or x.shape[:-1] != target.shape:
        raise ArgumentError(
            f"linear_cross_entropy: 'x' is {[*x.shape]} but 'target' {[*target.shape]}"
        )
    x, weight = _factors("linear_cross_entropy", x, weight)
    loss = lanewise.linear_cross_entropy(
        x.reshape(target.numel(), x.shape[-1]),
        weight,
        target.reshape(-1),
        ignore_index=ignore_index,
        reduction=cast("Any", reduction),
    )
    return loss.view(target.shape) if reduction == "none" else loss
