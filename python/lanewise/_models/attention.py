"""transformers' attention interface, and the masks that it gets."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from lanewise._errors import ArgumentError
from lanewise.nn.functional import _attend


@dataclass
class Visibility:
    """Which keys each query sees, in `lanewise.attention`'s terms. All the layers share one."""

    causal: bool = False
    window_left: int | None = None
    mask: Tensor | None = None
    kv_lengths: Tensor | None = None
    offsets: Tensor | None = None
    """Of packed sequences, in the rows of the whole batch."""
    # What transformers asks of a mask that is ready.
    ndim: int = 4
    shape: tuple[int, ...] = ()


_CAUSAL, _BIDIRECTIONAL = "causal_mask_function", "bidirectional_mask_function"
_WINDOW, _PACKED = "sliding_window_overlay", "packed_sequence_mask_function"
_BOTH, _REMAPPED = "and_masks", "remap_positions_for_packed_sequence"


def _conditions(function: Any) -> list[tuple[str, Any]]:
    """Those that a mask function requires: each one's maker, and what that was given."""
    for name in (_CAUSAL, _BIDIRECTIONAL):
        if function is getattr(sys.modules["transformers.masking_utils"], name):
            return [(name, None)]
    return getattr(function, "lanewise_conditions", [("", None)])


def _labelling(name: str, maker: Callable[..., Any]) -> Callable[..., Any]:
    """It makes the same functions, with a label, since torch.compile cannot read a closure."""

    @wraps(maker)
    def make(*arguments: Any, **keywords: Any) -> Any:
        made, given = maker(*arguments, **keywords), (*arguments, *keywords.values())
        if name in (_WINDOW, _PACKED):
            made.lanewise_conditions = [(name, given[0])]
        else:
            # Within a packed sequence positions are consecutive, so remapping changes no distance.
            parts = [part for part in given if not isinstance(part, Tensor)]
            made.lanewise_conditions = [each for part in parts for each in _conditions(part)]
        return made

    return make


def _offsets(sequences: Tensor) -> Tensor:
    starts = torch.diff(sequences, prepend=sequences[:, :1] - 1).flatten() != 0
    return nn.functional.pad(starts, (0, 1), value=True).nonzero()[:, 0].int()


def visibility(mask_function: Any, attention_mask: Any = None, **given: Any) -> Any:
    """Without a synchronisation, except to count packed sequences or to find no padding."""
    masks = sys.modules["transformers.masking_utils"]
    if isinstance(attention_mask, Visibility):
        return attention_mask
    found = _conditions(mask_function)
    conditions = dict(found)
    is_causal = _CAUSAL in conditions
    window = conditions.pop(_WINDOW, None) if is_causal else None
    packed = conditions.pop(_PACKED, None)
    batch, queries, keys = given["batch_size"], given["q_length"], given["kv_length"]
    first_key = given["kv_offset"]
    if len(dict(found)) != len(found) or set(conditions) - {_CAUSAL, _BIDIRECTIONAL}:
        never_skip = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
        return masks.sdpa_mask(
            mask_function=mask_function, attention_mask=attention_mask, **given | never_skip
        )
    seen = Visibility(
        is_causal, None if window is None else window - 1, shape=(batch, 1, queries, keys)
    )
    if packed is not None:
        seen.offsets = _offsets(packed)
    before, more = given["q_offset"], queries - first_key
    if is_causal and isinstance(before, Tensor):
        length = torch.add(before.reshape(1), more, out=before.new_empty(1, dtype=torch.int32))
        seen.kv_lengths = length.expand(batch)
    elif is_causal and before + more != keys:
        length = torch.full((1,), before + more, dtype=torch.int32, device=given["device"])
        seen.kv_lengths = length.expand(batch)
    if attention_mask is not None and not _hides_nothing(attention_mask, queries, first_key + keys):
        padded = masks.prepare_padding_mask(attention_mask, keys, first_key)
        seen.mask = padded[:, None, None, first_key : first_key + keys]
    return seen


def _hides_nothing(mask: Tensor, queries: int, keys: int) -> bool:
    """Worth waiting for in a long call, whose kernels are quicker with no mask."""
    may_wait = not torch.compiler.is_compiling() and not (
        mask.is_cuda and torch.cuda.is_current_stream_capturing()
    )
    return queries > 1 and may_wait and mask.shape[-1] >= keys and bool(mask.all())


def attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Visibility | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **given: Any,
) -> tuple[Tensor, None]:
    for name in ("output_attentions", "head_mask"):
        if given.get(name) is not None and given[name] is not False:
            raise ArgumentError(f"attention: Lanewise keeps no weights, so it takes no '{name}'")
    options = {
        "soft_cap": given.get("softcap"),
        "sinks": given.get("s_aux"),
        "bias": given.get("position_bias"),
    }
    seen = attention_mask
    if seen is None:
        is_causal = given.get("is_causal")
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        options |= {"causal": bool(is_causal and query.shape[2] > 1), "top_left": True}
    elif isinstance(seen, Tensor):
        mask = seen[..., : key.shape[2]] if seen.dim() == 4 else seen[:, None, None].bool()
        if mask.dtype == torch.bool:
            options["mask"] = mask
        else:
            options["bias"] = mask if options["bias"] is None else options["bias"] + mask
    else:
        options |= {"causal": seen.causal, "window_left": seen.window_left, "mask": seen.mask}
        if seen.offsets is not None:
            q, k, v = (t.transpose(1, 2).flatten(0, 1) for t in (query, key, value))
            options |= {"query_offsets": seen.offsets, "key_offsets": seen.offsets}
            out = _attend(q, k, v, scaling, dropout, **options)
            return out.unflatten(0, (query.shape[0], query.shape[2])), None
        options["kv_lengths"] = seen.kv_lengths
    return _attend(query, key, value, scaling, dropout, **options).transpose(
        1, 2
    ).contiguous(), None


def register() -> None:
    """Before version 5, transformers described masks in another way."""
    models = sys.modules["transformers.modeling_utils"]
    if int(sys.modules["transformers"].__version__.split(".")[0]) < 5:
        return
    masks = import_module("transformers.masking_utils")
    for name in (_WINDOW, _PACKED, _BOTH, _REMAPPED):
        if hasattr(masks, name):
            setattr(masks, name, _labelling(name, getattr(masks, name)))
    masks.AttentionMaskInterface.register("lanewise", visibility)
    models.AttentionInterface.register("lanewise", attention)
