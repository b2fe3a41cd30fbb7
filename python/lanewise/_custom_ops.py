"""The calls as PyTorch custom ops, for torch.compile, tracers and tensor subclasses."""

from collections.abc import Callable, Sequence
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


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def made_outputs(name: str, takes_outputs: bool) -> tuple[tuple[str, bool], ...]:
    """Each one's name, and whether it is required."""
    op = (OPS if takes_outputs else MAKING_OPS)[name]
    return tuple((row.name, row.is_required) for row in outputs_of(op))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _arguments(name: str, takes_outputs: bool) -> tuple[tuple[str, bool], ...]:
    """Each one's name, and whether it is an output's flag."""
    op = (OPS if takes_outputs else MAKING_OPS)[name]
    return tuple((row.name, row.kind == "output") for row in arguments_of(op))


def call(
    name: str, given: dict[str, Any], kept: list[str], takes_outputs: bool
) -> Sequence[Tensor]:
    """Gives each of its outputs. Of the optional ones, it makes those that are given or `kept`."""
    last = []
    if not takes_outputs and _varies(given.get("scale")):
        last = [torch.ones((), dtype=torch.float64, device="cpu") * given["scale"]]
        given = given | {"scale": 1.0}
    arguments = [
        (given[each] is not None or each in kept) if is_flag else given[each]
        for each, is_flag in _arguments(name, takes_outputs)
    ]
    if takes_outputs or last:
        outs = [given[each] for each, _ in made_outputs(name, takes_outputs)]
        # What is kept of an output has a gradient, which must not become a silent zero.
        like = [t if t is None or _keeps_outputs(OPS[name], given) else t.detach() for t in outs]
        made = getattr(torch.ops.lanewise, f"_{name}_like")(*like, *arguments, *last)
    else:
        made = getattr(torch.ops.lanewise, name)(*arguments)
    return [made] if isinstance(made, Tensor) else made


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


# Written out, since compiled code passes every argument by its name.
_SHORTCUT = """
def {name}({signature}):
    made = _make(False, None, {values}) if isinstance({first}, Tensor) and {adds} is not True else None
    return _dispatch({arguments}) if made is None else ({results})
"""


def _shortcut(op: Op, dispatch: Callable[..., Any]) -> Any:
    """Compiled code calls a custom op with plain tensors, which need no dispatcher."""
    rows, whole = arguments_of(op), OPS[op.name]
    names = {row.name: f"with_{row.name}" if row.kind == "output" else row.name for row in rows}
    defaults = {row.name: False if row.kind == "output" else row.default for row in rows}
    results = [
        f"made[{i}]"
        if row.is_required
        else f"made[{i}] if made[{i}] is not None else "
        f"{rows[0].name}.new_empty(0, dtype={row.dtype and f'torch.{row.dtype}'})"
        for i, row in enumerate(outputs_of(whole))
        if not row.is_only_given
    ]
    source = _SHORTCUT.format(
        name=op.name,
        signature=", ".join(
            row.name if row.is_required else f"{names[row.name]}={defaults[row.name]!r}"
            for row in rows
        ),
        values=", ".join(names.get(row.name, "None") for row in whole.parameters),
        first=rows[0].name,
        adds=names.get(op.writes_part_with, rows[0].name),
        arguments=", ".join(names.values()),
        results=", ".join(results),
    )
    scope = {"_make": op.make, "_dispatch": dispatch, "Tensor": Tensor, "torch": torch}
    exec(compile(source, f"<torch.ops.lanewise.{op.name}>", "exec"), scope)
    return scope[op.name]


def define_all() -> None:
    for op in OPS.values():
        _define(MAKING_OPS[op.name], takes_outputs=False)
        _define(op, takes_outputs=True)
        overload = getattr(torch.ops.lanewise, op.name).default
        overload._op = _shortcut(MAKING_OPS[op.name], overload._op)
