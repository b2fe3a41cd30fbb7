"""The calls as PyTorch custom ops, for torch.compile, tracers and tensor subclasses."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from lanewise._autograd import Gradients
from lanewise._errors import Error
from lanewise._outputs import new_output
from lanewise._registry import MAKING_OPS, OPS, Op
from lanewise._schema import arguments_of, outputs_of, schema_of

NO_GRADIENT = "Lanewise cannot give a gradient in forward mode, or under torch.func"


def _keeps_outputs(op: Op, given: dict[str, Any]) -> bool:
    option = given.get(op.writes_part_with)
    return option is not None and option is not False


def _varies(number: Any) -> bool:
    """Whether torch.compile has seen it change. A custom op's `float` would fix it again."""
    if number is None or not torch.compiler.is_compiling():
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return not has_static_value(number)


def call(op: Op, given: dict[str, Any], kept: list[str], takes_outputs: bool) -> Sequence[Tensor]:
    """Gives each of its outputs. Of the optional ones, it makes those that are given or `kept`."""
    last = []
    if not takes_outputs and _varies(given.get("scale")):
        last = [torch.ones((), dtype=torch.float64, device="cpu") * given["scale"]]
        given = given | {"scale": 1.0}
    arguments = [
        (given[row.name] is not None or row.name in kept)
        if row.kind == "output"
        else given[row.name]
        for row in arguments_of(op)
    ]
    if takes_outputs or last:
        outs = [given[row.name] for row in outputs_of(op)]
        # What is kept of an output has a gradient, which must not become a silent zero.
        like = [out if out is None or _keeps_outputs(op, given) else out.detach() for out in outs]
        made = getattr(torch.ops.lanewise, f"_{op.name}_like")(*like, *arguments, *last)
    else:
        made = getattr(torch.ops.lanewise, op.name)(*arguments)
    return [made] if isinstance(made, Tensor) else made  # type: ignore[no-any-return]


def _returned(results: list[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _define(op: Op, takes_outputs: bool) -> None:
    """With `takes_outputs`, the caller's own come first, and the results start as their copies."""
    outputs = outputs_of(op)
    rows = arguments_of(op)
    models = [f"like_{row.name}" for row in outputs if takes_outputs]
    last = ["on_host"] if takes_outputs and any(row.name == "scale" for row in rows) else []
    names = [*models, *(row.name for row in rows), *last]

    def by_name(arguments: Sequence[Any]) -> dict[str, Any]:
        # An op cannot see tangents, and PyTorch would make its own zero.
        if forward_ad._current_level >= 0:
            raise Error(NO_GRADIENT)
        return {row.name: row.default for row in rows} | dict(zip(names, arguments, strict=False))

    def fake(*arguments: Any) -> Any:
        given = by_name(arguments)
        return _returned([new_output(op, row, given) for row in outputs])

    def implementation(*arguments: Any) -> Any:
        given = by_name(arguments)
        if given.get("on_host") is not None:
            given["scale"] = given["on_host"].item()
        results = [new_output(op, row, given) for row in outputs]
        for row, result in zip(outputs, results, strict=True):
            given[row.name] = result if row.is_required or given[row.name] else None
            model = given.get(f"like_{row.name}")
            if model is not None and _keeps_outputs(op, given):
                result.copy_(model)
            elif given.get(op.writes_part_with) is True:
                result.zero_()
        op.call(True, None, *(given.get(row.name) for row in OPS[op.name].parameters))
        return _returned(results)

    gradients = Gradients(op)

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        given = dict(zip(names, inputs, strict=False))
        tensors = [name for name, t in given.items() if isinstance(t, Tensor)]
        made = [output] if isinstance(output, Tensor) else output
        results = [
            each if row.is_required or given.get(row.name) else None
            for row, each in zip(outputs, made, strict=True)
        ]
        gradients.save(ctx, given, tensors, results)

    custom = torch.library.custom_op(
        f"lanewise::_{op.name}_like" if takes_outputs else f"lanewise::{op.name}",
        implementation,
        mutates_args=(),
        schema=schema_of(
            op, [f"Tensor? {name}" for name in models], [f"Tensor? {name}=None" for name in last]
        ),
    )
    custom.register_fake(fake)
    custom.register_autograd(
        lambda ctx, *seeds: gradients.backward(ctx, names, ctx.needs_input_grad, seeds),
        setup_context=save,
    )


def _shortcut(op: Op, dispatch: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled code calls a custom op with plain tensors, which need no dispatcher."""
    rows = arguments_of(op)
    names = [row.name for row in rows]
    defaults = (*(row.default for row in rows), None)
    in_order = itemgetter(
        *(names.index(row.name) if row in rows else -1 for row in OPS[op.name].parameters)
    )
    is_made = [not row.is_only_given for row in outputs_of(OPS[op.name])]
    outputs = outputs_of(op)
    types = [getattr(torch, row.dtype) if row.dtype else None for row in outputs]
    adds = names.index(op.writes_part_with) if op.writes_part_with in names else -1

    def called(*arguments: Any, **keywords: Any) -> Any:
        values = arguments + defaults[len(arguments) :]
        if keywords:
            values = (*map(keywords.get, names, values), None)
        is_usual = keywords.keys() <= set(names[len(arguments) :]) if keywords else True
        made = None
        if is_usual and arguments and isinstance(values[0], Tensor) and values[adds] is not True:
            made = op.make(False, None, *in_order(values))
        if made is None:
            return dispatch(*arguments, **keywords)
        if len(outputs) == 1:
            return made[0]
        kept = [each for each, counts in zip(made, is_made, strict=True) if counts]
        return tuple(
            values[0].new_empty(0, dtype=dtype) if each is None else each
            for each, dtype in zip(kept, types, strict=True)
        )

    return called


def define_all() -> None:
    for op in OPS.values():
        _define(MAKING_OPS[op.name], takes_outputs=False)
        _define(op, takes_outputs=True)
        overload = getattr(torch.ops.lanewise, op.name).default
        overload._op = _shortcut(MAKING_OPS[op.name], overload._op)
