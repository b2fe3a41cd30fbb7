#!/usr/bin/env python3
"""Races FP8, int8, tf32, 4-bit and grouped products, and the FP8 cache, against PyTorch's calls."""

import ctypes
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import lanewise
import torch
from contests import Contest, normal, race
from gallery_calls import call_gallery
from graphs import Function
from torch import Tensor

FP8 = torch.float8_e4m3fn
CHECKED_ROWS = 256
FP8_SHAPES = [
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (8192, 14336, 4096),
    (4096, 7168, 2048),
    (128, 7168, 16384),
    (16, 14336, 4096),
]
RAGGED_SHAPES = [(m, 7168, 4096) for m in (52, 200, 772, 1300, 4100)]
GROUPED_SHAPES = [
    (8, 16384, 14336, 4096),
    (128, 65536, 1536, 2048),
    (128, 65536, 2048, 768),
    (32, 8192, 4096, 7168),
    (128, 512, 1536, 2048),
]


def exactly(x: Tensor, scales: Tensor) -> Tensor:
    """In float64, for scales that each serve one, 128 or all of an axis."""
    for axis in (-2, -1):
        if scales.shape[axis] not in (1, x.shape[axis]):
            scales = scales.repeat_interleave(128, axis).narrow(axis, 0, x.shape[axis])
    return x.double() * scales.double()


def fp8_gemm(scaling: str, m: int, n: int, k: int, **options: Any) -> Contest:
    def inputs() -> list[Tensor]:
        a, of_a = lanewise.quantize(normal(m, k), scaling)  # type: ignore[arg-type]
        w, of_w = lanewise.quantize(normal(n, k), "tile" if scaling == "block" else scaling)  # type: ignore[arg-type]
        # As cuBLASLt needs them.
        return [a, w.T, of_a.T.contiguous().T, of_w.T]

    return Contest(
        inputs,
        {
            "lanewise": lambda a, b, s, t: lanewise.gemm(a, b, scale_a=s, scale_b=t, **options),
            "cublas": partial(torch._scaled_mm, out_dtype=torch.bfloat16),
        },
        2e-12 * m * n * k,
        "TFLOP/s",
        lambda a, b, s, t: exactly(a, s)[:CHECKED_ROWS] @ exactly(b, t),
        ("cublas",),
    )


def block_level(m: int, n: int, k: int) -> Contest:
    """In a bundle, the library of examples is where `run race` finds it."""
    library = ctypes.CDLL(str(Path(__file__).parent.parent / "lib/liblanewise_gallery_calls.so"))
    one = torch.ones((), device="cuda")

    def ours(a: Tensor, b: Tensor) -> Tensor:
        out = a.new_empty((m, n), dtype=torch.bfloat16)
        call_gallery(library, "fp8_gemm", 0, 0, a, b, out)
        return out

    return Contest(
        lambda: [normal(m, k).to(FP8), normal(n, k).to(FP8).T],
        {
            "lanewise": ours,
            "cublas": lambda a, b: torch._scaled_mm(a, b, one, one, out_dtype=torch.bfloat16),
        },
        2e-12 * m * n * k,
        "TFLOP/s",
        lambda a, b: a[:CHECKED_ROWS].double() @ b.double(),
        ("cublas",),
    )


def plain_gemm(dtype: torch.dtype, m: int, n: int, k: int, **options: Any) -> Contest:
    torch.backends.cuda.matmul.allow_tf32 = True

    def matrix(rows: int) -> Tensor:
        return (torch.randn(rows, k, device="cuda") * 30).clamp(-127, 127).to(dtype)

    return Contest(
        lambda: [matrix(m), matrix(n).T],
        {
            "lanewise": partial(lanewise.gemm, allow_tf32=True, **options),
            "cublas": torch._int_mm if dtype == torch.int8 else torch.mm,
        },
        2e-12 * m * n * k,
        "TFLOP/s",
        lambda a, b: a[:CHECKED_ROWS].double() @ b.double(),
        ("cublas",),
    )


