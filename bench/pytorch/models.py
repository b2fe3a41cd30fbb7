#!/usr/bin/env python3
"""Races four layers of Llama 3 8B under `lanewise.patch`, in training and in decoding."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest import mock

import lanewise
import torch
import transformers
from contests import Contest, peak_bytes, race
from graphs import Function, alternating, seconds_each
from torch import Tensor
from transformers.models.llama import modeling_llama

SIZES: dict[str, Any] = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 4,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}
FLOOR_BYTES_A_SECOND = 3e12
CONTEXT, STEPS = 2048, 32


def llama(kind: Any) -> Any:
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.device("cuda"):
        return kind._from_config(transformers.LlamaConfig(**SIZES), dtype=torch.bfloat16)


def sharing_weights(model: Any, change: Callable[[Any], object]) -> Any:
    twin = copy.deepcopy(model, {id(each): each for each in model.parameters()})
    change(twin)
    return twin


def training_step(model: Any, tokens: Tensor) -> Tensor:
    """Gives a gradient that has come through every layer."""
    model(tokens, labels=tokens, use_cache=False).loss.backward()
    gradient: Tensor = model.model.layers[0].self_attn.v_proj.weight.grad
    model.zero_grad()
    return gradient


def on_liger(stock: Any) -> Function:
    from liger_kernel.transformers import apply_liger_kernel_to_llama, liger_rotary_pos_emb

    # It would change the module for every contender.
    with mock.patch.dict(vars(modeling_llama)):
        model = sharing_weights(stock, lambda twin: apply_liger_kernel_to_llama(model=twin))
    with_rotary = mock.patch.object(modeling_llama, "apply_rotary_pos_emb", liger_rotary_pos_emb)
    return with_rotary(lambda tokens: training_step(model, tokens))


def training(batch: int, length: int) -> Contest:
    stock = llama(transformers.LlamaForCausalLM).train()
    contenders: dict[str, Function] = {
        "lanewise": partial(training_step, sharing_weights(stock, lanewise.patch)),
        "eager": partial(training_step, stock),
        "compile": partial(training_step, torch.compile(stock)),
    }
    if find_spec("liger_kernel"):
        contenders["liger"] = on_liger(stock)

    def timer(steps: dict[str, Function], sets: list[list[Tensor]]) -> dict[str, float]:
        for name, step in steps.items():
            step(*sets[0])
            print(f"{name} holds at most {peak_bytes(step, sets[0]) / 2**30:.2f} GiB")
        return alternating(
            {name: partial(seconds_each, partial(f, *sets[0]), 2) for name, f in steps.items()}
        )

    return Contest(
        lambda: [torch.randint(SIZES["vocab_size"], (batch, length), device="cuda")],
        contenders,
        batch * length,
        "tokens/s",
        contenders["eager"],
        also_checked=("compile",),
        footprint=1 << 30,
        tolerance=0.05,
        timer=timer,
    )


class Decoding:
    """Steps on one static cache, whose lengths run either side of CONTEXT."""

    def __init__(self, config: Any, batch: int) -> None:
        kind: Any = transformers.StaticCache
        self.cache = kind(config, max_cache_len=CONTEXT + STEPS // 2)
        heads = config.num_key_value_heads
        self.cache.early_initialization(batch, heads, config.head_dim, torch.bfloat16, "cuda")
        for layer in self.cache.layers:
            layer.keys.normal_()
            layer.values.normal_()
        self.bytes = 4 * batch * heads * CONTEXT * config.head_dim * len(self.cache.layers)

    def rewind(self) -> None:
        for layer in self.cache.layers:
            layer.cumulative_length.fill_(CONTEXT - STEPS // 2)

    def step(self, model: Any, tokens: Tensor) -> Tensor:
        with torch.no_grad():
            out: Tensor = model(tokens, past_key_values=self.cache, use_cache=True)[0]
        return out

    def first_step(self, model: Any, tokens: Tensor) -> Tensor:
        self.rewind()
        return self.step(model, tokens)

    def timer(self, model: Any, tokens: Tensor) -> Callable[[], float]:
        self.first_step(model, tokens)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            self.step(model, tokens)

        def run() -> float:
            self.rewind()
            return seconds_each(graph.replay, STEPS)

        return run


def decoding(batch: int, compiles: bool) -> Contest:
    stock = llama(transformers.LlamaModel).eval()
    ours, steps = sharing_weights(stock, lanewise.patch), Decoding(stock.config, batch)
    models = {
        "lanewise": torch.compile(ours, fullgraph=True) if compiles else ours,
        "compile": torch.compile(stock, fullgraph=True),
    }
    weights = sum(each.nbytes for each in stock.layers.parameters())

    def timer(_: object, sets: list[list[Tensor]]) -> dict[str, float]:
        timers = {name: steps.timer(model, *sets[0]) for name, model in models.items()}
        return alternating(timers) | {"floor": (weights + steps.bytes) / FLOOR_BYTES_A_SECOND}

    return Contest(
        lambda: [torch.randint(SIZES["vocab_size"], (batch, 1), device="cuda")],
        {name: partial(steps.first_step, model) for name, model in models.items()},
        1,
        "steps/s",
        partial(steps.first_step, stock),
        also_checked=("compile",),
        footprint=weights,
        tolerance=0.05,
        timer=timer,
    )


def cases() -> Iterator[tuple[str, Callable[[], Contest]]]:
    yield "llama_training/2x4096", partial(training, 2, 4096)
    for batch in (1, 32):
        for compiles in (True, False):
            name = f"llama_decoding/batch {batch}, {'compiled' if compiles else 'not compiled'}"
            yield name, partial(decoding, batch, compiles)


if __name__ == "__main__":
    race(cases(), __doc__)
