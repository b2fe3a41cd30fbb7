#!/usr/bin/env python3
"""A layer of experts that never waits for the GPU, so one CUDA graph serves any routing."""

import argparse
import contextlib

import lanewise
import torch
from torch import Tensor, nn


class Experts(nn.Module):
    def __init__(self, width: int, hidden: int, count: int, chosen: int) -> None:
        super().__init__()
        self.chosen = chosen

        def weights(*shape: int) -> nn.Parameter:
            return nn.Parameter((torch.randn(shape) / shape[-1] ** 0.5).bfloat16())

        self.router = weights(count, width)
        self.gate, self.up = weights(count, hidden, width), weights(count, hidden, width)
        self.down = weights(count, width, hidden)

    def route(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each token's experts, and its shares of them."""
        scores, experts = lanewise.gemm(x, self.router.T, out_dtype=torch.float32).topk(self.chosen)
        return experts, lanewise.softmax(scores)

    def forward(self, x: Tensor) -> Tensor:
        experts, shares = self.route(x)
        # A row for each token's each choice, in the experts' order.
        sorted_experts, order = experts.flatten().sort(stable=True)
        bounds = torch.arange(len(self.router) + 1, device=x.device)
        offsets = torch.searchsorted(sorted_experts, bounds, out_int32=True)
        tokens = (order // self.chosen).int()
        hidden = lanewise.grouped_gemm_swiglu(x, self.gate, self.up, offsets, gather=tokens)
        rows = lanewise.grouped_gemm(hidden, self.down.mT, offsets)
        own = rows[order.argsort()].view(len(x), self.chosen, -1)
        return (own * shares[..., None]).sum(1).to(x.dtype)

    def densely(self, x: Tensor) -> Tensor:
        """The same in float32, with every expert on every token."""
        experts, shares = self.route(x)
        gate, up = (x.float() @ each.float().mT for each in (self.gate, self.up))
        rows = (nn.functional.silu(gate) * up) @ self.down.float().mT
        return (
            rows[experts, torch.arange(len(x), device=x.device)[:, None]] * shares[..., None]
        ).sum(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulate", action="store_true", help="a small layer, with no GPU")
    simulates = parser.parse_args().simulate
    torch.manual_seed(0)
    tokens, width, hidden, count = (24, 64, 32, 4) if simulates else (2048, 2048, 768, 32)
    device = "cpu" if simulates else "cuda"
    layer = Experts(width, hidden, count, chosen=2).to(device)
    x = torch.randn(tokens, width, device=device).bfloat16()
    with torch.no_grad(), lanewise.simulate("sm_90a") if simulates else contextlib.nullcontext():
        out = layer(x)
        if not simulates:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                out = layer(x)
            # Other tokens, which choose other experts.
            x.normal_()
            graph.replay()
        expected = layer.densely(x)
    error = float((out - expected).norm() / expected.norm())
    print(f"relative error {error:.4f}")
    raise SystemExit(not error < 0.01)


if __name__ == "__main__":
    main()
