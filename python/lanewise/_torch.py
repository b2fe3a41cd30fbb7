"""The calls as PyTorch custom ops, for torch.compile, tensor subclasses and autograd.

The dispatcher costs more than a launch, so a plain eager call goes around it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from lanewise import _core
from lanewise._autograd import Gradients, outputs_to_keep
from lanewise._errors import Error
from lanewise._registry import MAKING_OPS, OPS, Op, Parameter
from lanewise._schema import arguments_of, outputs_of, schema_of

_NO_GRADIENT = "Lanewise cannot give a gradient in forward mode, or under torch.func"

_core.use_torch(torch)


def _keeps_outputs(op: Op, given: dict[str, Any]) -> bool:
    option = given.get(op.writes_part_with)
    return option is not None and option is not False


def dispatched(name: str, given: dict[str, Any]) -> Any:
    # There PyTorch would refuse it too, but not say why.
    if torch._C._are_functorch_transforms_active() and any(
        isinstance(t, Tensor) and t.requires_grad for t in given.values()
    ):
        raise Error(_NO_GRADIENT)
    takes_outputs = any(given[row.name] is not None for row in outputs_of(OPS[name]))
    op = (OPS if takes_outputs else MAKING_OPS)[name]
    kept = outputs_to_keep(op, given)
    arguments = [
        (given[row.name] is not None or row.name in kept)
        if row.kind == "output"
        else given[row.name]
        for row in arguments_of(op)
    ]
    outs = [given[row.name] for row in outputs_of(op)]
    if takes_outputs:
        # What is kept of an output has a gradient, which must not become a silent zero.
        like = [out if out is None or _keeps_outputs(op, given) else out.detach() for out in outs]
        made = getattr(torch.ops.lanewise, f"_{name}_like")(*like, *arguments)
    else:
        made = getattr(torch.ops.lanewise, name)(*arguments)
    results = []
    for row, tensor in zip(
        outputs_of(op), [made] if isinstance(made, Tensor) else made, strict=True
    ):
        delivered = tensor if given[row.name] is None else given[row.name].copy_(tensor)
        if row.is_required:
            results.append(delivered)
    return results[0] if len(results) == 1 else tuple(results)


def _is_one(extent: int | torch.SymInt) -> bool:
    if isinstance(extent, int):
        return extent == 1
    # Slow to import, and loaded already if there are symbols.
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(extent == 1)


def _holds_pairs(dtype: torch.dtype) -> bool:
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


def _new_output(op: Op, row: Parameter, given: dict[str, Any]) -> Tensor:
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
    shape = [n if isinstance(n, int) else _extent(given[n[0]], *n[1:]) for n in sources]
    if _holds_pairs(dtype):
        shape[-1] = (shape[-1] + 1) // 2
    if row.keeps_head_order and like.dim() == 4 and like.stride(1) < like.stride(2):
        return like.new_empty([shape[i] for i in (0, 2, 1, 3)], dtype=dtype).transpose(1, 2)
    return like.new_empty(shape, dtype=dtype)


def _define(op: Op, takes_outputs: bool) -> None:
    """With `takes_outputs`, the caller's own come first, and the results start as their copies."""
    outputs = outputs_of(op)
    models = [f"like_{row.name}" for row in outputs if takes_outputs]

    def by_name(arguments: Sequence[Any]) -> dict[str, Any]:
        # An op cannot see tangents, and PyTorch would make its own zero.
        if forward_ad._current_level >= 0:
            raise Error(_NO_GRADIENT)
        rows = arguments_of(op)
        names = [*models, *(row.name for row in rows)]
        return {row.name: row.default for row in rows} | dict(zip(names, arguments, strict=False))

    def returned(results: list[Tensor]) -> Any:
        return results[0] if len(results) == 1 else tuple(results)

    def fake(*arguments: Any) -> Any:
        given = by_name(arguments)
        return returned([_new_output(op, row, given) for row in outputs])

    def implementation(*arguments: Any) -> Any:
        given = by_name(arguments)
        results = [_new_output(op, row, given) for row in outputs]
        for row, result in zip(outputs, results, strict=True):
            given[row.name] = result if row.is_required or given[row.name] else None
            model = given.get(f"like_{row.name}")
            if model is not None and _keeps_outputs(op, given):
                result.copy_(model)
            elif given.get(op.writes_part_with) is True:
                result.zero_()
        op.call(True, None, *(given.get(row.name) for row in OPS[op.name].parameters))
        return returned(results)

    custom = torch.library.custom_op(
        f"lanewise::_{op.name}_like" if takes_outputs else f"lanewise::{op.name}",
        implementation,
        mutates_args=(),
        schema=schema_of(op, [f"Tensor? {name}" for name in models]),
    )
    custom.register_fake(fake)
    gradients = Gradients(op, models)
    custom.register_autograd(gradients.backward, setup_context=gradients.save)


for _op in OPS.values():
    _define(MAKING_OPS[_op.name], takes_outputs=False)
    _define(_op, takes_outputs=True)
