#!/usr/bin/env python3
"""Prints the host's microseconds for a warm call, on so little data that the GPU keeps up."""

import statistics
import timeit
from collections.abc import Callable
from functools import partial

import lanewise
import torch
from contests import normal
from graphs import Function
from torch import Tensor
from torch.nn import functional

Call = Callable[[], object]
CHAIN = 10


def with_gradients_on(function: Function, inputs: list[Tensor]) -> Call:
    return partial(function, *(each.detach().requires_grad_() for each in inputs))


def with_backward(function: Function, inputs: list[Tensor]) -> Call:
    own, seed = [each.detach().requires_grad_() for each in inputs], function(*inputs)
    return lambda: torch.autograd.grad(function(*own), own, seed)


def compiled_chain(function: Function, inputs: list[Tensor]) -> Call:
    def chain(x: Tensor, *rest: Tensor) -> Tensor:
        for _ in range(CHAIN):
            x = function(x, *rest)
        return x

    return partial(torch.compile(chain, dynamic=False), *inputs)


MODES: dict[str, Callable[[Function, list[Tensor]], Call]] = {
    "Eager": lambda function, inputs: partial(function, *inputs),
    "torch.compile": lambda function, inputs: partial(torch.compile(function), *inputs),
    f"The same with {CHAIN} calls": compiled_chain,
    "Gradients on": with_gradients_on,
    "With the backward pass": with_backward,
}


def microseconds(calls: list[Call]) -> list[float]:
    rounds = [[timeit.timeit(call, number=100) / 1e-4 for call in calls] for _ in range(15)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def main() -> None:
    x, heads = normal(4, 256), [normal(1, 4, 4, 64) for _ in "qkv"]
    contests: dict[str, tuple[Function, Function, list[Tensor]]] = {
        "softmax": (lambda t: lanewise.softmax(t), lambda t: torch.softmax(t, -1), [x]),
        "gemm": (lambda *t: lanewise.gemm(*t), lambda *t: torch.mm(*t), [x, normal(256, 256)]),
        "attention": (
            lambda *t: lanewise.attention(*t),
            lambda *t: functional.scaled_dot_product_attention(*t),
            heads,
        ),
    }
    print("| Lanewise, PyTorch |", " | ".join(MODES), "|")
    for name, (ours, theirs, inputs) in contests.items():
        pairs = (microseconds([how(ours, inputs), how(theirs, inputs)]) for how in MODES.values())
        print(f"| {name} |", " | ".join(f"{a:.1f}, {b:.1f}" for a, b in pairs), "|", flush=True)


if __name__ == "__main__":
    main()
