#!/usr/bin/env python3
"""The kernel of own_kernel.cpp as a PyTorch op, which torch.compile can hold in its graph."""

import contextlib

import _own_kernel
import lanewise
import torch
from torch import Tensor


@torch.library.custom_op("example::rms_norm", mutates_args=())
def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    out = x.new_empty(x.shape)
    stream = torch.cuda.current_stream(x.device).cuda_stream if x.is_cuda else 0
    _own_kernel.rms_norm(x.detach(), weight.detach(), out, stream, lanewise.simulated_target())
    return out


rms_norm.register_fake(lambda x, weight: x.new_empty(x.shape))

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, weight = torch.randn(6, 1000, device=device), torch.randn(1000, device=device)
    with lanewise.simulate() if device == "cpu" else contextlib.nullcontext():
        y = torch.compile(lambda x: rms_norm(x, weight), fullgraph=True)(x)
    torch.testing.assert_close(y, torch.nn.functional.rms_norm(x, [1000], weight, 1e-6))
    print(f"right on {device}")
