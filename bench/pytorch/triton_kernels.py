"""Triton's side of the comparison. Each function gives every setting that is worth timing."""

from collections.abc import Callable
from functools import cache, partial
from itertools import product

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

Settings = list[Callable[..., Tensor]]


@triton.jit
def _softmax_held(
    x: tl.tensor, y: tl.tensor, width: tl.constexpr, rows: tl.constexpr, block: tl.constexpr
) -> None:
    columns = tl.arange(0, block)[None, :]
    at = (tl.program_id(0).to(tl.int64) * rows + tl.arange(0, rows)[:, None]) * width + columns
    values = tl.load(x + at, columns < width, -float("inf")).to(tl.float32)
    weights = tl.exp(values - tl.max(values, 1)[:, None])
    tl.store(y + at, weights * (1 / tl.sum(weights, 1))[:, None], columns < width)


@triton.jit
def _softmax_twice(x: tl.tensor, y: tl.tensor, width: tl.constexpr, block: tl.constexpr) -> None:
    # The body is aligned, so that a ragged row moves in vectors too. The edges go one at a time.
    start = tl.program_id(0).to(tl.int64) * width
    body = tl.cdiv(start, 16) * 16
    length = (start + width - body).to(tl.int32) // 16 * 16
    edges = start + tl.arange(0, 32)
    edges = tl.where(edges < body, edges, edges + length)
    ends = tl.load(x + edges, edges < start + width, -1e30).to(tl.float32)
    peak = tl.max(ends, 0)
    total = tl.sum(tl.exp(ends - peak), 0)
    for step in range(tl.cdiv(width, block)):
        at = step * block + tl.arange(0, block)
        values = tl.load(
            x + body + at, at < length, -float("inf"), eviction_policy="evict_last"
        ).to(tl.float32)
        higher = tl.maximum(peak, tl.max(values, 0))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(values - higher), 0)
        peak = higher
    tl.store(y + edges, tl.exp(ends - peak) / total, edges < start + width)
    # Backwards, since the end is likeliest to be cached still.
    for step in range(tl.cdiv(width, block)):
        at = (tl.cdiv(width, block) - 1 - step) * block + tl.arange(0, block)
        values = tl.load(x + body + at, at < length, eviction_policy="evict_first").to(tl.float32)
        tl.store(
            y + body + at,
            tl.exp(values - peak) * (1 / total),
            at < length,
            eviction_policy="evict_first",
        )


