"""The gallery's kernels that have no products, in Triton. Each launcher takes a setting first."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _layer_norm_backward(
    dy: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    mean: tl.tensor,
    rstd: tl.tensor,
    dx: tl.tensor,
    parts: tl.tensor,
    height: tl.tensor,
    width: tl.constexpr,
    rows: tl.constexpr,
    stages: tl.constexpr,
) -> None:
    columns = tl.arange(0, width)
    weights = tl.load(weight + columns).to(tl.float32)
    dweight, dbias = tl.zeros((rows, width), tl.float32), tl.zeros((rows, width), tl.float32)
    for tile in tl.range(tl.program_id(0), height // rows, tl.num_programs(0), num_stages=stages):
        row = tile * rows + tl.arange(0, rows)[:, None]
        at, scale = row * width + columns, tl.load(rstd + row)
        given = tl.load(dy + at).to(tl.float32)
        normal = (tl.load(x + at).to(tl.float32) - tl.load(mean + row)) * scale
        scaled = given * weights
        along = tl.sum(scaled, 1)[:, None] + normal * tl.sum(scaled * normal, 1)[:, None]
        tl.store(dx + at, (scaled - along * (1 / width)) * scale)
        dweight += given * normal
        dbias += given
    tl.store(parts + tl.program_id(0) * 2 * width + columns, tl.sum(dweight, 0))
    tl.store(parts + (tl.program_id(0) * 2 + 1) * width + columns, tl.sum(dbias, 0))


@triton.jit
def _add_parts(
    parts: tl.tensor, dweight: tl.tensor, dbias: tl.tensor, count: tl.constexpr, width: tl.constexpr
) -> None:
    columns = tl.program_id(0) * 16 + tl.arange(0, 16)
    row = tl.arange(0, triton.next_power_of_2(count))[:, None]
    sums = tl.sum(tl.load(parts + (row * 2 + tl.program_id(1)) * width + columns, row < count), 0)
    tl.store((dweight if tl.program_id(1) == 0 else dbias) + columns, sums)


def layer_norm_backward(rows: int, warps: int, each: int, stages: int, *t: Tensor) -> None:
    height, width = t[0].shape
    count = each * torch.cuda.get_device_properties().multi_processor_count
    parts = t[0].new_empty(count, 2, width, dtype=torch.float32)
    _layer_norm_backward[(count,)](*t[:6], parts, height, width, rows, stages, num_warps=warps)
    _add_parts[width // 16, 2](parts, *t[6:], count, width, num_warps=8)


@triton.jit
def _dropout(
    x: tl.tensor, y: tl.tensor, size: tl.tensor, p: tl.tensor, seed: tl.tensor, block: tl.constexpr
) -> None:
    a, b, c, d = tl.randint4x(seed, tl.program_id(0) * (block // 4) + tl.arange(0, block // 4))
    bits = tl.interleave(tl.interleave(a, c), tl.interleave(b, d)).to(tl.uint32, bitcast=True)
    at = tl.program_id(0) * block + tl.arange(0, block)
    values = tl.load(x + at, at < size).to(tl.float32)
    kept = (bits >> 8).to(tl.float32) * 2.0**-24 >= p
    tl.store(y + at, tl.where(kept, values * (1 / (1 - p)), 0), at < size)


def dropout(block: int, warps: int, x: Tensor, y: Tensor, p: float, seed: int) -> None:
    _dropout[(triton.cdiv(x.numel(), block),)](x, y, x.numel(), p, seed, block, num_warps=warps)


@triton.jit
def _routing(
    logits: tl.tensor,
    weights: tl.tensor,
    experts: tl.tensor,
    count: tl.constexpr,
    k: tl.constexpr,
    tokens: tl.constexpr,
    sorts: tl.constexpr,
) -> None:
    row, column = tl.program_id(0) * tokens + tl.arange(0, tokens)[:, None], tl.arange(0, count)
    bits = tl.load(logits + row * count + column).to(tl.int16, bitcast=True).to(tl.int32)
    keys = (tl.where(bits < 0, bits ^ 0x7FFF, bits) << 16) | (0xFFFF - column)
    if sorts:
        best = tl.topk(keys, k)
    else:
        best = tl.zeros((tokens, k), tl.int32)
        for i in tl.static_range(k):
            top = tl.max(keys, 1)[:, None]
            best = tl.where(tl.arange(0, k) == i, top, best)
            keys = tl.where(keys == top, -(2**31), keys)
    values = (tl.where(best < 0, best ^ 0x7FFF0000, best) & -65536).to(tl.float32, bitcast=True)
    shares = tl.exp(values - tl.max(values, 1)[:, None])
    tl.store(weights + row * k + tl.arange(0, k), shares / tl.sum(shares, 1)[:, None])
    tl.store(experts + row * k + tl.arange(0, k), 0xFFFF - (best & 0xFFFF))


def routing(tokens: int, warps: int, sorts: int, *t: Tensor) -> None:
    height, count = t[0].shape
    _routing[(height // tokens,)](*t, count, t[1].shape[1], tokens, sorts, num_warps=warps)


@triton.jit
def _top_p(
    probabilities: tl.tensor, picks: tl.tensor, p: tl.tensor, seed: tl.tensor, width: tl.constexpr
) -> None:
    row, column = tl.program_id(0), tl.arange(0, width)
    bits = tl.load(probabilities + row * width + column).to(tl.int32, bitcast=True)
    keys = tl.sort((bits.to(tl.int64) << 32) | (width - 1 - column), descending=True)
    sums = tl.cumsum((keys >> 32).to(tl.int32).to(tl.float32, bitcast=True), 0)
    mass = tl.minimum(tl.min(tl.where(sums >= p, sums, float("inf")), 0), tl.max(sums, 0))
    a, b, c, d = tl.randint4x(seed, row // 4)
    word = tl.where(row % 4 < 2, tl.where(row % 2 == 0, a, b), tl.where(row % 2 == 0, c, d))
    drawn = (word.to(tl.uint32, bitcast=True) >> 8).to(tl.float32) * 2.0**-24
    place = tl.minimum(tl.sum((sums <= mass * drawn).to(tl.int32), 0), width - 1)
    tl.store(picks + row, tl.sum(tl.where(column == place, width - 1 - keys.to(tl.int32), 0), 0))


def top_p(warps: int, probabilities: Tensor, picks: Tensor, p: float, seed: int) -> None:
    _top_p[picks.shape](probabilities, picks, p, seed, probabilities.shape[1], num_warps=warps)


@triton.jit
def _then(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return a * c, b * c + d


@triton.jit
def _selective_scan(
    u: tl.tensor,
    delta: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    y: tl.tensor,
    length: tl.tensor,
    states: tl.constexpr,
    chunk: tl.constexpr,
    stages: tl.constexpr,
) -> None:
    channel, batch, state = tl.program_id(0), tl.program_id(1), tl.arange(0, states)[:, None]
    line, lines = (batch * tl.num_programs(0) + channel) * length, (batch * states + state) * length
    rates = tl.load(a + channel * states + state)
    carried = tl.zeros((states, 1), tl.float32)
    for first in tl.range(0, length, chunk, num_stages=stages):
        at = first + tl.arange(0, chunk)[None, :]
        steps = tl.load(delta + line + at, at < length).to(tl.float32)
        inputs = steps * tl.load(u + line + at, at < length) * tl.load(b + lines + at, at < length)
        decays, runs = tl.associative_scan((tl.exp(steps * rates), inputs), 1, _then)
        h = decays * carried + runs
        outputs = tl.sum(h * tl.load(c + lines + at, at < length), 0)[None, :]
        tl.store(y + line + at, outputs, at < length)
        carried = tl.sum(tl.where(at == first + chunk - 1, h, 0), 1)[:, None]


def selective_scan(chunk: int, warps: int, stages: int, *t: Tensor) -> None:
    batch, channels, length = t[0].shape
    _selective_scan[channels, batch](*t, length, t[2].shape[1], chunk, stages, num_warps=warps)


@triton.jit
def _transpose(
    x: tl.tensor, y: tl.tensor, m: tl.tensor, n: tl.tensor, rows: tl.constexpr, across: tl.constexpr
) -> None:
    # Triton sees multiples of 16 only.
    m, n = m // 8 * 8, n // 8 * 8
    i = tl.program_id(1) * rows + tl.arange(0, rows)[:, None]
    j = tl.program_id(0) * across + tl.arange(0, across)
    tl.store(y + j * m + i, tl.load(x + i * n + j, (i < m) & (j < n)), (i < m) & (j < n))


def transpose(rows: int, columns: int, warps: int, x: Tensor, y: Tensor) -> None:
    m, n = x.shape
    grid = triton.cdiv(n, columns), triton.cdiv(m, rows)
    _transpose[grid](x, y, m, n, rows, columns, num_warps=warps)
