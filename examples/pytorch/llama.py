#!/usr/bin/env python3
"""A Llama from transformers, moved to Lanewise by one line, beside the same model as it came.

It has random weights in the shape of Llama 3 8B, or with --simulate a tiny shape on the CPU.
"""

import argparse
import contextlib
import copy
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import lanewise
import torch
from torch import Tensor
from transformers import LlamaConfig, LlamaForCausalLM


def logits(model: Any, tokens: Tensor, steps: int) -> dict[str, Tensor]:
    """Of the prompt, and of the last `steps` tokens, decoded one at a time with the cache."""
    prompt = model(tokens[:, :-steps], use_cache=True)
    decoded = [
        model(token, past_key_values=prompt.past_key_values).logits
        for token in tokens[:, -steps:].split(1, 1)
    ]
    return {"prefill": prompt.logits.float(), "decoding": torch.cat(decoded, 1).float()}


def seconds(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def report_speeds(models: dict[str, Any], batch: int, length: int, steps: int = 16) -> None:
    tokens = torch.randint(1000, (batch, length))
    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(5):
        for name, model in models.items():
            prefill = partial(model, tokens, logits_to_keep=1)
            step = partial(model, tokens[:, :1], past_key_values=prefill().past_key_values)
            times.setdefault(("prefill", name), []).append(seconds(prefill) / length)
            times.setdefault(("decoding", name), []).append(
                statistics.median(seconds(step) for _ in range(steps))
            )
    for (phase, name), each in sorted(times.items()):
        print(
            f"{batch} x {length}, {phase}, {name}: {batch / statistics.median(each):.1f} tokens/s"
        )


def run(simulated: bool) -> bool:
    torch.manual_seed(0)
    torch.set_default_device("cpu" if simulated else "cuda")
    sizes = (128, 256, 2, 2, 1, 200) if simulated else (4096, 14336, 32, 32, 8, 128256)
    names = (
        "hidden_size",
        "intermediate_size",
        "num_hidden_layers",
        "num_attention_heads",
        "num_key_value_heads",
        "vocab_size",
    )
    config: Any = LlamaConfig(max_position_embeddings=8192, **dict(zip(names, sizes, strict=True)))  # type: ignore[arg-type]
    stock: Any = LlamaForCausalLM._from_config(config, dtype=torch.bfloat16).eval()
    tokens, steps = (
        torch.randint(config.vocab_size, (2, 20 if simulated else 520)),
        3 if simulated else 8,
    )
    exact = logits(copy.deepcopy(stock).float(), tokens, steps)
    models = {"PyTorch": stock, "Lanewise": copy.deepcopy(stock)}
    print(lanewise.patch(models["Lanewise"]))
    theirs, ours = (logits(model, tokens, steps) for model in models.values())
    right = True
    for phase, wanted in exact.items():
        errors = [float((got[phase] - wanted).norm() / wanted.norm()) for got in (theirs, ours)]
        print(f"{phase}: logits are {errors[1]:.4f} from float32, and PyTorch's {errors[0]:.4f}")
        right = right and errors[1] < 1.25 * errors[0]
    if not simulated:
        report_speeds(models, 1, 4096)
        report_speeds(models, 16, 1024)
    return right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulate", action="store_true")
    simulate = parser.parse_args().simulate
    with torch.inference_mode(), lanewise.simulate() if simulate else contextlib.nullcontext():
        sys.exit(0 if run(simulate) else "Lanewise's logits are further off than bf16 explains")
