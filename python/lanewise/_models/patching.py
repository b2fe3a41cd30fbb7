"""`lanewise.patch`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

from lanewise._models import decoding, layers, loss
from lanewise._models.experts import experts_forward
from lanewise._models.probing import LeftAloneError
from lanewise._models.rotary import rotary_forward


@dataclass
class PatchReport:
    replaced: dict[str, list[str]] = field(default_factory=dict)
    """For each kind of work, the names of the modules that now do it on Lanewise."""
    left: dict[str, str] = field(default_factory=dict)
    """Why each other module with parameters, or with such work, keeps PyTorch's code."""

    def __str__(self) -> str:
        counts = ", ".join(f"{len(names)} {kind}" for kind, names in self.replaced.items())
        first = {reason: name for name, reason in reversed(self.left.items())}
        lines = [
            f"left {count}, such as {first[reason] or 'the model'}: {reason}"
            for reason, count in Counter(self.left.values()).items()
        ]
        return "\n".join([f"replaced: {counts or 'nothing'}", *lines])

    def _attempt(
        self, kind: str, name: str, module: nn.Module, replace: Callable[[], object]
    ) -> bool:
        try:
            if done := replace() is not False:
                self.replaced.setdefault(kind, []).append(name)
        except LeftAloneError as reason:
            self.left[name] = f"{type(module).__name__}'s {kind}, since {reason}"
            return False
        return done


def _replace_forward(module: nn.Module, make: Callable[[Any], layers.Forward | None]) -> bool:
    forward = make(module)
    if forward is None:
        return False
    own = getattr(vars(module).get("forward", forward), "func", None)
    if not getattr(own, "__module__", "").startswith(__package__):
        raise LeftAloneError("something else has replaced its forward")
    module.forward = forward
    return True


def _replace_attention(model: Any) -> None:
    if not model._supports_attention_backend and not model._supports_sdpa:
        raise LeftAloneError("it takes no attention interface")
    model.set_attn_implementation("lanewise")
    if model.config._attn_implementation != "lanewise":
        raise LeftAloneError("it takes no attention interface")


def patch(model: nn.Module, *, most_logits: int = 1 << 29) -> PatchReport:
    """Moves a model's attention, linear layers, MLPs, norms, rotary embedding, experts and loss to
    Lanewise, in place. Its parameters and classes stay as they are.

    In training with `labels=`, more than `most_logits` are never made, and the output has none.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"patch: it takes a torch.nn.Module, not a {type(model).__name__}")
    report = PatchReport()
    modules = list(model.named_modules())
    types = {each.dtype for each in model.parameters()}

    def linear_forward(module: Any) -> layers.Forward | None:
        forward = layers.linear_forward(module)
        if (
            forward
            and module.weight.dtype == torch.float32
            and types & {torch.float16, torch.bfloat16}
        ):
            raise LeftAloneError("it is float32 in a model that is not")
        return forward

    for kind, make in (
        ("linear", linear_forward),
        ("MLP", layers.mlp_forward),
        ("norm", layers.norm_forward),
        ("experts", experts_forward),
        ("rotary", partial(rotary_forward, model)),
        ("decoding step", decoding.attention_forward),
        ("residual", decoding.layer_forward),
    ):
        for name, module in modules:
            report._attempt(kind, name, module, partial(_replace_forward, module, make))
    outer = None
    for name, module in modules:
        if not hasattr(type(module), "set_attn_implementation"):
            continue
        if outer is None or not name.startswith(outer):
            outer = name and f"{name}."
            report._attempt("attention", name, module, partial(_replace_attention, module))
        if report._attempt("loss", name, module, partial(loss.replace_loss, module)):
            report._attempt(
                "head with loss", name, module, partial(loss.fuse_head, module, most_logits)
            )
    known = set(report.left).union(*report.replaced.values())
    for name, module in modules:
        if name not in known and any(True for _ in module.parameters(recurse=False)):
            report.left[name] = f"{type(module).__name__}, which Lanewise has nothing for"
    return report
