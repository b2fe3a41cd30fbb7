"""A custom op's new outputs, for real or symbolic shapes."""

from typing import Any

import torch
from torch import Tensor

from lanewise._registry import Op, Parameter


def _is_one(extent: int | torch.SymInt) -> bool:
    if isinstance(extent, int):
        return extent == 1
    # Slow to import, and loaded already if there are symbols.
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(extent == 1)


def _holds_pairs(dtype: torch.dtype | None) -> bool:
    return str(dtype).endswith("_x2")


def _extent(tensor: Tensor, axis: int, divisor: int) -> int | torch.SymInt:
    extent = tensor.shape[axis]
    if _holds_pairs(tensor.dtype) and axis == tensor.dim() - (1 if tensor.stride(-1) == 1 else 2):
        extent *= 2
    return extent if divisor == 1 else (extent + divisor - 1) // divisor


def _stand_in(value: Any) -> Any:
    """Only which extents are 1 matters, so this adds no guard to a symbolic shape."""
    if isinstance(value, Tensor):
        return str(value.dtype).removeprefix("torch."), [
            1 if _is_one(n) else 2 for n in value.shape
        ]
    return value if type(value) in (str, int, float) else None


def new_output(op: Op, row: Parameter, given: dict[str, Any]) -> Tensor:
    if (model := given.get(f"like_{row.name}")) is not None:
        return torch.empty_like(model)
    like: Tensor = given[op.parameters[0].name] if given[row.like] is None else given[row.like]
    chosen = given.get("out_dtype")
    if not row.is_required and (row.is_only_given or not given[row.name]):
        return like.new_empty(0, dtype=getattr(torch, row.dtype) if row.dtype else chosen)
    if row.has_models_axes:
        return torch.empty_like(like)
    stand_ins = {
        each.own_name: _stand_in(given.get(f"like_{each.name}", given.get(each.name)))
        for each in op.parameters
    }
    own, sources = op.form_of(row.own_name, stand_ins)
    dtype = getattr(torch, own) if own and (row.dtype or chosen is None) else chosen
    shape = [
        n if isinstance(n, int) else sum(_extent(given[name], *rest) for name, *rest in n)
        for n in sources
    ]
    if _holds_pairs(dtype):
        shape[-1] = (shape[-1] + 1) // 2
    if row.keeps_head_order and like.dim() == 4 and like.stride(1) < like.stride(2):
        return like.new_empty([shape[i] for i in (0, 2, 1, 3)], dtype=dtype).transpose(1, 2)
    return like.new_empty(shape, dtype=dtype)
