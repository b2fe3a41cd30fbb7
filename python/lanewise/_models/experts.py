"""transformers' layers of experts, as grouped products that never wait for the device."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import lanewise
from lanewise._models.layers import FLOATS, Forward
from lanewise._models.probing import GATES, LeftAloneError, gate_samples, matching
from lanewise.nn.functional import _factors


def _experts(
    module: Any, activation: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    x, first, down = _factors("experts", hidden_states, module.gate_up_proj, module.down_proj)
    if module.is_transposed:
        first, down = first.mT, down.mT
    experts, order = top_k_index.flatten().sort(stable=True)
    groups = first.shape[0]
    starts = torch.arange(groups + 1, device=x.device, dtype=experts.dtype)
    offsets = torch.searchsorted(experts, starts, out_int32=True)
    tokens = (order // top_k_index.shape[-1]).int()
    gate, up = first.chunk(2, 1)
    hidden = lanewise.grouped_gemm_swiglu(
        x, gate, up, offsets, gather=tokens, activation=activation
    )
    rows = lanewise.grouped_gemm(hidden, down.mT, offsets)
    rows = rows[order.argsort()].view(*top_k_index.shape, rows.shape[-1])
    # Another rank has the experts past the last, whose rows are not written here.
    rows = torch.where(top_k_index[..., None] < groups, rows, 0)
    return (rows * top_k_weights[..., None]).sum(1).to(hidden_states.dtype)


def experts_forward(module: Any) -> Forward | None:
    if not hasattr(module, "_apply_gate") or not hasattr(module, "is_transposed"):
        return None
    extras = ("has_bias", "has_post_expert_norm")
    if any(getattr(module, name, False) for name in extras) or not hasattr(module, "gate_up_proj"):
        raise LeftAloneError("its experts have biases, a norm or no gate")
    if module.gate_up_proj.dtype not in FLOATS:
        raise LeftAloneError(f"its weights are {module.gate_up_proj.dtype}")
    gate, up = gate_samples()
    activation = matching(
        lambda: module._apply_gate(torch.cat([gate, up], -1)),
        [(name, f(gate) * up) for name, f in GATES.items()],
        "its gate is not SiLU or GELU of the first half",
    )
    return partial(_experts, module, activation)
