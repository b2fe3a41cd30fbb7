#!/usr/bin/env python3
"""Races FlashAttention-4 and QuACK, whichever is installed."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product

import lanewise
import training
from contests import Contest, normal, race
from graphs import Function
from torch import Tensor


def against(contest: Contest, name: str, rival: Function) -> Contest:
    contenders = {"lanewise": contest.contenders["lanewise"], name: rival}
    return replace(contest, contenders=contenders, also_checked=(name,))


def flash4(depth: int, causal: bool, length: int, backward: bool) -> Contest:
    from flash_attn.cute.interface import _flash_attn_bwd, flash_attn_func

    def theirs(*tensors: Tensor) -> Tensor:
        q, k, v, out, lse, d_out = (t.transpose(1, 2) for t in tensors[:6])
        if backward:
            lse = tensors[4].view(tensors[0].shape[:3])
            made: Tensor = _flash_attn_bwd(q, k, v, out, d_out, lse, causal=causal)[0]
        else:
            made = flash_attn_func(q, k, v, causal=causal)[0]
        return made.transpose(1, 2)

    contest = training.attention_backward(depth, causal, length, deterministic=False)
    if not backward:
        contest = replace(
            contest,
            contenders={"lanewise": lambda q, k, v, *_: lanewise.attention(q, k, v, causal=causal)},
            work=0.4 * contest.work,
            reference=lambda *tensors: tensors[3],
        )
    return against(contest, "flash4", theirs)


def quack_rows(name: str, width: int, backward: bool) -> Contest:
    """QuACK's backward passes get the statistic of each row that its forward passes save."""
    from quack.cross_entropy import cross_entropy, cross_entropy_bwd
    from quack.rmsnorm import rmsnorm_bwd, rmsnorm_fwd

    contest = training.row_op(name, width, backward)
    is_loss = name == "cross_entropy"

    def inputs() -> list[Tensor]:
        x, d_out, last = contest.inputs()
        saved = x.float().logsumexp(1) if is_loss else x.float().square().mean(1).rsqrt()
        return [x, d_out, last, saved, (d_out[0, 0].float() / len(x)).repeat(len(x))]

    def theirs(x: Tensor, d_out: Tensor, last: Tensor, saved: Tensor, d_loss: Tensor) -> Tensor:
        made: Tensor
        if is_loss:
            made = cross_entropy_bwd(x, last, d_loss, saved) if backward else cross_entropy(x, last)
        else:
            made = (rmsnorm_bwd(x, last, d_out, saved) if backward else rmsnorm_fwd(x, last))[0]
        return made

    widened = replace(
        contest,
        inputs=inputs,
        contenders={"lanewise": lambda *tensors: contest.contenders["lanewise"](*tensors[:3])},
        reference=lambda *tensors: contest.reference(*tensors[:3]),
    )
    return against(widened, "quack", theirs)


def quack_softmax(width: int) -> Contest:
    from quack.softmax import softmax_fwd

    rows = min(32768, (1 << 28) // width)
    return Contest(
        lambda: [normal(rows, width)],
        {"lanewise": lanewise.softmax, "quack": softmax_fwd},
        4e-9 * rows * width,
        "GB/s",
        lambda x: x.float().softmax(1),
        also_checked=("quack",),
    )


def cases() -> Iterator[tuple[str, Callable[[], Contest]]]:
    passes = {"forward": False, "backward": True}
    if find_spec("flash_attn") and find_spec("flash_attn.cute"):
        for kind, depth, causal, length in product(
            passes, (64, 128, 256), (False, True), (1024, 4096, 16384)
        ):
            name = f"flash4_{kind}/d{depth}/{'causal' if causal else 'full'}/s{length}"
            yield name, partial(flash4, depth, causal, length, passes[kind])
    if find_spec("quack"):
        widths = (1024, 4096, 16384, 131072)
        for width in widths:
            yield f"quack_forward/softmax/{width}", partial(quack_softmax, width)
        for kind, op, width in product(passes, ("rms_norm", "cross_entropy"), widths):
            yield f"quack_{kind}/{op}/{width}", partial(quack_rows, op, width, passes[kind])


if __name__ == "__main__":
    if not any(cases()):
        sys.exit("install flash-attn-4 or quack-kernels first")
    race(cases(), __doc__)
