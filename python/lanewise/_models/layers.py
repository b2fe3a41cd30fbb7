"""Linear layers, norms and gated MLPs. Each `*_forward` gives a module's new one, or None."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import lanewise
from lanewise._models.probing import (
    GATES,
    LeftAloneError,
    gate_samples,
    matching,
    numbers,
    stand_in,
)
from lanewise.nn import functional
from lanewise.nn.functional import _factors

Forward = Callable[..., Any]
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_MLP_PARTS = ("gate_proj", "up_proj", "down_proj")


def linear(module: Any, input: Tensor) -> Tensor:
    if getattr(module, "leaves_product_to_loss", False):
        return input
    return functional.linear(input, module.weight, module.bias)


def _conv1d(module: Any, x: Tensor) -> Tensor:
    return functional.linear(x, module.weight.T, module.bias)


def linear_forward(module: Any) -> Forward | None:
    is_conv1d = type(module).__qualname__ == "Conv1D" and hasattr(module, "nf")
    if not is_conv1d and not isinstance(module, nn.Linear):
        return None
    if not is_conv1d and type(module).forward is not nn.Linear.forward:
        raise LeftAloneError("it has a forward of its own")
    if type(module.weight) not in (nn.Parameter, Tensor) and not hasattr(
        module.weight, "placements"
    ):
        raise LeftAloneError(f"its weight is a {type(module.weight).__name__}")
    if module.weight.dtype not in FLOATS:
        raise LeftAloneError(f"its weight is {module.weight.dtype}")
    return partial(_conv1d if is_conv1d else linear, module)


def is_unhooked(module: Any, forward: Forward) -> bool:
    """Adapters, tensor parallelism and hooks can come after `patch`, and need their calls."""
    return (
        getattr(module.forward, "func", None) is forward
        and not module._forward_hooks
        and not module._forward_pre_hooks
        and not module._backward_hooks
    )


def is_only_linear(module: Any) -> bool:
    return is_unhooked(module, linear) and module.bias is None


def _torch_norm(module: Any, input: Tensor) -> Tensor:
    if isinstance(module, nn.RMSNorm):
        return functional.rms_norm(input, module.normalized_shape, module.weight, module.eps)
    shape = module.normalized_shape
    return functional.layer_norm(input, shape, module.weight, module.bias, module.eps)


def _norm(module: Any, centres: bool, offset: int, eps: float, x: Tensor) -> Tensor:
    weight = module.weight.float() + offset if offset else module.weight
    norm = lanewise.layer_norm if centres else lanewise.rms_norm
    return norm(x, weight, getattr(module, "bias", None), eps=eps)


def norm_forward(module: Any) -> Forward | None:
    if type(module).forward in (nn.LayerNorm.forward, nn.RMSNorm.forward):
        return partial(_torch_norm, module)
    if "Norm" not in type(module).__name__ or module._modules:
        return None
    reason = "it is no RMS or layer norm along the last axis"
    weight, bias = getattr(module, "weight", None), getattr(module, "bias", None)
    given = [
        getattr(module, name)
        for name in ("variance_epsilon", "eps", "epsilon")
        if hasattr(module, name)
    ]
    takes_one = type(module).forward.__code__.co_argcount == 2
    if not isinstance(weight, Tensor) or weight.dim() != 1 or not given or not takes_one:
        raise LeftAloneError(reason)
    eps, width = float(given[0]), weight.shape[0]
    # The second row is small enough for eps to matter.
    x = (numbers(1, 2, width) + 1) * torch.tensor(
        [[1], [eps**0.5]], device="cpu", dtype=torch.float32
    )
    scale, shift = numbers(width), None if bias is None else numbers(1, width)[0]

    def expected(centres: bool, offset: int) -> Tensor:
        rows = x - x.mean(-1, keepdim=True) if centres else x
        rows = rows * torch.rsqrt(rows.square().mean(-1, keepdim=True) + eps) * (scale + offset)
        return rows if shift is None else rows + shift

    kind = matching(
        lambda: type(module).forward(stand_in(module, weight=scale, bias=shift), x),
        [
            ((centres, offset), expected(centres, offset))
            for centres in (False, True)
            for offset in (0, 1)
        ],
        reason,
    )
    return partial(_norm, module, *kind, eps)


def is_plain_mlp(module: Any) -> bool:
    return all(is_only_linear(getattr(module, name)) for name in _MLP_PARTS)


def mlp(module: Any, activation: Any, x: Tensor) -> Tensor:
    if not is_plain_mlp(module):
        return type(module).forward(module, x)  # type: ignore[no-any-return]
    parts = [getattr(module, name) for name in _MLP_PARTS]
    rows, *weights = _factors(
        "mlp", x.flatten(0, -2) if x.dim() > 1 else x[None], *(p.weight for p in parts)
    )
    out = lanewise.swiglu_mlp(rows, weights[0], weights[1], weights[2], activation=activation)
    return out.view(*x.shape[:-1], out.shape[-1])


def mlp_forward(module: Any) -> Forward | None:
    if not all(name in module._modules for name in _MLP_PARTS):
        return None
    if not is_plain_mlp(module):
        raise LeftAloneError("its projections have biases, hooks or code of their own")
    drops = any(isinstance(each, nn.Dropout) and each.p > 0 for each in module.modules())
    if drops or type(module).forward.__code__.co_argcount != 2:
        raise LeftAloneError("it has dropout, or takes more than one argument")
    gate, up = gate_samples()
    x = numbers(1, 3, 32)
    own = stand_in(
        module,
        gate_proj=lambda given: gate * given / x,
        up_proj=lambda given: up * given / x,
        down_proj=lambda given: given.flip(-1) + 1,
        training=True,
    )
    activation = matching(
        lambda: type(module).forward(own, x),
        [(name, (f(gate) * up).flip(-1)[None] + 1) for name, f in GATES.items()],
        "it is not down(gate * up) with SiLU or GELU",
    )
    return partial(mlp, module, activation)
