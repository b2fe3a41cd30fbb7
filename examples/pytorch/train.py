#!/usr/bin/env python3
"""Trains a small transformer twice from the same start: on Lanewise's ops, and on PyTorch's own."""

import argparse
import contextlib
import sys
from dataclasses import dataclass

import lanewise
import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Sizes:
    layers: int = 2
    width: int = 256
    heads: int = 4
    vocabulary: int = 512
    batch: int = 16
    length: int = 256


def initial_weights(sizes: Sizes, device: str) -> list[Tensor]:
    """The embedding, the last norm and the head, and then seven for each layer."""
    n = sizes.width
    layer = [(n,), (3 * n, n), (n, n), (n,), (3 * n, n), (3 * n, n), (n, 3 * n)]
    shapes = [(sizes.vocabulary, n), (n,), (sizes.vocabulary, n), *layer * sizes.layers]
    generator = torch.Generator().manual_seed(0)
    weights = [
        torch.ones(shape)
        if len(shape) == 1
        else torch.randn(shape, generator=generator) / shape[1] ** 0.5
        for shape in shapes
    ]
    return [weight.to(device).requires_grad_() for weight in weights]


def loss_of(weights: list[Tensor], tokens: Tensor, sizes: Sizes, on_lanewise: bool) -> Tensor:
    table, last_scale, head, *layers = (weight.bfloat16() for weight in weights)
    pairs = sizes.width // sizes.heads // 2
    positions = torch.arange(sizes.length, device=tokens.device)
    angles = positions[:, None] * 1e4 ** (-torch.arange(pairs, device=tokens.device) / pairs)
    cos, sin = angles.cos(), angles.sin()

    def norm(x: Tensor, scale: Tensor) -> Tensor:
        return (
            lanewise.rms_norm(x, scale)
            if on_lanewise
            else functional.rms_norm(x, [sizes.width], scale, 1e-5)
        )

    def linear(x: Tensor, weight: Tensor) -> Tensor:
        return lanewise.gemm(x, weight.T) if on_lanewise else x @ weight.T

    def turned(x: Tensor) -> Tensor:
        if on_lanewise:
            return lanewise.rotary(x, cos, sin)
        a, b = x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).bfloat16()

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if on_lanewise:
            return lanewise.attention(q, k, v, causal=True)
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    def mlp(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        if on_lanewise:
            return lanewise.swiglu_mlp(x, gate, up, down)
        return (functional.silu(x @ gate.T) * (x @ up.T)) @ down.T

    x = functional.embedding(tokens[:, :-1].flatten(), table)
    for i in range(0, len(layers), 7):
        first_scale, mix, project, second_scale, *gated = layers[i : i + 7]
        mixed = linear(norm(x, first_scale), mix).view(
            sizes.batch, sizes.length, 3, sizes.heads, -1
        )
        q, k, v = mixed.permute(2, 0, 3, 1, 4)
        x = x + linear(attend(turned(q), turned(k), v).transpose(1, 2).reshape(x.shape), project)
        x = x + mlp(norm(x, second_scale), *gated)
    x, labels = norm(x, last_scale), tokens[:, 1:].flatten()
    if on_lanewise:
        return lanewise.linear_cross_entropy(x, head, labels)
    return functional.cross_entropy((x @ head.T).float(), labels)


def losses(sizes: Sizes, steps: int, device: str, on_lanewise: bool) -> list[float]:
    """Each token is the one two before it plus 1 to 4, so the model needs its attention."""
    weights = initial_weights(sizes, device)
    optimiser = torch.optim.AdamW(weights, lr=1e-3)
    generator = torch.Generator().manual_seed(1)
    curve = []
    for _ in range(steps):
        rises = torch.randint(1, 5, (sizes.batch, sizes.length // 2 + 1, 2), generator=generator)
        rises[:, 0] = torch.randint(sizes.vocabulary, (sizes.batch, 2), generator=generator)
        tokens = rises.cumsum(1).flatten(1)[:, : sizes.length + 1] % sizes.vocabulary
        loss = loss_of(weights, tokens.to(device), sizes, on_lanewise)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        curve.append(loss.item())
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--simulate", action="store_true", help="a tiny model, with no GPU")
    arguments = parser.parse_args()
    if not arguments.simulate and not torch.cuda.is_available():
        sys.exit("there is no GPU; try --simulate")
    sizes = Sizes(1, 16, 1, 16, 1, 16) if arguments.simulate else Sizes()
    device = "cpu" if arguments.simulate else "cuda"
    with lanewise.simulate() if arguments.simulate else contextlib.nullcontext():
        curves = list(
            zip(
                *(losses(sizes, arguments.steps, device, ours) for ours in (True, False)),
                strict=True,
            )
        )
    for step in range(0, arguments.steps, max(arguments.steps // 10, 1)):
        print(f"step {step:4}: Lanewise {curves[step][0]:.4f}, PyTorch {curves[step][1]:.4f}")
    gap = max((abs(ours / theirs - 1) for ours, theirs in curves), default=0)
    print(f"The losses differ by at most {gap:.2%}.")
    sys.exit(not gap < 0.05)


if __name__ == "__main__":
    main()
