#!/usr/bin/env python3
"""Races the backward passes, the norms and the losses against cuDNN, PyTorch and a copy."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import lanewise
import torch
from contests import Contest, normal, race
from graphs import Function
from torch import Tensor
from torch.nn import functional


def attention_backward(depth: int, causal: bool, length: int, deterministic: bool) -> Contest:
    def inputs() -> list[Tensor]:
        q, k, v, d_out = (
            normal(32768 // length, length, 2048 // depth, depth).transpose(1, 2) for _ in range(4)
        )
        out, lse, _, _, _, _, seed, offset, _ = torch.ops.aten._scaled_dot_product_cudnn_attention(
            q, k, v, None, True, 0.0, causal
        )
        return [q, k, v, out, lse, d_out, seed, offset]

    def ours(
        q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, d_out: Tensor, *_: Tensor
    ) -> Tensor:
        return lanewise.attention_backward(
            q, k, v, out, lse.view(q.shape[:3]), d_out, causal=causal, deterministic=deterministic
        )[0]

    def cudnn(*tensors: Tensor) -> Tensor:
        q, k, v, out, lse, d_out, seed, offset = tensors
        d_q: Tensor = torch.ops.aten._scaled_dot_product_cudnn_attention_backward(
            d_out, q, k, v, out, lse, seed, offset, None, None, None, length, length, 0.0, causal
        )[0]
        return d_q

    work = (5e-12 if causal else 10e-12) * 32768 * 2048 * length
    return Contest(inputs, {"lanewise": ours, "cudnn": cudnn}, work, "TFLOP/s", cudnn)


def model_attention(
    batch: int, heads: int, key_heads: int, length: int, depth: int, kind: str
) -> Contest:
    """Causal, against PyTorch's FlashAttention-2, which takes all of these."""
    window = length // 4 if kind == "window" else None
    cuts = torch.rand(batch - 1, generator=torch.Generator().manual_seed(0)).sort()[0] * batch
    starts = cuts * length if kind == "packed" else torch.arange(1, batch) * length
    offsets = functional.pad(starts.int(), (1, 1))
    offsets[-1] = batch * length
    lengths = offsets.diff().double()
    longest, offsets = int(lengths.max()), offsets.cuda()
    sides = {"window_size_left": window, "window_size_right": 0} if window else {}
    common = (offsets, offsets, longest, longest, 0.0, True)

    def inputs() -> list[Tensor]:
        q, k, v, d_out = (
            normal(batch * length, each, depth) for each in (heads, key_heads, key_heads, heads)
        )
        made = torch.ops.aten._flash_attention_forward(q, k, v, *common, False, **sides)
        return [q, k, v, d_out, *made[:4]]

    def ours(*tensors: Tensor) -> Tensor:
        q, k, v, d_out, out, lse = tensors[:6]
        given = (q, k, v, out, lse.T, d_out)
        if kind != "packed":
            given = tuple(t.unflatten(0, (batch, length)).transpose(1, 2) for t in given)
        tables = offsets if kind == "packed" else None
        d_q: Tensor = lanewise.attention_backward(
            *given,
            causal=True,
            window_left=window,
            query_offsets=tables,
            key_offsets=tables,
            deterministic=False,
        )[0]
        return d_q if kind == "packed" else d_q.transpose(1, 2).flatten(0, 1)

    def flash(*tensors: Tensor) -> Tensor:
        q, k, v, d_out, out, lse, *state = tensors
        d_q: Tensor = torch.ops.aten._flash_attention_backward(
            d_out, q, k, v, out, lse, *common, *state, **sides
        )[0]
        return d_q

    scores = (lengths**2 - (lengths - (window or longest)).clamp(min=0) ** 2).sum() / 2
    work = 10e-12 * heads * depth * float(scores)
    return Contest(inputs, {"lanewise": ours, "flash": flash}, work, "TFLOP/s", flash)