def softmax(height: int, width: int) -> Settings:
    whole = triton.next_power_of_2(width)

    def held(rows: int, warps: int, x: Tensor) -> Tensor:
        y = torch.empty_like(x)
        _softmax_held[(height // rows,)](x, y, width, rows, whole, num_warps=warps)
        return y

    def twice(block: int, warps: int, x: Tensor) -> Tensor:
        y = torch.empty_like(x)
        _softmax_twice[(height,)](x, y, width, block, num_warps=warps)
        return y

    settings: Settings = [
        partial(held, rows, warps)
        for rows, warps in product((1, 4, 8), (1, 4, 8, 16, 32))
        if 8 <= rows * whole // (32 * warps) <= 64
        and height % rows == 0
        and (rows == 1 or whole <= 1024)
    ]
    if width > 8192:
        settings += [partial(twice, *s) for s in ((4096, 8), (8192, 16), (8192, 32), (16384, 32))]
    return settings


@triton.jit
def _product(
    a: tl.tensor,
    w: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    rows: tl.constexpr,
    columns: tl.constexpr,
    depth: tl.constexpr,
    gated: tl.constexpr,
) -> None:
    down, across = tl.cdiv(m, rows), tl.cdiv(n, columns)
    for tile in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=True):
        band = tile // (8 * across) * 8
        height = tl.minimum(down - band, 8)
        row = (band + tile % (8 * across) % height) * rows
        column = tile % (8 * across) // height * columns
        sums = tl.zeros((rows, columns), tl.float32)
        for step in range(tl.cdiv(k, depth)):
            sums = tl.dot(a.load([row, step * depth]), w.load([column, step * depth]).T, sums)
        if gated:
            gate, up = sums.reshape(rows, columns // 2, 2).split()
            out.store([row, column // 2], (gate * tl.sigmoid(gate) * up).to(out.dtype))
        else:
            # In halves, which leaves shared memory for one more stage.
            first, second = (
                sums.to(out.dtype).reshape(rows, 2, columns // 2).permute(0, 2, 1).split()
            )
            out.store([row, column], first)
            out.store([row, column + columns // 2], second)


@cache
def _interleaved(gate: Tensor, up: Tensor) -> Tensor:
    """Done once, outside the timing, since one wide product is far faster than two."""
    return torch.stack((gate, up), 1).flatten(0, 1)


def products(gated: bool, multiprocessors: int) -> Settings:
    """Persistent, through TMA."""

    def run(
        rows: int, columns: int, depth: int, stages: int, warps: int, a: Tensor, *weights: Tensor
    ) -> Tensor:
        w = _interleaved(*weights) if gated else weights[0]
        (m, k), n = a.shape, w.shape[0]
        out = a.new_empty(m, weights[0].shape[0])
        tiles = triton.cdiv(m, rows) * triton.cdiv(n, columns)
        _product[(min(tiles, multiprocessors),)](
            TensorDescriptor.from_tensor(a, [rows, depth]),
            TensorDescriptor.from_tensor(w, [columns, depth]),
            TensorDescriptor.from_tensor(out, [rows, columns // 2]),
            m,
            n,
            k,
            rows,
            columns,
            depth,
            gated,
            num_stages=stages,
            num_warps=warps,
        )
        return out

    tiles = [
        (128, 256, 64, 3, 8),
        (128, 256, 64, 4, 8),
        (256, 128, 64, 4, 8),
        (128, 128, 64, 5, 4),
        (128, 128, 64, 6, 8),
    ]
    if not gated:
        tiles += [
            (128, 64, 128, 4, 4),
            (64, 128, 128, 4, 4),
            (64, 64, 128, 6, 4),
            (16, 128, 128, 5, 4),
        ]
    return [partial(run, *tile) for tile in tiles]


@triton.jit
def _attend(
    scores: tl.tensor,
    values: tl.tensor,
    peak: tl.tensor,
    total: tl.tensor,
    sums: tl.tensor,
    scale: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    higher = tl.maximum(peak, tl.max(scores, 1) * scale)
    weights = tl.exp2(scores * scale - higher[:, None])
    shrink = tl.exp2(peak - higher)
    sums = tl.dot(weights.to(values.dtype), values, sums * shrink[:, None])
    return higher, total * shrink + tl.sum(weights, 1), sums


@triton.jit
def _attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    scale: tl.tensor,
    rows: tl.constexpr,
    keys: tl.constexpr,
    depth: tl.constexpr,
    causal: tl.constexpr,
) -> None:
    own = (tl.num_programs(0) - 1 - tl.program_id(0)) * rows
    head, start = tl.program_id(1) * depth, tl.program_id(2) * length
    queries = q.load([start + own, head])
    peak, total = tl.full((rows,), -float("inf"), tl.float32), tl.zeros((rows,), tl.float32)
    sums = tl.zeros((rows, depth), tl.float32)
    for first in range(0, own if causal else length, keys):
        scores = tl.dot(queries, k.load([start + first, head]).T)
        peak, total, sums = _attend(scores, v.load([start + first, head]), peak, total, sums, scale)
    if causal:
        for first in range(own, own + rows, keys):
            seen = first + tl.arange(0, keys)[None, :] <= own + tl.arange(0, rows)[:, None]
            scores = tl.where(seen, tl.dot(queries, k.load([start + first, head]).T), -float("inf"))
            peak, total, sums = _attend(
                scores, v.load([start + first, head]), peak, total, sums, scale
            )
    out.store([start + own, head], (sums / total[:, None]).to(out.dtype))


def _log2_scale(depth: int) -> float:
    return float(1.4426950408889634 * depth**-0.5)


def attention(depth: int, causal: bool) -> Settings:
    """For tensors [B,H,S,D] that lie in memory as [B,S,H,D]."""

    def run(
        rows: int, keys: int, stages: int, warps: int, q: Tensor, k: Tensor, v: Tensor
    ) -> Tensor:
        batch, heads, length, _ = q.shape
        out = torch.empty_like(q)
        tiled = [
            TensorDescriptor.from_tensor(
                t.transpose(1, 2).view(batch * length, -1), [height, depth]
            )
            for t, height in ((q, rows), (k, keys), (v, keys), (out, rows))
        ]
        _attention[length // rows, heads, batch](
            *tiled,
            length,
            _log2_scale(depth),
            rows,
            keys,
            depth,
            causal,
            num_stages=stages,
            num_warps=warps,
        )
        return out

    tiles = [
        (128, 128, 2, 8),
        (128, 128, 3, 8),
        (128, 64, 2, 8),
        (128, 64, 3, 8),
        (128, 64, 3, 4),
        (64, 64, 2, 4),
        (64, 64, 3, 4),
        (128, 32, 3, 8),
    ]
    return [partial(run, *tile) for tile in tiles]


@triton.jit
def _decode_part(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    parts: tl.tensor,
    logs: tl.tensor,
    share: tl.tensor,
    scale: tl.tensor,
    kv_heads: tl.constexpr,
    group: tl.constexpr,
    keys: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    pair, split, splits = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    heads, along = pair * group + tl.arange(0, 16), tl.arange(0, depth)[None, :]
    exists = tl.arange(0, 16) < group
    queries = tl.load(q + heads[:, None] * depth + along, exists[:, None], 0)
    start, column = (pair // kv_heads * splits + split) * share, pair % kv_heads * depth
    peak, total = tl.full((16,), -float("inf"), tl.float32), tl.zeros((16,), tl.float32)
    sums = tl.zeros((16, depth), tl.float32)
    for first in range(start, start + share, keys):
        scores = tl.dot(queries, k.load([first, column]).T)
        peak, total, sums = _attend(scores, v.load([first, column]), peak, total, sums, scale)
    place = heads * splits + split
    tl.store(parts + place[:, None] * depth + along, sums / total[:, None], exists[:, None])
    tl.store(logs + place, peak + tl.log2(total), exists)


@triton.jit
def _decode_join(
    parts: tl.tensor, logs: tl.tensor, out: tl.tensor, splits: tl.constexpr, depth: tl.constexpr
) -> None:
    places, along = tl.program_id(0) * splits + tl.arange(0, splits), tl.arange(0, depth)
    weights = tl.load(logs + places)
    weights = tl.exp2(weights - tl.max(weights, 0))
    sums = tl.sum(tl.load(parts + places[:, None] * depth + along[None, :]) * weights[:, None], 0)
    tl.store(out + tl.program_id(0) * depth + along, sums / tl.sum(weights, 0))


def decode() -> Settings:
    """One query in each head, with the keys split so as to make about `blocks`."""

    def run(blocks: int, keys: int, stages: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        batch, kv_heads, length, depth = k.shape
        heads, splits = batch * q.shape[1], max(blocks // (batch * kv_heads), 1)
        parts = q.new_empty(heads, splits, depth, dtype=torch.float32)
        logs, out = parts.new_empty(heads, splits), torch.empty_like(q)
        tiled = [
            TensorDescriptor.from_tensor(t.transpose(1, 2).view(batch * length, -1), [keys, depth])
            for t in (k, v)
        ]
        _decode_part[batch * kv_heads, splits](
            q,
            *tiled,
            parts,
            logs,
            length // splits,
            _log2_scale(depth),
            kv_heads,
            q.shape[1] // kv_heads,
            keys,
            depth,
            num_stages=stages,
        )
        _decode_join[(heads,)](parts, logs, out, splits, depth)
        return out

    return [partial(run, *s) for s in product((128, 256, 512), (64, 128), (3,))]
