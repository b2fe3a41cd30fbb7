"""The way of a call that PyTorch has to see: through autocast, autograd or the dispatcher."""

from typing import Any

import torch
from torch import Tensor

from lanewise import _core, _custom_ops, _flops
from lanewise._autograd import outputs_to_keep
from lanewise._direct import direct_call
from lanewise._errors import Error
from lanewise._registry import OPS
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
DIRECT_CALLS = {name: direct_call(op) for name, op in OPS.items()}


# torch.compile would otherwise check all that it read of the registry, on every call.
@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _tensors_of(name: str) -> tuple[tuple[str, ...], ...]:
    """The inputs, and the outputs."""
    return tuple(
        tuple(row.name for row in OPS[name].parameters if row.kind == kind)
        for kind in ("input", "output")
    )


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


def dispatched(name: str, given: dict[str, Any]) -> Any:
    """`given` has each of the op's parameters, in their order."""
    if torch._C._is_any_autocast_enabled() and not given.get("allow_tf32"):
        factors = _FACTORS.get(name, ())
        if any(getattr(given[each], "dtype", None) == torch.float32 for each in factors):
            given |= {each: autocast(given[each]) for each in factors}
    if not torch.compiler.is_compiling():
        made = DIRECT_CALLS[name]([*given.values()])
        if made is not None:
            return made
    inputs, outputs = _tensors_of(name)
    names = [each for each in inputs if given[each] is not None]
    tensors = [given[each] for each in names]
    takes_outputs = any(given[each] is not None for each in outputs)
    if any(map(is_sharded, tensors)):
        return on_shards(name, given, dispatched)
    # There PyTorch would refuse it too, but not say why.
    if torch._C._are_functorch_transforms_active() and any(
        isinstance(t, Tensor) and t.requires_grad for t in given.values()
    ):
        raise Error(_custom_ops.NO_GRADIENT)
    made = _custom_ops.call(name, given, outputs_to_keep(name, given, names), takes_outputs)
    results = []
    for (each, is_required), tensor in zip(
        _custom_ops.made_outputs(name, takes_outputs), made, strict=True
    ):
        delivered = tensor if given[each] is None else given[each].copy_(tensor)
        if is_required:
            results.append(delivered)
    return results[0] if len(results) == 1 else tuple(results)