def four_bit(m: int, n: int, k: int, is_mxfp4: bool = False, **options: Any) -> Contest:
    """Few rows count the weights' own bits, and not their scales."""
    codes = torch.randint(16, (n, k), device="cuda", dtype=torch.uint8)
    if is_mxfp4:
        scales = torch.randint(120, 127, (n, k // 32), device="cuda", dtype=torch.uint8)
        scales = scales.view(torch.float8_e8m0fnu)
        sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device="cuda")
        weights = torch.cat([sizes, -sizes])[codes.int()] * scales.float().repeat_interleave(32, 1)
    else:
        scales = (torch.rand(n, k // 128, device="cuda") + 0.5).bfloat16()
        weights = (codes.float() - 8) * scales.repeat_interleave(128, 1)
    packed = lanewise.pack_4bit(codes, scales)

    def inputs() -> list[Tensor]:
        theirs = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
        return [normal(m, k), packed.clone(), theirs if m <= 64 else weights.bfloat16()]

    table = torch.stack([scales.T.bfloat16(), 0 * scales.T.bfloat16()], -1).contiguous()
    contenders: dict[str, Function] = {
        "lanewise": lambda x, w, _: lanewise.gemm_4bit(x, w, **options)
    }
    if m > 64:
        contenders["bf16"] = lambda x, _, w: lanewise.gemm(x, w.T)
    else:
        group = 32 if is_mxfp4 else 128
        contenders["pytorch"] = lambda x, _, w: torch._weight_int4pack_mm(x, w, group, table)
    return Contest(
        inputs,
        contenders,
        2e-12 * m * n * k if m > 64 else 0.5e-9 * n * k,
        "TFLOP/s" if m > 64 else "GB/s",
        lambda x, *_: x[:CHECKED_ROWS].double() @ weights.double().T,
        () if is_mxfp4 else tuple(contenders)[1:],
        # Each contender reads only its own copy of the weights.
        footprint=packed.nbytes,
    )


def group_offsets(groups: int, rows: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    weights = torch.rand(groups, generator=generator) + 0.25
    chosen = torch.multinomial(weights, rows, replacement=True, generator=generator)
    return torch.cat([torch.zeros(1), chosen.bincount(minlength=groups).cumsum(0)]).int()


def by_groups(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    """The first few groups, in float64."""
    bounds = pairwise(offsets[:3].tolist())
    return torch.cat([a[i:j].double() @ b[g].double() for g, (i, j) in enumerate(bounds)])


def grouped(groups: int, rows: int, n: int, k: int, **options: Any) -> Contest:
    """Gathering takes each of a quarter as many tokens four times, in order within a group."""
    offsets = group_offsets(groups, rows)
    tokens = torch.randperm(rows, generator=torch.Generator().manual_seed(1)) // 4
    order = torch.cat([tokens[i:j].sort()[0] for i, j in pairwise(offsets.tolist())]).int().cuda()
    offsets = offsets.cuda()
    ends = offsets[1:].clone()
    return Contest(
        lambda: [normal(rows, k), normal(groups, n, k).mT],
        {
            "lanewise": lambda a, b: lanewise.grouped_gemm(a, b, offsets, **options),
            "pytorch": lambda a, b: torch._grouped_mm(a, b, ends),
            "gathering": lambda a, b: lanewise.grouped_gemm(
                a[: rows // 4], b, offsets, gather=order
            ),
        },
        2e-12 * rows * n * k,
        "TFLOP/s",
        lambda a, b: by_groups(a, b, offsets),
        ("pytorch",),
    )


def grouped_fp8(groups: int, rows: int, n: int, k: int, **options: Any) -> Contest:
    offsets = group_offsets(groups, rows).cuda()
    ends = offsets[1:].clone()

    def inputs() -> list[Tensor]:
        (a, of_a), (w, of_w) = map(lanewise.quantize, (normal(rows, k), normal(groups, n, k)))
        return [a, w.mT, of_a, of_w.mT]

    return Contest(
        inputs,
        {
            "lanewise": lambda a, b, s, t: lanewise.grouped_gemm(
                a, b, offsets, scale_a=s, scale_b=t, **options
            ),
            "pytorch": lambda a, b, s, t: torch._scaled_grouped_mm(
                a, b, s[:, 0], t[:, 0], ends, out_dtype=torch.bfloat16
            ),
        },
        2e-12 * rows * n * k,
        "TFLOP/s",
        lambda a, b, s, t: by_groups(exactly(a, s), exactly(b[:2], t[:2]), offsets),
        ("pytorch",),
    )


def grouped_backward(groups: int, rows: int, n: int, k: int) -> Contest:
    """PyTorch needs groups of a multiple of 8 rows for the weights' gradient."""
    offsets = (group_offsets(groups, rows) // 8 * 8).cuda()
    ends = offsets[1:].clone()

    def ours(a: Tensor, b: Tensor, d_out: Tensor) -> Tensor:
        d_b = torch.empty_like(b)
        lanewise.grouped_gemm_backward(a, b, offsets, d_out, d_a=torch.empty_like(a), d_b=d_b)
        return d_b

    def theirs(a: Tensor, b: Tensor, d_out: Tensor) -> Tensor:
        torch._grouped_mm(d_out, b.mT, ends)
        return torch._grouped_mm(d_out.T, a, ends).mT

    def first_gradients(a: Tensor, _: Tensor, d_out: Tensor) -> Tensor:
        """Up to the first group that has rows."""
        spans = pairwise(offsets[: int((ends == 0).sum()) + 2].tolist())
        return torch.stack([a[i:j].double().T @ d_out[i:j].double() for i, j in spans])

    return Contest(
        lambda: [normal(rows, k), normal(groups, n, k).mT, normal(rows, n)],
        {"lanewise": ours, "pytorch": theirs},
        4e-12 * rows * n * k,
        "TFLOP/s",
        first_gradients,
        ("pytorch",),
    )


def fp8_cache(batch: int, keys: int, depth: int, page: int = 0, **options: Any) -> Contest:
    """32 heads over 8. The rate counts the FP8 cache's bytes for both."""
    one = torch.ones((), device="cuda")
    shape = (batch * keys // page, 8, page, depth) if page else (batch, 8, keys, depth)
    table = (
        torch.arange(shape[0], device="cuda", dtype=torch.int32).view(batch, -1) if page else None
    )

    def inputs() -> list[Tensor]:
        k, v = normal(*shape).to(FP8), normal(*shape).to(FP8)
        return [normal(batch, 32, 1, depth), k, v, k.bfloat16(), v.bfloat16()]

    def first_sequence(q: Tensor, *cache: Tensor) -> Tensor:
        k, v = (
            t[: shape[0] // batch].transpose(0, 1).reshape(1, 8, keys, depth).double()
            for t in cache[2:]
        )
        return torch.nn.functional.scaled_dot_product_attention(
            q[:1].double(), k, v, enable_gqa=True
        )

    return Contest(
        inputs,
        {
            "lanewise": lambda q, k, v, *_: lanewise.attention(
                q, k, v, page_table=table, k_scale=one, v_scale=one, **options
            ),
            "bf16": lambda q, _k, _v, k, v: lanewise.attention(q, k, v, page_table=table),
        },
        16e-9 * batch * keys * depth,
        "GB/s",
        first_sequence,
        ("bf16",),
        footprint=16 * batch * keys * depth,
    )


def fp8_prefill(queries: int, keys: int) -> Contest:
    def inputs() -> list[Tensor]:
        k, v = normal(1, 8, keys, 128).to(FP8), normal(1, 8, keys, 128).to(FP8)
        return [normal(1, 32, queries, 128), k, v, k.bfloat16(), v.bfloat16()]

    def wide(q: Tensor, *cache: Tensor) -> Tensor:
        return lanewise.attention(q, cache[2], cache[3], causal=True)

    return Contest(
        inputs,
        {"lanewise": lambda q, k, v, *_: lanewise.attention(q, k, v, causal=True), "bf16": wide},
        4e-12 * 32 * 128 * queries * (keys - queries / 2),
        "TFLOP/s",
        wide,
    )


def quantizing(scaling: Any, m: int, k: int) -> Contest:
    def ours(x: Tensor) -> Tensor:
        return lanewise.quantize(x, scaling)[1]

    def peaks(x: Tensor) -> Tensor:
        return x.view(m, -1, 128 if scaling == "block" else k).abs().amax(-1).float() / 448

    contenders = {"lanewise": ours, "cast": lambda x: x.to(FP8)}
    return Contest(lambda: [normal(m, k)], contenders, 3e-9 * m * k, "GB/s", peaks)


def cases() -> Iterator[tuple[str, Callable[..., Contest]]]:
    def named(kind: str, make: Callable[..., Contest], *shape: int) -> tuple[str, partial[Contest]]:
        return f"{kind}/{'x'.join(map(str, shape))}", partial(make, *shape)

    for scaling in ("tensor", "row", "block"):
        for shape in FP8_SHAPES:
            yield named(f"fp8_{scaling}", partial(fp8_gemm, scaling), *shape)
        for shape in RAGGED_SHAPES:
            yield named(f"ragged_{scaling}", partial(fp8_gemm, scaling), *shape)
    for shape in FP8_SHAPES[:3]:
        yield named("fp8_block_level", block_level, *shape)
    yield named("int8", partial(plain_gemm, torch.int8), 4096, 4096, 4096)
    yield named("tf32", partial(plain_gemm, torch.float32), 4096, 4096, 4096)
    for m in (1, 8, 16, 64, 200, 4096):
        yield named("four_bit/int4", four_bit, m, 14336, 4096)
    for m in (1, 16, 4096):
        yield named("four_bit/mxfp4", partial(four_bit, is_mxfp4=True), m, 14336, 4096)
    for kind, make in (
        ("grouped", grouped),
        ("grouped_fp8", grouped_fp8),
        ("grouped_backward", grouped_backward),
    ):
        for sizes in GROUPED_SHAPES:
            yield named(kind, make, *sizes)
    for shape in (
        (64, 8192, 128),
        (16, 32768, 128),
        (1, 131072, 128),
        (64, 8192, 64),
        (32, 8192, 256),
    ):
        yield named("fp8_cache", fp8_cache, *shape)
    yield named("fp8_cache/paged", fp8_cache, 64, 8192, 128, 64)
    for queries, keys in ((512, 16384), (4096, 4096)):
        yield named("fp8_prefill", fp8_prefill, queries, keys)
    for scaling in ("row", "block"):
        yield named(f"quantize/{scaling}", partial(quantizing, scaling), 16384, 4096)


if __name__ == "__main__":
    race(cases(), __doc__)
