"""The scorecard's cases, as a PyTorch user would write them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import lanewise
import torch
import triton_kernels
from graphs import Function
from torch import Tensor
from torch.nn import functional


@dataclass
class Case:
    name: str
    work: float
    unit: str
    inputs: Callable[[], list[Tensor]]
    lanewise: Function
    eager: Function
    triton: list[Function]


def _normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def _softmax(rows: int, width: int, dtype: torch.dtype = torch.bfloat16) -> Case:
    return Case(
        f"softmax/{'f32' if dtype == torch.float32 else 'bf16'}/{rows}x{width}",
        2e-9 * rows * width * dtype.itemsize,
        "GB/s",
        lambda: [_normal(rows, width, dtype=dtype)],
        lanewise.softmax,
        lambda x: torch.softmax(x, -1),
        triton_kernels.softmax(rows, width),
    )


def _multiprocessors() -> int:
    return int(torch.cuda.get_device_properties().multi_processor_count)


def _gemm(m: int, n: int, k: int) -> Case:
    return Case(
        f"gemm/{m}x{n}x{k}",
        2e-12 * m * n * k,
        "TFLOP/s",
        lambda: [_normal(m, k), _normal(n, k)],
        lambda x, w: lanewise.gemm(x, w.T),
        lambda x, w: x @ w.T,
        triton_kernels.products(False, _multiprocessors()),
    )


def _swiglu(m: int, n: int, k: int) -> Case:
    return Case(
        f"gemm_swiglu/{m}x{n}x{k}",
        4e-12 * m * n * k,
        "TFLOP/s",
        lambda: [_normal(m, k), _normal(n, k) / k**0.5, _normal(n, k) / k**0.5],
        lanewise.gemm_swiglu,
        lambda x, gate, up: functional.silu(x @ gate.T) * (x @ up.T),
        triton_kernels.products(True, _multiprocessors()),
    )


def _heads(batch: int, heads: int, length: int, depth: int) -> Tensor:
    return _normal(batch, length, heads, depth).transpose(1, 2)


def _attention(depth: int, causal: bool, length: int) -> Case:
    return Case(
        f"attention/d{depth}/{'causal' if causal else 'full'}/s{length}",
        (2e-12 if causal else 4e-12) * 32768 * 2048 * length,
        "TFLOP/s",
        lambda: [_heads(32768 // length, 2048 // depth, length, depth) for _ in "qkv"],
        partial(lanewise.attention, causal=causal),
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=causal),
        triton_kernels.attention(depth, causal),
    )


def _decode(batch: int, keys: int) -> Case:
    return Case(
        f"decode/{batch}x{keys}",
        4e-9 * batch * keys * 8 * 128,
        "GB/s",
        lambda: [_heads(batch, 32, 1, 128), *(_heads(batch, 8, keys, 128) for _ in "kv")],
        lanewise.attention,
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        triton_kernels.decode(),
    )


def scorecard() -> list[Case]:
    narrow = [(32768, width) for width in (256, 1024, 4096, 16384)]
    wide = [(10682, 50257), (8192, 65536), (4096, 131072), (2048, 262144)]
    products = [(n, n, n) for n in (1024, 2048, 4096, 8192)]
    products += [(8192, 8192, 512), (8192, 8192, 1024), (8192, 6144, 4096), (8192, 4096, 14336)]
    products += [(4000, 5000, 3000), (512, 4096, 4096), (128, 8192, 8192), (16, 14336, 4096)]
    gated = [(8192, 14336, 4096), (4096, 11008, 4096), (8192, 8192, 2048)]
    gated += [(16384, 2816, 1024), (2048, 28672, 8192)]
    return [
        *(_softmax(*shape) for shape in narrow + wide),
        *(
            _softmax(*shape, torch.float32)
            for shape in ((32768, 1024), (16384, 32768), (4096, 131072))
        ),
        *(_gemm(*shape) for shape in products),
        *(_swiglu(*shape) for shape in gated),
        *(
            _attention(*kind)
            for kind in product((64, 128, 256), (False, True), (1024, 4096, 16384))
        ),
        *(_decode(*shape) for shape in ((1, 65536), (16, 8192), (128, 2048))),
    ]
