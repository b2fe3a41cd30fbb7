#!/usr/bin/env python3
"""Adds the best of cuDNN and PyTorch's other kernels to the dense attention cases of `--serving`.

It prints those cases as JSON for scripts/report.py. Run it on the card that timed them.
"""

import argparse
import json
import re
from functools import partial
from pathlib import Path

import torch
from graphs import Function, median_seconds, rotating
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

DENSE = re.compile(r"(few_queries|short_sequences|biased)/(\d+)x(\d+)on(\d+)x(\d+)on(\d+)/d(\d+)")


def best_rate(name: re.Match[str]) -> float:
    """In TFLOP/s."""
    batch, heads, key_heads, queries, keys, depth = map(int, name.groups()[1:])
    normal = partial(torch.randn, dtype=torch.bfloat16, device="cuda")
    shapes = [(batch, queries, heads, depth), *2 * [(batch, keys, key_heads, depth)]]
    sets = rotating(lambda: [normal(shape).transpose(1, 2) for shape in shapes])
    bias = normal(1, heads, queries, keys) if name[1] == "biased" else None

    def attend(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return functional.scaled_dot_product_attention(
                q, k, v, bias, enable_gqa=heads != key_heads
            )

    kernels: dict[str, Function] = {}
    if bias is None:
        kernels["flash"] = partial(attend, SDPBackend.FLASH_ATTENTION)
    if heads == key_heads:
        kernels["efficient"] = partial(attend, SDPBackend.EFFICIENT_ATTENTION)
    seconds = min(median_seconds(kernels, sets).values())
    return 4e-12 * batch * heads * queries * keys * depth / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("serving", type=Path, help="from lanewise_bench --serving")
    cases = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for case in json.loads(parser.parse_args().serving.read_bytes())["benchmarks"]:
            if name := DENSE.match(case["name"]):
                best = max(best_rate(name), case["cudnn"])
                cases.append({**case, "best": best, "ratio_to_best": case["lanewise"] / best})
    print(json.dumps({"benchmarks": cases}))


if __name__ == "__main__":
    main()
