"""A causal language model's loss, and where its logits would be huge, its head too."""

import inspect
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import Tensor, nn

import lanewise
from lanewise._models.layers import is_only_linear
from lanewise._models.probing import LeftAloneError, matching, numbers, stand_in
from lanewise.nn import functional


def _loss(
    head: Any,
    logits: Tensor,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: object,
) -> Tensor:
    if shift_labels is None:
        shift_labels = nn.functional.pad(labels, (0, 1), value=ignore_index)[..., 1:]
    targets = shift_labels.reshape(-1).to(logits.device)
    options: Any = {
        "ignore_index": ignore_index,
        "reduction": "mean" if num_items_in_batch is None else "sum",
    }
    if getattr(head, "leaves_product_to_loss", False):
        loss = functional.linear_cross_entropy(
            logits.flatten(0, -2), head.weight, targets, **options
        )
    else:
        loss = lanewise.cross_entropy(logits.reshape(-1, vocab_size), targets, **options)
    if isinstance(num_items_in_batch, Tensor):
        num_items_in_batch = num_items_in_batch.to(loss.device)
    return loss if num_items_in_batch is None else loss / num_items_in_batch


def replace_loss(model: Any) -> bool:
    kind = getattr(model, "loss_type", None)
    if not hasattr(type(model), "loss_function") or kind not in (None, "ForCausalLM"):
        return False
    if (
        getattr(model, "lm_head", None) is None
        or "loss_function" not in inspect.unwrap(type(model).forward).__code__.co_names
    ):
        return False
    own = vars(model).get("_loss_function")
    if own is not None and getattr(own, "func", None) is not _loss:
        raise LeftAloneError("it has been given a loss of its own")
    model.loss_function = partial(_loss, model.lm_head)
    return True


def _forward(model: Any, most_logits: int, *arguments: Any, **keywords: Any) -> Any:
    head, labels = model.lm_head, keywords.get("labels")
    is_fused = (
        labels is not None
        and model.training
        and labels.numel() * head.out_features > most_logits
        and is_only_linear(head)
        and getattr(model.loss_function, "func", None) is _loss
        and model.loss_function.args[0] is head
    )
    if not is_fused:
        return type(model).forward(model, *arguments, **keywords)
    head.leaves_product_to_loss = True
    try:
        output = type(model).forward(model, *arguments, **keywords)
    finally:
        head.leaves_product_to_loss = False
    if isinstance(output, tuple):
        return tuple(each for each in output if each is not output[1 + (output[1].dim() == 0)])
    return type(output)(**{name: each for name, each in output.items() if name != "logits"})


class _Outputs:
    """A base model's: the hidden states, and nothing else."""

    def __init__(self, hidden: Tensor) -> None:
        self.last_hidden_state = hidden

    def __getitem__(self, _: int) -> Tensor:
        return self.last_hidden_state

    def __getattr__(self, _: str) -> None:
        return None


def fuse_head(model: Any, most_logits: int) -> None:
    if not is_only_linear(model.lm_head):
        raise LeftAloneError("its head has a bias, hooks or code of its own")
    hidden, logits = numbers(1, 3, 4), numbers(1, 3, 5, size=300)
    parts = {
        model.base_model_prefix: lambda *_, **__: _Outputs(hidden),
        "lm_head": lambda _: logits,
        "_loss_function": lambda logits, *_, **__: logits,
    }
    labels = torch.zeros(1, 3, dtype=torch.long, device="cpu")
    matching(
        lambda: type(model).forward(stand_in(model, **parts), labels, labels=labels)[0],
        [(None, logits)],
        "it changes the logits before the loss",
    )
    # generate and Trainer read the signature.
    model.forward = update_wrapper(
        partial(_forward, model, most_logits), type(model).forward.__get__(model)
    )
