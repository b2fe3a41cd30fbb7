"""A Llama-like layer on a static cache, in as few kernels as the library allows."""

import inspect
import sys
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

import lanewise
from lanewise._models import layers
from lanewise._models.attention import Visibility, attention
from lanewise._models.layers import Forward, is_unhooked
from lanewise._models.probing import (
    LeftAloneError,
    angle_samples,
    matching,
    numbers,
    stand_in,
    turned,
)
from lanewise._models.rotary import rebound, with_rotary

_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj")
_HEAD_NORMS = ("q_norm", "k_norm")
_LAYER_PARTS = ("input_layernorm", "self_attn", "post_attention_layernorm", "mlp")


def _like_queries(q: Tensor, *_: Tensor) -> Tensor:
    """Attention's output follows this order, in which its heads join with no copy."""
    return q.new_empty(q.transpose(1, 2).shape).transpose(1, 2)


def _append(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cos: Tensor,
    sin: Tensor,
    lengths: Tensor,
    keys: Tensor,
    values: Tensor,
    length: Tensor | None,
) -> Tensor:
    out = _like_queries(q)
    lanewise.kv_append(
        k, v, lengths, keys, values, cos=cos, sin=sin, q=q, turned_q=out, length=length
    )
    return out


# The library's own custom op would copy the cache.
_append_in_place = torch.library.custom_op(
    "lanewise::_append_in_place", _append, mutates_args=("keys", "values")
)
_append_in_place.register_fake(_like_queries)


def _have_stored_weights(parts: Any) -> bool:
    """A parametrization computes its weight just before the product, which loads it early."""
    return all("weight" in part._parameters for part in parts)


def _cache_for_step(module: Any, x: Any, given: dict[str, Any]) -> Any:
    """The module's part of a static cache, or None if the call needs the model's own code."""
    cache: Any = given.get("cache", given.get("past_key_values"))
    seen = given.get("attention_mask")
    if torch.is_grad_enabled() or module.training or not isinstance(seen, Visibility):
        return None
    caches = sys.modules["transformers.cache_utils"]
    if type(cache) is not caches.StaticCache or cache.offloading or seen.kv_lengths is None:
        return None
    own = cache.layers[module.layer_idx]
    parts = [getattr(module, name) for name in _PROJECTIONS]
    is_plain = (
        type(own) is caches.StaticLayer
        and own.is_initialized
        and module.config._attn_implementation == "lanewise"
        and all(is_unhooked(part, layers.linear) for part in parts)
        and _have_stored_weights(parts)
        and (parts[0].bias is None) == (parts[1].bias is None) == (parts[2].bias is None)
        and x.dtype == own.keys.dtype == parts[0].weight.dtype
        and not torch.is_autocast_enabled(x.device.type)
    )
    return own if is_plain else None


def _options(module: Any) -> dict[str, Any]:
    return {"scaling": module.scaling, "softcap": getattr(module, "attn_logit_softcapping", None)}


def _added(residual: Tensor | None, x: Tensor, layer: Any) -> Tensor:
    beta = 0.0 if residual is None else 1.0
    return lanewise.gemm(x, layer.weight.T, residual, 1.0, beta, layer.bias, constant_weights=True)


