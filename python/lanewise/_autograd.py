"""Gradients for the custom ops.

The op X_backward takes X's arguments and outputs under their own names, and takes or gives the
gradient of each under that name after "d_".
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lanewise._errors import Error
from lanewise._registry import MAKING_OPS, OPS, Op
from lanewise._schema import arguments_of, outputs_of

_SHARES_GRADIENT = {"residual": "x"}
_ROWS = {
    name: ([(r.name, r.kind == "output", r.default) for r in arguments_of(op)], outputs_of(op))
    for name, op in MAKING_OPS.items()
}


# An op, so that a compiled graph fails only if its backward pass is run.
@torch.library.custom_op("lanewise::no_gradient", mutates_args=())
def _no_gradient(
    gradient: Tensor, shape: Sequence[int], dtype: torch.dtype, what: str = "this"
) -> Tensor:
    raise Error(f"Lanewise cannot give a gradient for {what}")


_no_gradient.register_fake(
    lambda gradient, shape, dtype, what="": gradient.new_empty(shape, dtype=dtype)
)


def _call(op: Op, given: dict[str, Any]) -> dict[str, Tensor]:
    """By their names in C++, the outputs that are required or whose flag is set."""
    rows, outputs = _ROWS[op.name]
    arguments = [
        given.get(name) is True if is_output else given.get(name, default)
        for name, is_output, default in rows
    ]
    if (scale := given.get("on_host")) is not None:
        like = getattr(torch.ops.lanewise, f"_{op.name}_like")
        made = like(*[None] * len(outputs), *arguments, scale)
    else:
        made = getattr(torch.ops.lanewise, op.name).default(*arguments)
    return {
        row.own_name: tensor
        for row, tensor in zip(outputs, [made] if isinstance(made, Tensor) else made, strict=True)
        if row.is_required or given.get(row.name) is True
    }


def gives_own_gradients(op: str) -> bool:
    """One call gives this loss and its gradients."""
    return op == "linear_cross_entropy"


def _backward_of(op: Op) -> Op | None:
    return op if gives_own_gradients(op.name) else OPS.get(f"{op.name}_backward")


def _needed_outputs(op: Op) -> list[str]:
    """Those of the optional ones that its backward op requires."""
    backward = _backward_of(op)
    required = [row.name for row in backward.parameters if row.is_required] if backward else []
    return [row.name for row in outputs_of(op) if not row.is_required and row.name in required]


_NEEDED_OUTPUTS = {name: _needed_outputs(op) for name, op in OPS.items()}


def outputs_to_keep(op: str, given: dict[str, Any], tensors: list[str]) -> list[str]:
    """The optional ones that a backward pass would otherwise have to compute again."""
    if not _NEEDED_OUTPUTS[op] and not gives_own_gradients(op):
        return []
    needs = [name for name in tensors if getattr(given[name], "requires_grad", False)]
    if not needs or not torch.is_grad_enabled():
        return []
    if gives_own_gradients(op) and _can_scale_later(given):
        return [f"d_{name}" for name in needs]
    return _NEEDED_OUTPUTS[op]


def terms_to_keep(x: Tensor, residual: Tensor | None, total: Tensor | None) -> dict[str, Any]:
    """A norm's x and residual. Both get one gradient, which has x's type."""
    dtype = x.dtype if residual is None else torch.promote_types(x.dtype, residual.dtype)
    # The next layer keeps the sum anyway.
    if total is not None and total.dtype in (dtype, torch.float32):
        return {"x": total, "residual": None}
    return (
        {"x": residual, "residual": x} if residual is not None and residual.dtype == dtype else {}
    )


def _can_scale_later(given: dict[str, Any]) -> bool:
    """A loss's gradients. For float16's range it would be too late."""
    return bool(given["x"].dtype == torch.bfloat16 and given["reduction"] != "none")


def _scaled(saved: Tensor, factor: Tensor) -> Tensor:
    """In place if nothing will read it again, which is free for the usual factor of 1."""
    own = saved.detach()
    if not torch.is_grad_enabled() and not torch._C._autograd._get_current_graph_task_keep_graph():
        # This gives None where a tracer or a subclass has to see the call.
        done: Tensor | None = OPS["rescale"].call(False, None, own, factor, own)
        if done is not None:
            return done
    return saved * factor


class Gradients:
    def __init__(self, op: Op) -> None:
        self._op = op
        self._backward = _backward_of(op)
        self._taken = (
            {row.own_name for row in self._backward.parameters} if self._backward else set()
        )
        self._taken.add("on_host")
        self._seeds = [f"d_{row.name}" for row in outputs_of(op)]
        self.kept_outputs = [
            (i, row.name)
            for i, row in enumerate(outputs_of(op))
            if row.name in self._taken and (self._backward is not op or not row.is_required)
        ]
        self.needed_outputs = _NEEDED_OUTPUTS[op.name]

    def takes(self, name: str) -> bool:
        return name in self._taken

    def save(
        self, ctx: Any, given: dict[str, Any], names: list[str], results: Sequence[Any]
    ) -> None:
        """It takes over `given`, whose tensors have these `names`. An output not made is None."""
        ctx.set_materialize_grads(False)
        kinds, saved = {}, {}
        for name in names:
            tensor = given.pop(name)
            kinds[name] = tensor.shape, tensor.dtype
            if name in self._taken:
                saved[name] = tensor
        for i, name in self.kept_outputs:
            given[name] = None
            saved[name] = results[i]
        if "residual" in saved:
            saved |= terms_to_keep(saved["x"], saved["residual"], results[1])
        ctx.kinds, ctx.options, ctx.saved_names = kinds, given, tuple(saved)
        if len(results) > 1:
            ctx.kind_of_out = results[0].shape, results[0].dtype
        ctx.save_for_backward(*saved.values())

    def backward(
        self, ctx: Any, names: list[str], are_needed: Sequence[bool], gradients: Sequence[Any]
    ) -> tuple[Tensor | None, ...]:
        seeds = {
            name: gradient
            for name, gradient in zip(self._seeds, gradients, strict=False)
            if gradient is not None
        }
        # Trailing arguments that have their defaults get no gradient, not even None.
        needs = list(zip(names, are_needed, strict=False))
        if not seeds:
            return (None,) * len(needs)
        lack = self._what_has_no_gradient(ctx, seeds)
        found = {} if lack else self._run(ctx, seeds, [name for name, needed in needs if needed])

        def gradient_of(name: str) -> Tensor:
            gradient = found.get(f"d_{_SHARES_GRADIENT.get(name, name)}")
            if gradient is not None:
                return gradient
            what = lack or f"'{name.removeprefix('like_')}' of {self._op.name}"
            return _no_gradient(next(iter(seeds.values())), *ctx.kinds[name], what)  # type: ignore[no-any-return]

        return tuple(gradient_of(name) if needed else None for name, needed in needs)

    def _what_has_no_gradient(self, ctx: Any, seeds: dict[str, Tensor]) -> str:
        others = sorted(seeds.keys() - self._taken)
        if self._backward is None and not self._op.name.endswith("_backward"):
            return self._op.name
        if self._backward is None or any(name.startswith("d_d_") for name in others):
            return f"{self._op.name}, since that is a second derivative"
        if others:
            return f"the output '{others[0].removeprefix('d_')}' of {self._op.name}"
        if "page_table" in ctx.kinds:
            return "attention on a paged cache"
        if scales := [name for name in ctx.kinds if "scale" in name and name not in self._taken]:
            return f"{self._op.name} with '{scales[0].removeprefix('like_')}'"
        if "d_out" in ctx.kinds:
            return f"{self._op.name} with a 'd_out'"
        return ""

    def _run(self, ctx: Any, seeds: dict[str, Tensor], needed: list[str]) -> dict[str, Tensor]:
        assert self._backward is not None
        given = ctx.options | dict(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
        wanted = [f"d_{name}" for name in needed]
        if "d_out" not in seeds:
            shape, dtype = ctx.kind_of_out
            seeds = seeds | {"d_out": next(iter(seeds.values())).new_zeros(shape, dtype=dtype)}
        has_all = all(given.get(name) is not None for name in wanted)
        if self._backward is self._op and has_all and _can_scale_later(given):
            return {name: _scaled(given[name], seeds["d_out"]) for name in wanted}
        if any(given.get(name) is None for name in self.needed_outputs):
            given |= _call(self._op, given | dict.fromkeys(self.needed_outputs, True))
        given["deterministic"] = torch.are_deterministic_algorithms_enabled() or given.get(
            "batch_invariant", False
        )
        return _call(self._backward, given | seeds | dict.fromkeys(wanted, True))
