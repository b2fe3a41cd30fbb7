"""The gallery's shapes, and the settings that Triton chooses among for each."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product

import torch
import triton_products
import triton_rows
from torch import Tensor

SEED = 0x1234_5678_9ABC


@dataclass
class Case:
    kernel: str
    shape: tuple[int, ...]
    # The inputs and then the outputs.
    tensors: Callable[[], list[Tensor]]
    outputs: int
    triton: Callable[..., None]
    settings: Iterable[tuple[int, ...]]
    # Without it, the rate is in bytes of all the tensors.
    flops: float = 0
    number: float = 0
    # Which tensor the kernel adds to, so that a call starts by clearing it.
    cleared: int | None = None

    @property
    def name(self) -> str:
        return f"{self.kernel}/{'x'.join(map(str, self.shape))}"


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def single(*shape: int) -> Tensor:
    return normal(*shape, dtype=torch.float32)


def layer_norm_backward(height: int, width: int) -> Case:
    def tensors() -> list[Tensor]:
        dy, x, dx = (normal(height, width) for _ in range(3))
        statistics = single(height, 1), single(height, 1)
        return [dy, x, normal(width), *statistics, dx, single(width), single(width)]

    settings = [
        (elements // width, elements // (32 * held), each, stages)
        for elements, held, each, stages in product(
            {width, max(width, 4096)}, (8, 16, 32), (1, 2, 4), (1, 3)
        )
    ]
    shape = height, width
    return Case("layer_norm_backward", shape, tensors, 3, triton_rows.layer_norm_backward, settings)


def dropout(size: int) -> Case:
    launch = partial(triton_rows.dropout, p=0.1, seed=SEED)
    settings = product((1024, 2048, 4096), (4, 8))
    return Case(
        "dropout", (size,), lambda: [normal(size), normal(size)], 1, launch, settings, number=0.1
    )


def routing(tokens: int, experts: int, k: int) -> Case:
    def tensors() -> list[Tensor]:
        return [normal(tokens, experts), single(tokens, k), single(tokens, k).int()]

    settings = product((4, 16, 64), (1, 4), (0, 1))
    return Case("routing", (tokens, experts, k), tensors, 2, triton_rows.routing, settings)


def top_p(rows: int, width: int) -> Case:
    def tensors() -> list[Tensor]:
        return [(2 * single(rows, width)).softmax(1), single(rows).int()]

    launch = partial(triton_rows.top_p, p=0.9, seed=SEED)
    settings = [(width // (32 * held),) for held in (4, 8, 16, 32)]
    return Case("top_p", (rows, width), tensors, 1, launch, settings, number=0.9)


def grouped_gemm(groups: int, rows: int, n: int, k: int) -> Case:
    def tensors() -> list[Tensor]:
        tokens = torch.randint(rows // 2, (rows,), device="cuda").int()
        experts = torch.randint(groups, (rows // 128,), device="cuda").sort()[0].int()
        return [normal(rows // 2, k), normal(groups, n, k), tokens, experts, normal(rows, n)]

    tiles = (256, 8, 3), (256, 8, 4), (128, 4, 3), (128, 8, 3), (128, 8, 5)
    settings = [(*tile, persistent) for tile in tiles for persistent in (0, 1)]
    launch, shape = triton_products.grouped_gemm, (groups, rows, n, k)
    return Case("grouped_gemm", shape, tensors, 1, launch, settings, 2 * rows * n * k)


def attention_backward(heads: int, length: int, depth: int) -> Case:
    shape, scale = (heads, length, depth), depth**-0.5

    def tensors() -> list[Tensor]:
        q, k, v, d_out, dk, dv = (normal(*shape) for _ in range(6))
        lse = torch.arange(1, length + 1, device="cuda").log().repeat(heads, 1) + 0.5
        return [q, k, v, d_out, lse, single(heads, length), single(*shape), dk, dv]

    launch = partial(triton_products.attention_backward, scale=scale)
    tiles = (128, 64, 8), (128, 128, 8), (128, 32, 8), (64, 64, 4), (64, 128, 4)
    settings = [(*tile, stages) for tile in tiles for stages in (2, 3)]
    flops = 5 * heads * length**2 * depth
    return Case("attention_backward", shape, tensors, 3, launch, settings, flops, scale, cleared=6)


def linear_attention(*shape: int) -> Case:
    def tensors() -> list[Tensor]:
        return [normal(*shape) for _ in range(4)]

    settings = product((1, 2), (4, 8), (2, 3, 4))
    return Case("linear_attention", shape, tensors, 1, triton_products.linear_attention, settings)


def selective_scan(batch: int, channels: int, states: int, length: int) -> Case:
    def tensors() -> list[Tensor]:
        u, delta, y = (normal(batch, channels, length) for _ in range(3))
        b, c = (normal(batch, states, length) for _ in range(2))
        return [u, delta.abs() / 8, -single(channels, states).abs(), b, c, y]

    tiles = (32, 1), (64, 1), (128, 1), (128, 2), (128, 4), (256, 1), (256, 4), (512, 2)
    settings = [(*tile, stages) for tile in tiles for stages in (1, 2)]
    shape = batch, channels, states, length
    return Case("selective_scan", shape, tensors, 1, triton_rows.selective_scan, settings)


def convolution(images: int, side: int, channels: int, filters: int) -> Case:
    pixels = images * side * side

    def tensors() -> list[Tensor]:
        x = normal(images, side, side, channels)
        return [x, normal(filters, 3, 3, channels), normal(pixels, filters)]

    tiles = (128, 128, 4), (128, 128, 8), (128, 256, 8), (256, 128, 8)
    settings = [(*tile, stages) for tile in tiles for stages in (3, 4)]
    launch, shape = triton_products.convolution, (images, side, channels, filters)
    return Case(
        "convolution", shape, tensors, 1, launch, settings, 18 * pixels * channels * filters
    )


def transpose(m: int, n: int) -> Case:
    settings = product((64, 128), (64, 128), (4, 8))
    return Case(
        "transpose",
        (m, n),
        lambda: [normal(m, n), normal(n, m)],
        1,
        triton_rows.transpose,
        settings,
    )


def cases() -> list[Case]:
    return [
        layer_norm_backward(32768, 1024),
        layer_norm_backward(16384, 4096),
        dropout(1 << 23),
        dropout(1 << 27),
        routing(32768, 64, 8),
        routing(16384, 256, 8),
        top_p(4096, 1024),
        top_p(256, 4096),
        grouped_gemm(8, 16384, 4096, 4096),
        grouped_gemm(64, 65536, 1536, 2048),
        attention_backward(64, 4096, 64),
        attention_backward(32, 4096, 128),
        linear_attention(512, 2048, 64),
        linear_attention(128, 4096, 128),
        selective_scan(8, 1536, 16, 2048),
        selective_scan(1, 4096, 16, 8192),
        convolution(64, 56, 128, 128),
        convolution(128, 28, 256, 256),
        transpose(8192, 8192),
        transpose(10000, 7000),
    ]
