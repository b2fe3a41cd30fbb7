"""Eager autograd without the dispatcher, which would cost several times as much as the launch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lanewise import _core
from lanewise._autograd import Gradients, gives_own_gradients, outputs_to_keep, terms_to_keep
from lanewise._registry import Op
from lanewise._schema import outputs_of


class _Plan:
    """For the calls of one op that pass tensors in the same places."""

    def __init__(self, op: Op, places: tuple[int, ...]) -> None:
        self.op, self.places, self.gradients = op, places, Gradients(op)
        self.every_name = [row.name for row in op.parameters]
        self.names = [self.every_name[i] for i in places]
        # Gradients that it keeps must be autograd's outputs, or a second derivative would miss them.
        self.results = sum(
            row.is_required or gives_own_gradients(op.name) for row in outputs_of(op)
        )
        self.saved = [i for i in places if self.gradients.takes(self.every_name[i])]
        self.kept = [i for i, _ in self.gradients.kept_outputs]
        self.saved_names = [self.every_name[i] for i in self.saved]
        self.saved_names += [name for _, name in self.gradients.kept_outputs]
        self.adds_residual = "residual" in self.saved_names


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: _Plan, values: list[Any], *_: Tensor) -> Any:
        made = plan.op.make(True, None, *values)
        saved = [values[i] for i in plan.saved]
        for i in plan.kept:
            saved.append(made[i])
        if plan.adds_residual:
            named = dict(zip(plan.saved_names, saved, strict=True))
            saved = [*(named | terms_to_keep(named["x"], named["residual"], None)).values()]
        ctx.save_for_backward(*saved)
        # Only what is saved may keep a tensor alive.
        for i in plan.places:
            values[i] = None
        ctx.call = plan, values
        if plan.results == 1:
            return made[0]
        ctx.set_materialize_grads(False)
        ctx.kind_of_out = made[0].shape, made[0].dtype
        return made[: plan.results]

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> Any:
        plan, values = ctx.call
        ctx.options = dict(zip(plan.every_name, values, strict=True))
        ctx.saved_names = plan.saved_names
        # A gradient that is missing raises at once, so it needs no shape.
        ctx.kinds = dict.fromkeys(plan.names, ((), torch.float32))
        return (
            None,
            None,
            *plan.gradients.backward(ctx, plan.names, ctx.needs_input_grad[2:], seeds),
        )


# Past the Python method, which only serves torch.func.
_apply: Callable[..., Any] = super(torch.autograd.Function, _Direct).apply


def direct_call(op: Op) -> Callable[[list[Any]], Any]:
    """It takes over a list of the op's arguments. It gives None if PyTorch has to see more."""
    names = [row.name for row in op.parameters]
    tensor_places = [i for i, row in enumerate(op.parameters) if row.kind in ("input", "output")]
    plans: dict[tuple[int, ...], _Plan | None] = {}
    fixed = None if gives_own_gradients(op.name) else Gradients(op).needed_outputs

    def call(values: list[Any]) -> Any:
        places = tuple([i for i in tensor_places if values[i] is not None])
        if places not in plans:
            has_outputs = any(op.parameters[i].kind == "output" for i in places)
            plans[places] = None if has_outputs else _Plan(op, places)
        plan, tensors = plans[places], [values[i] for i in places]
        if plan is None or not _core.is_unwatched(*tensors):
            return None
        kept = fixed
        if kept is None:
            kept = outputs_to_keep(op.name, dict(zip(names, values, strict=True)), plan.names)
        for name in kept:
            values[names.index(name)] = True
        made = _apply(plan, values, *tensors)
        return made[0] if fixed is None else made

    return call