def row_op(name: str, width: int, backward: bool) -> Contest:
    """Against an elementwise kernel that moves as many bytes."""
    rows = min(32768, (1 << 28) // width)
    is_loss = name == "cross_entropy"

    def inputs() -> list[Tensor]:
        last = torch.randint(width, (rows,), device="cuda") if is_loss else normal(width)
        return [normal(rows, width), normal(rows, width), last]

    def ours(x: Tensor, d_out: Tensor, last: Tensor) -> Tensor:
        if not backward:
            result: Tensor = getattr(lanewise, name)(x, last)
        elif is_loss:
            result = lanewise.cross_entropy_backward(x, last, d_out[0, 0])
        else:
            result = getattr(lanewise, f"{name}_backward")(
                x, d_out, last, d_weight=torch.empty_like(last)
            )
        return result

    def reference(x: Tensor, d_out: Tensor, last: Tensor) -> Tensor:
        x = x.float().requires_grad_()
        arguments = (
            (last,)
            if is_loss
            else ([width], last.float(), *([None] if name == "layer_norm" else []), 1e-5)
        )
        out: Tensor = getattr(functional, name)(x, *arguments)
        return (
            torch.autograd.grad(out, x, (d_out[0, 0] if is_loss else d_out).float())[0]
            if backward
            else out
        )

    passes = (1 if is_loss else 2) + backward

    def copy(x: Tensor, d_out: Tensor, _: Tensor) -> Tensor:
        return x + d_out if passes == 3 else -x[: rows * passes // 2]

    return Contest(
        inputs, {"lanewise": ours, "copy": copy}, 2e-9 * passes * rows * width, "GB/s", reference
    )


def with_gradients(forward: Function) -> Function:
    """Gives the first input's."""

    def both(*tensors: Tensor) -> Tensor:
        own = [t.detach().requires_grad_(t.is_floating_point()) for t in tensors]
        out = forward(*own)
        seed = torch.ones_like(out) if out.dim() == 0 else tensors[0]
        return torch.autograd.grad(out, [t for t in own if t.requires_grad], seed)[0]

    return both


def against_compiled(
    inputs: Callable[[], list[Tensor]], ours: Function, theirs: Function, flops: float
) -> Contest:
    compiled = with_gradients(torch.compile(theirs, dynamic=False))
    return Contest(
        inputs,
        {"lanewise": with_gradients(ours), "compile": compiled},
        flops / 1e12,
        "TFLOP/s",
        compiled,
    )


def mlp(m: int, k: int, n: int) -> Contest:
    return against_compiled(
        lambda: [normal(m, k), normal(n, k) / 64, normal(n, k) / 64, normal(k, n) / 64],
        lanewise.swiglu_mlp,
        lambda x, gate, up, down: (functional.silu(x @ gate.T) * (x @ up.T)) @ down.T,
        18 * m * n * k,
    )


def linear_loss(m: int, classes: int, k: int) -> Contest:
    return against_compiled(
        lambda: [
            normal(m, k),
            normal(classes, k) / 64,
            torch.randint(classes, (m,), device="cuda"),
        ],
        lanewise.linear_cross_entropy,
        lambda x, weight, labels: functional.cross_entropy((x @ weight.T).float(), labels),
        6 * m * classes * k,
    )


def cases() -> Iterator[tuple[str, Callable[[], Contest]]]:
    for ordered, depth, causal, length in product(
        (False, True), (64, 128, 256), (False, True), (1024, 4096, 16384)
    ):
        family = "ordered_backward" if ordered else "attention_backward"
        name = f"{family}/d{depth}/{'causal' if causal else 'full'}/s{length}"
        yield name, partial(attention_backward, depth, causal, length, ordered)
    for batch, heads, key_heads, length, depth, kind in (
        (2, 32, 8, 4096, 128, "dense"),
        (1, 16, 1, 4096, 128, "dense"),
        (4, 32, 8, 3000, 96, "dense"),
        (2, 32, 8, 8192, 128, "window"),
        (2, 16, 8, 8192, 256, "window"),
        (8, 32, 8, 2048, 128, "packed"),
        (64, 16, 16, 256, 64, "packed"),
    ):
        name = f"model_backward/{kind}/{batch}x{heads}on{key_heads}x{length}/d{depth}"
        yield name, partial(model_attention, batch, heads, key_heads, length, depth, kind)
    for backward, op, width in product(
        (False, True), ("rms_norm", "layer_norm", "cross_entropy"), (1024, 4096, 16384, 131072)
    ):
        yield (
            f"rows_{'backward' if backward else 'forward'}/{op}/{width}",
            partial(row_op, op, width, backward),
        )
    yield "training/mlp/8192x4096x14336", partial(mlp, 8192, 4096, 14336)
    yield "training/linear_cross_entropy/8192x128256x4096", partial(linear_loss, 8192, 128256, 4096)


if __name__ == "__main__":
    race(cases(), __doc__)