def _step(
    module: Any, cache: Any, x: Tensor, given: dict[str, Any], residual: Tensor | None
) -> Tensor:
    parts = [module.q_proj, module.k_proj, module.v_proj]
    bias = None if parts[0].bias is None else torch.cat([part.bias for part in parts])
    joined = lanewise.gemm_qkv(
        x.flatten(0, 1),
        parts[0].weight,
        parts[1].weight,
        parts[2].weight,
        bias,
        constant_weights=True,
    )
    heads = joined.view(*x.shape[:2], -1, module.head_dim).transpose(1, 2)
    q, k, v = heads.split([part.weight.shape[0] // module.head_dim for part in parts], 1)
    if "q_norm" in module._modules:
        q, k = module.q_norm(q), module.k_norm(k)
    cos, sin = (t[:, None, :, : t.shape[-1] // 2] for t in given["position_embeddings"])
    tensors = (q, k, v, cos, sin, given["attention_mask"].kv_lengths, cache.keys, cache.values)
    if torch.compiler.is_compiling():
        # If a custom op changed the counter, Inductor could read it again afterwards.
        q = _append_in_place(*tensors, None)
        cache.cumulative_length.add_(x.shape[1])
    else:
        q = _append(*tensors, cache.cumulative_length)
    options = given | _options(module)
    out, _ = attention(module, q, cache.keys, cache.values, **options)
    return _added(residual, out.flatten(2), module.o_proj)


def _attention(module: Any, *arguments: Any, **given: Any) -> Any:
    x = given.get("hidden_states")
    cache = None if arguments else _cache_for_step(module, x, given)
    if cache is None or x is None:
        return with_rotary(module, *arguments, **given)
    return _step(module, cache, x, given, None), None


def _layer(module: Any, *arguments: Any, **given: Any) -> Any:
    cache = None
    if len(arguments) == 1 and is_unhooked(module.self_attn, _attention):
        cache = _cache_for_step(module.self_attn, arguments[0], given)
    if cache is None:
        return type(module).forward(module, *arguments, **given)
    x = _step(module.self_attn, cache, module.input_layernorm(arguments[0]), given, arguments[0])
    normed, mlp = module.post_attention_layernorm(x), module.mlp
    is_plain = is_unhooked(mlp, layers.mlp) and layers.is_plain_mlp(mlp)
    if not is_plain or not _have_stored_weights((mlp.gate_proj, mlp.up_proj, mlp.down_proj)):
        return x + mlp(normed)
    gate, up = mlp.gate_proj.weight, mlp.up_proj.weight
    gated = lanewise.gemm_swiglu(
        normed, gate, up, activation=mlp.forward.args[1], constant_weights=True
    )
    return _added(x, gated, mlp.down_proj)


def _cache_keyword(module: Any) -> str:
    takes = inspect.signature(inspect.unwrap(type(module).forward)).parameters
    return "cache" if "cache" in takes else "past_key_values"


def _require_plain_attention(module: Any) -> None:
    depth = module.head_dim
    x, angles = numbers(2, 5, 2 * depth, size=300), angle_samples(depth)
    parts: dict[str, Any] = {
        name: partial(torch.roll, shifts=i + 1, dims=-1) for i, name in enumerate(_PROJECTIONS)
    }
    has_norms = "q_norm" in module._modules
    norms = dict(zip(_HEAD_NORMS, (lambda t: t.flip(-1), lambda t: 2 * t.flip(-1)), strict=True))

    def attend(_: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, **options: Any) -> Any:
        options = {"softcap": None} | options
        # The mask holds the window.
        options.pop("sliding_window", None)
        is_plain = mask is x and options == _options(module) | {"dropout": 0}
        return (q + 2 * k + 3 * v).transpose(1, 2) if is_plain else None, None

    def run() -> Any:
        interface = SimpleNamespace(get_interface=lambda *_: attend)
        forward = rebound(type(module).forward, {"ALL_ATTENTION_FUNCTIONS": interface})
        own = stand_in(module, training=False, **parts, **norms if has_norms else {})
        cache = SimpleNamespace(update=lambda k, v, i, *_, **__: (k + 50, v + 70 + i))
        given = {"position_embeddings": angles, "attention_mask": x, _cache_keyword(module): cache}
        return forward(own, hidden_states=x, **given)[0] / 300

    q, k, v = (parts[name](x).unflatten(2, (2, depth)).transpose(1, 2) for name in _PROJECTIONS[:3])
    if has_norms:
        q, k = norms["q_norm"](q), norms["k_norm"](k)
    mixed = turned(q, *angles) + 2 * (turned(k, *angles) + 50) + 3 * (v + 70 + module.layer_idx)
    expected = parts["o_proj"](mixed.transpose(1, 2).flatten(2)) / 300
    matching(run, [(None, expected)], "it is not projections, rotary embedding and plain attention")


def attention_forward(module: Any) -> Forward | None:
    if getattr(module.forward, "func", None) is not with_rotary:
        return None
    if not all(
        hasattr(module, name) for name in (*_PROJECTIONS, "head_dim", "scaling", "layer_idx")
    ):
        raise LeftAloneError("its projections are not q_proj, k_proj, v_proj and o_proj")
    _require_plain_attention(module)
    return partial(_attention, module)


def layer_forward(module: Any) -> Forward | None:
    if set(module._modules) != set(_LAYER_PARTS) or not is_unhooked(module.self_attn, _attention):
        return None
    x = numbers(2, 3, 8)
    given = {"attention_mask": x, "position_embeddings": x, _cache_keyword(module): x}

    def attend(hidden_states: Tensor, **passed: Any) -> Any:
        is_plain = all(passed.get(name) is x for name in given)
        return hidden_states.flip(-1) if is_plain else None, None

    parts = dict(zip(_LAYER_PARTS, (torch.sin, attend, torch.cos, torch.exp), strict=True))
    attended = x + x.sin().flip(-1)
    matching(
        lambda: type(module).forward(stand_in(module, training=False, **parts), x, **given),
        [(None, attended + attended.cos().exp())],
        "it is not x + attention(norm(x)), and then x + mlp(norm(x))",
    )
    return partial(_layer, module)
