"""The gallery's kernels that have products, in Triton. Each launcher takes a setting first."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor


def _tiled(tensor: Tensor, rows: int, columns: int) -> TensorDescriptor:
    """For TMA, with all axes but the last as one."""
    return TensorDescriptor.from_tensor(tensor.flatten(0, -2), [rows, columns])


def _grid(tiles: int, persistent: int) -> tuple[int]:
    return (torch.cuda.get_device_properties().multi_processor_count if persistent else tiles,)


@triton.jit
def _grouped_gemm(
    x: tl.tensor,
    weights: tl.tensor,
    tokens: tl.tensor,
    experts: tl.tensor,
    out: tl.tensor,
    down: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    columns: tl.constexpr,
) -> None:
    across = tl.cdiv(n, columns)
    for tile in range(tl.program_id(0), down * across, tl.num_programs(0)):
        band = tile // (8 * across) * 8
        height = tl.minimum(down - band, 8)
        row, column = band + tile % (8 * across) % height, tile % (8 * across) // height * columns
        rows = tl.load(tokens + row * 128 + tl.arange(0, 128))[:, None]
        own = tl.load(experts + row) * n + column
        sums = tl.zeros((128, columns), tl.float32)
        for first in range(0, k, 64):
            inputs = tl.load(x + rows * k + first + tl.arange(0, 64), rows >= 0, 0)
            sums = tl.dot(inputs, weights.load([own, first]).T, sums)
        out.store([row * 128, column], sums.to(out.dtype))


def grouped_gemm(columns: int, warps: int, stages: int, persistent: int, *t: Tensor) -> None:
    x, weights, tokens, experts, out = t
    _, n, k = weights.shape
    _grouped_gemm[_grid(len(experts) * triton.cdiv(n, columns), persistent)](
        *(x, _tiled(weights, columns, 64), tokens, experts, _tiled(out, 128, columns)),
        *(len(experts), n, k, columns),
        num_warps=warps,
        num_stages=stages,
    )


@triton.jit
def _attention_backward(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    d_out: tl.tensor,
    lse: tl.tensor,
    delta: tl.tensor,
    dq: tl.tensor,
    dk: tl.tensor,
    dv: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    depth: tl.constexpr,
    held: tl.constexpr,
    rows: tl.constexpr,
) -> None:
    start = tl.program_id(1) * length
    own = start + tl.program_id(0) * held
    keys, values = k.load([own, 0]), v.load([own, 0])
    d_keys, d_values = tl.zeros((held, depth), tl.float32), tl.zeros((held, depth), tl.float32)
    for first in range(own // rows * rows, start + length, rows):
        queries, d_rows = q.load([first, 0]), d_out.load([first, 0])
        at = first + tl.arange(0, rows)[None, :]
        s = tl.dot(keys, queries.T) * scale - tl.load(lse + at)
        p = tl.where(own + tl.arange(0, held)[:, None] <= at, tl.exp(s), 0)
        d_values = tl.dot(p.to(q.dtype), d_rows, d_values)
        dp = tl.dot(values, d_rows.T) - tl.load(delta + at)
        ds = (p * dp * scale).to(q.dtype)
        d_keys = tl.dot(ds, queries, d_keys)
        dq.atomic_add([first, 0], tl.dot(ds.T, keys))
    dk.store([own, 0], d_keys.to(dk.dtype))
    dv.store([own, 0], d_values.to(dv.dtype))


def attention_backward(
    held: int, rows: int, warps: int, stages: int, *t: Tensor, scale: float
) -> None:
    heads, length, depth = t[0].shape
    heights = (rows, held, held, rows, None, None, rows, held, held)
    _attention_backward[length // held, heads](
        *(_tiled(x, height, depth) if height else x for x, height in zip(t, heights, strict=True)),
        *(length, scale, depth, held, rows),
        num_warps=warps,
        num_stages=stages,
    )


@triton.jit
def _linear_attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    depth: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    column, start = tl.program_id(0) * columns, tl.program_id(1) * length
    state = tl.zeros((depth, columns), tl.float32)
    for first in range(start, start + length, 64):
        queries, keys, values = q.load([first, 0]), k.load([first, 0]).T, v.load([first, column])
        scores = tl.where(tl.arange(0, 64) <= tl.arange(0, 64)[:, None], tl.dot(queries, keys), 0)
        earlier = tl.dot(queries, state.to(q.dtype))
        out.store([first, column], tl.dot(scores.to(q.dtype), values, earlier).to(out.dtype))
        state = tl.dot(keys, values, state)


def linear_attention(parts: int, warps: int, stages: int, *t: Tensor) -> None:
    heads, length, depth = t[0].shape
    _linear_attention[parts, heads](
        *(_tiled(x, 64, depth) for x in t[:2]),
        *(_tiled(x, 64, depth // parts) for x in t[2:]),
        *(length, depth, depth // parts),
        num_warps=warps,
        num_stages=stages,
    )


@triton.jit
def _convolution(
    x: tl.tensor,
    filters: tl.tensor,
    y: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    size: tl.tensor,
    rows: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    pixel = tl.program_id(1) * rows + tl.arange(0, rows)[:, None]
    sums = tl.zeros((rows, columns), tl.float32)
    for first in range(0, size * size * channels, 64):
        tap = first // channels
        down, across = tap // size - size // 2, tap % size - size // 2
        row, column = pixel // width % height + down, pixel % width + across
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        channel = tl.multiple_of(first - tap * channels, 64) + tl.arange(0, 64)
        at = (pixel + down * width + across) * channels + channel
        weights = filters.load([tl.program_id(0) * columns, first])
        sums = tl.dot(tl.load(x + at, inside, 0), weights.T, sums)
    y.store([tl.program_id(1) * rows, tl.program_id(0) * columns], sums.to(y.dtype))


def convolution(rows: int, columns: int, warps: int, stages: int, *t: Tensor) -> None:
    x, filters, y = t
    _convolution[triton.cdiv(y.shape[1], columns), y.shape[0] // rows](
        *(x, _tiled(filters.flatten(1), columns, 64), _tiled(y, rows, columns)),
        *(*x.shape[1:], filters.shape[1], rows, columns),
        num_warps=warps,
        num_stages=stages,
    )
