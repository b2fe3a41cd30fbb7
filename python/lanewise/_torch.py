"""The way of a call that PyTorch has to see: through autocast, autograd or the dispatcher."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lanewise import _core, _custom_ops, _flops
from lanewise._autograd import Gradients, outputs_to_keep
from lanewise._errors import Error
from lanewise._registry import MAKING_OPS, OPS
from lanewise._schema import outputs_of
from lanewise._sharding import is_sharded, on_shards

_core.use_torch(torch)
_custom_ops.define_all()
_flops.register_formulas()

_FACTORS = {
    "gemm": ("a", "b"),
    "gemm_swiglu": ("x", "w_gate", "w_up"),
    "gemm_qkv": ("x", "w_q", "w_k", "w_v"),
    "gemm_4bit": ("x",),
    "grouped_gemm": ("a", "b"),
    "grouped_gemm_swiglu": ("x", "w_gate", "w_up"),
    "swiglu_mlp": ("x", "w_gate", "w_up", "w_down"),
    "linear_cross_entropy": ("x", "weight"),
    "attention": ("q", "k", "v"),
}
_INPUTS = {name: [r.name for r in op.parameters if r.kind == "input"] for name, op in OPS.items()}
_OUTPUTS = {name: [row.name for row in outputs_of(op)] for name, op in OPS.items()}
_RESULTS = {name: sum(row.is_required for row in outputs_of(op)) for name, op in OPS.items()}
_GRADIENTS = {name: Gradients(op) for name, op in OPS.items()}


def autocast(tensor: Any) -> Any:
    """As PyTorch's products take it."""
    if not isinstance(tensor, Tensor) or tensor.dtype not in (
        torch.float32,
        torch.float16,
        torch.bfloat16,
    ):
        return tensor
    device = tensor.device.type
    is_on = device != "meta" and torch.is_autocast_enabled(device)
    return tensor.to(torch.get_autocast_dtype(device)) if is_on else tensor


class _Direct(torch.autograd.Function):
    """Autograd without the dispatcher, which would cost several times as much as the launch."""

    @staticmethod
    def forward(ctx: Any, name: str, given: dict[str, Any], names: list[str], *_: Tensor) -> Any:
        results = OPS[name].make(True, None, *given.values())
        ctx.call = name, names
        _GRADIENTS[name].save(ctx, given, names, results)
        return results

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> Any:
        name, names = ctx.call
        return None, None, None, *_GRADIENTS[name].backward(ctx, names, ctx.needs_input_grad[3:], seeds)


# Past the Python method, which only serves torch.func.
_apply_directly: Callable[..., Any] = super(torch.autograd.Function, _Direct).apply  # type: ignore[misc]


def dispatched(name: str, given: dict[str, Any]) -> Any:
    """`given` has each of the op's parameters, in their order."""
    if torch._C._is_any_autocast_enabled() and not given.get("allow_tf32"):
        factors = _FACTORS.get(name, ())
        if any(getattr(given[each], "dtype", None) == torch.float32 for each in factors):
            given |= {each: autocast(given[each]) for each in factors}
    names = [each for each in _INPUTS[name] if given[each] is not None]
    tensors = [given[each] for each in names]
    takes_outputs = False
    for each in _OUTPUTS[name]:
        takes_outputs = takes_outputs or given[each] is not None
    if not takes_outputs and not torch.compiler.is_compiling() and _core.is_unwatched(*tensors):
        for each in outputs_to_keep(name, given, names):
            given[each] = True
        made = _apply_directly(name, given, names, *tensors)
        return made[0] if _RESULTS[name] == 1 else made[: _RESULTS[name]]
    if any(map(is_sharded, tensors)):
        return on_shards(name, given, dispatched)
    # There PyTorch would refuse it too, but not say why.
    if torch._C._are_functorch_transforms_active() and any(
        isinstance(t, Tensor) and t.requires_grad for t in given.values()
    ):
        raise Error(_custom_ops.NO_GRADIENT)
    op = (OPS if takes_outputs else MAKING_OPS)[name]
    made = _custom_ops.call(op, given, outputs_to_keep(name, given, names), takes_outputs)
    results = []
    for row, tensor in zip(outputs_of(op), made, strict=True):
        delivered = tensor if given[row.name] is None else given[row.name].copy_(tensor)
        if row.is_required:
            results.append(delivered)
    return results[0] if len(results) == 1 else tuple(results)
