"""The ops' counts for torch.utils.flop_counter. As for PyTorch's own, only products count."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import torch
from torch.utils.flop_counter import register_flop_formula

from lanewise._registry import MAKING_OPS, OPS, Op
from lanewise._schema import arguments_of, outputs_of

Shapes = dict[str, Any]


def _rows(given: Shapes, name: str) -> int:
    return int(prod(given.get("gather") or given[name][:-1]))


def _product(given: Shapes) -> int:
    a, b = given["a"], given["b"]
    batches = 1 if "offsets" in given or _rows(given, "a") > a[-2] else prod(b[:-2])
    return int(2 * batches * _rows(given, "a") * a[-1] * b[-1])


def _by(weight: str, given: Shapes, axis: int = -2) -> int:
    """The product of x with weights [N,K]."""
    return int(2 * _rows(given, "x") * given["x"][-1] * given[weight][axis])


def _scores(given: Shapes) -> int:
    """Whatever the mask, and as if packed sequences had one length."""
    k = given["k"]
    if given["page_table"]:
        keys = given["page_table"][-1] * k[-2]
    else:
        keys = k[0] // (given["key_offsets"][0] - 1) if given["key_offsets"] else k[-2]
    return int(2 * prod(given["q"][:-1]) * keys)


def _wanted(given: Shapes, *names: str) -> int:
    return sum(bool(given[f"d_{name}"]) for name in names)


def _gated_backward(given: Shapes) -> int:
    return _by("w_up", given) * _wanted(given, "x", "x", "w_gate", "w_up")


_FORMULAS: dict[str, Callable[[Shapes], int]] = {
    "gemm": _product,
    "gemm_backward": lambda s: _product(s) * _wanted(s, "a", "b"),
    "gemm_swiglu": lambda s: 2 * _by("w_up", s),
    "gemm_swiglu_backward": lambda s: 2 * _by("w_up", s) + _gated_backward(s),
    "gemm_qkv": lambda s: sum(_by(weight, s) for weight in ("w_q", "w_k", "w_v")),
    "gemm_4bit": lambda s: _by("packed", s, 0),
    "swiglu_mlp": lambda s: 2 * _by("w_up", s) + 2 * _rows(s, "x") * prod(s["w_down"]),
    "swiglu_mlp_backward": lambda s: _gated_backward(s)
    + 2 * _rows(s, "x") * prod(s["w_down"]) * (1 + _wanted(s, "w_down")),
    "linear_cross_entropy": lambda s: _by("weight", s) * (1 + _wanted(s, "x", "weight")),
    "attention": lambda s: _scores(s) * (s["q"][-1] + s["v"][-1]),
    "attention_backward": lambda s: _scores(s | {"page_table": None})
    * (3 * s["q"][-1] + 2 * s["v"][-1]),
}
_FORMULAS |= {f"grouped_{name}": f for name, f in _FORMULAS.items() if f"grouped_{name}" in OPS}


def _count(op: Op, skipped: int, *arguments: Any, **_: Any) -> int:
    rows = arguments_of(op)
    given = dict(zip((row.name for row in rows), arguments[skipped:], strict=False))
    return _FORMULAS[op.name]({row.name: row.default for row in rows} | given)


def register_formulas() -> None:
    for name in _FORMULAS:
        for packet, count in (
            (name, partial(_count, MAKING_OPS[name], 0)),
            (f"_{name}_like", partial(_count, OPS[name], len(outputs_of(OPS[name])))),
        ):
            register_flop_formula(getattr(torch.ops.lanewise, packet))(count)
