"""Calls on DTensors. Each rank runs the op on its own shards, and autograd follows that."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lanewise._errors import ArgumentError
from lanewise._registry import OPS
from lanewise._schema import outputs_of


class _Axes(NamedTuple):
    of: dict[str, str]
    """Each tensor's letters, from its last axis back. Only capitals can be sharded."""
    added: tuple[str, ...] = ()
    """Inputs that the result is linear in, so that they are partial sums where it is."""


_NORM = _Axes({"x": "ABCn", "residual": "ABCn", "weight": "n", "bias": "n", "out": "ABCn"})
_SCORES = {"q": "BHqd", "k": "BHkd", "v": "BHke", "out": "BHqe", "bias": "BHqk", "mask": "BHqk"}
_AXES = {
    "gemm": _Axes({"a": "BMK", "b": "BKN", "c": "BMN", "bias": "BMN", "out": "BMN"}, ("c", "bias")),
    "gemm_swiglu": _Axes({"x": "BMk", "w_gate": "BNk", "w_up": "BNk", "out": "BMN"}),
    "swiglu_mlp": _Axes({"x": "Mk", "w_gate": "Nk", "w_up": "Nk", "w_down": "eN", "out": "Me"}),
    "softmax": _Axes({"x": "ABCn", "out": "ABCn"}),
    "rms_norm": _NORM,
    "layer_norm": _NORM,
    "rotary": _Axes({"x": "ABCd", "cos": "ABCp", "sin": "ABCp", "out": "ABCd"}),
    "attention": _Axes(_SCORES | {"sinks": "H", "kv_lengths": "B"}),
}


def is_sharded(tensor: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def _axis_of(letter: str, letters: str, shape: torch.Size, extents: dict[str, int]) -> int | None:
    """None if it lacks that axis, or repeats along it."""
    axis = letters.find(letter) + len(shape) - len(letters)
    is_own = letter in letters and axis >= 0 and (shape[axis] != 1 or extents[letter] == 1)
    return axis if is_own else None


def _letter_to_shard(
    tensors: dict[str, Any], axes: _Axes, extents: dict[str, int], mesh_axis: int
) -> str:
    """That of the largest tensor that need not move, or "" if all must be whole."""
    best, largest = "", -1
    for name, tensor in tensors.items():
        placement = tensor.placements[mesh_axis]
        back = tensor.dim() - placement.dim if type(placement).__name__ == "Shard" else 0
        letters = axes.of[name]
        letter = letters[-back] if 0 < back <= len(letters) else ""
        ranks = tensor.device_mesh.size(mesh_axis)
        # Grouped heads stay with their keys only if both divide.
        divides = letter != "H" or all(tensors[each].shape[1] % ranks == 0 for each in "qk")
        if letter.isupper() and divides and extents[letter] > 1 and tensor.numel() > largest:
            best, largest = letter, tensor.numel()
    return best


def on_shards(name: str, given: dict[str, Any], call: Callable[..., Any]) -> Any:
    """What the op's axes do not allow is gathered first."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    if any(given[row.name] is not None for row in outputs_of(OPS[name])):
        raise ArgumentError(f"{name}: with DTensors, it makes its own outputs")
    mesh = next(t.device_mesh for t in given.values() if isinstance(t, DTensor))
    whole = [Replicate()] * mesh.ndim
    tensors = {
        each: t if isinstance(t, DTensor) else DTensor.from_local(t, mesh, whole, run_check=False)
        for each, t in given.items()
        if isinstance(t, Tensor)
    }
    axes = _AXES.get(name, _Axes({}))
    extents: dict[str, int] = {}
    letters = [""] * mesh.ndim
    if all(each in axes.of and t.dim() <= len(axes.of[each]) for each, t in tensors.items()):
        for each, tensor in tensors.items():
            for letter, extent in zip(axes.of[each][::-1], tensor.shape[::-1], strict=False):
                extents[letter] = extent if extents.get(letter, 1) == 1 else extents[letter]
        letters = [_letter_to_shard(tensors, axes, extents, i) for i in range(mesh.ndim)]

    def placements(each: str, shape: torch.Size, of_gradient: bool = False) -> list[Any]:
        found: list[Any] = []
        for letter in letters:
            axis = _axis_of(letter, axes.of[each], shape, extents) if letter else None
            is_sum = letter not in axes.of.get("out", "") and each in ("out", *axes.added)
            is_partial = bool(letter) and is_sum != of_gradient
            found.append(
                Shard(axis) if axis is not None else Partial() if is_partial else Replicate()
            )
        return found

    def local(each: str, tensor: Any) -> Any:
        wanted = placements(each, tensor.shape)
        # One rank's share of a sum, with no collective that autograd would have to undo.
        shares = [i for i, placement in enumerate(wanted) if placement.is_partial()]
        wanted = [Replicate() if i in shares else p for i, p in enumerate(wanted)]
        gradients = placements(each, tensor.shape, of_gradient=True)
        gradients = [Partial() if i in shares else p for i, p in enumerate(gradients)]
        own = tensor.redistribute(mesh, wanted).to_local(grad_placements=gradients)
        return own * all(mesh.get_local_rank(i) == 0 for i in shares) if shares else own

    result = call(name, given | {each: local(each, t) for each, t in tensors.items()})
    if not any(letters):
        made = result if isinstance(result, tuple) else (result,)
        made = tuple(DTensor.from_local(t, mesh, whole, run_check=False) for t in made)
        return made if isinstance(result, tuple) else made[0]
    shape = torch.Size([extents[letter] for letter in axes.of["out"][-result.dim() :]])
    return DTensor.from_local(
        result.contiguous(),
        mesh,
        placements("out", shape),
        run_check=False,
        shape=shape,
        stride=torch.empty(shape, device="meta").stride(),
    )
