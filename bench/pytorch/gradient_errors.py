#!/usr/bin/env python3
"""Each gradient's error against float64, beside that of cuDNN or PyTorch in the same type."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import lanewise
import torch
from contests import normal
from graphs import Function
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

Case = tuple[str, Function, Function, Callable[[], list[Tensor]]]


def peer_attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    backend = SDPBackend.MATH if q.dtype == torch.float64 else SDPBackend.CUDNN_ATTENTION
    with sdpa_kernel(backend):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def heads(length: int, depth: int) -> list[Tensor]:
    return [normal(2, 4, length, depth) for _ in range(3)]


def cases() -> Iterator[Case]:
    for depth, causal, length in product((64, 128, 256), (False, True), (512, 4096)):
        yield (
            f"attention/d{depth}/{'causal' if causal else 'full'}/s{length}",
            partial(lanewise.attention, causal=causal),
            partial(peer_attention, causal=causal),
            partial(heads, length, depth),
        )
    m, k, n = 2048, 1024, 4096
    yield (
        "rms_norm",
        lanewise.rms_norm,
        lambda x, w: functional.rms_norm(x, [n], w, 1e-5),
        lambda: [normal(m, n), normal(n)],
    )
    yield (
        "layer_norm",
        lanewise.layer_norm,
        lambda x, w, b: functional.layer_norm(x, [n], w, b),
        lambda: [normal(m, n), normal(n), normal(n)],
    )
    yield "softmax", lanewise.softmax, lambda x: x.softmax(-1), lambda: [normal(m, n)]
    labels = torch.randint(n, (m,), device="cuda")
    yield (
        "cross_entropy",
        lanewise.cross_entropy,
        functional.cross_entropy,
        lambda: [normal(m, n), labels],
    )
    yield "gemm", lanewise.gemm, torch.matmul, lambda: [normal(m, k), normal(k, n)]
    yield (
        "swiglu_mlp",
        lanewise.swiglu_mlp,
        lambda x, gate, up, down: (functional.silu(x @ gate.T) * (x @ up.T)) @ down.T,
        lambda: [normal(m, k), normal(n, k) / 32, normal(n, k) / 32, normal(k, n) / 64],
    )
    # In two passes, like the benchmark's case.
    yield (
        "linear_cross_entropy",
        partial(lanewise.linear_cross_entropy, logits_bytes=m * n),
        lambda x, w, y: functional.cross_entropy((x @ w.T).double(), y),
        lambda: [normal(m, k), normal(n, k) / 32, labels],
    )


def gradients(function: Function, inputs: list[Tensor], dtype: torch.dtype) -> list[Tensor]:
    own = [t.detach().to(dtype).requires_grad_() if t.is_floating_point() else t for t in inputs]
    out = function(*own)
    torch.manual_seed(1)
    seed = normal(*out.shape) if out.dim() > 0 else torch.ones_like(out)
    return list(torch.autograd.grad(out, [t for t in own if t.requires_grad], seed.to(out.dtype)))


def measure(case: Case) -> dict[str, object]:
    """For the gradient in which Lanewise does worst."""
    name, ours, theirs, make_inputs = case
    inputs = make_inputs()
    exact = gradients(theirs, inputs, torch.float64)
    errors = [
        [float((a - b).norm() / b.norm()) for a, b in zip(found, exact, strict=True)]
        for found in (gradients(f, inputs, torch.bfloat16) for f in (ours, theirs))
    ]
    own, peer = max(zip(*errors, strict=True), key=lambda pair: pair[0] / pair[1])
    print(f"{name:32} Lanewise {own:.2e}, peer {peer:.2e}: {own / peer:.3f}", flush=True)
    return {"name": name, "lanewise": own, "peer": peer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="JSON")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("it needs a GPU")
    results = [measure(case) for case in cases()]
    if arguments.out:
        arguments.out.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
