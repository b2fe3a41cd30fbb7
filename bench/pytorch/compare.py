#!/usr/bin/env python3
"""Times the scorecard through Lanewise, PyTorch eager, torch.compile and Triton, in one process."""

import argparse
import json
import multiprocessing
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch._inductor.config
import triton
from cases import Case, scorecard
from graphs import ROUND_SECONDS, Function, as_graph, median_seconds, rotating
from torch import Tensor

# Otherwise a choice made while other processes shared the GPU would be kept.
torch._inductor.config.autotune_local_cache = False
torch._inductor.config.compile_threads = 1


def compiled(case: Case) -> Function:
    torch.compiler.reset()
    function: Function = torch.compile(case.eager, dynamic=False, fullgraph=True)
    return function


def settings_that_fit(case: Case, inputs: list[Tensor]) -> Iterator[Function]:
    for setting in case.triton:
        try:
            setting(*inputs)
        except triton.OutOfResources:
            continue
        yield setting


def fill_caches(index: int) -> None:
    case = scorecard()[index]
    inputs = case.inputs()
    for function in (case.lanewise, compiled(case), *settings_that_fit(case, inputs)):
        function(*inputs)
    del inputs
    torch.cuda.empty_cache()


def measure(case: Case) -> dict[str, object]:
    sets = rotating(case.inputs)
    fastest = min(
        settings_that_fit(case, sets[0]), key=lambda s: as_graph(s, sets, ROUND_SECONDS / 4)()
    )
    contenders = {
        "lanewise": case.lanewise,
        "eager": case.eager,
        "compile": compiled(case),
        "triton": fastest,
    }
    expected = case.eager(*sets[0]).float()
    for name, function in contenders.items():
        error = float((function(*sets[0]) - expected).norm() / expected.norm())
        if not error < 0.01:
            sys.exit(f"{case.name}: {name} is {error} away from eager PyTorch")
    rates = {name: case.work / each for name, each in median_seconds(contenders, sets).items()}
    ratios = {f"ratio_to_{name}": rates["lanewise"] / rates[name] for name in list(rates)[1:]}
    print(
        f"{case.name:36}",
        *(f"{name} {rate:7.1f}" for name, rate in rates.items()),
        case.unit,
        flush=True,
    )
    return {"name": f"pytorch_{case.name}", "label": case.unit, **rates, **ratios}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter", type=re.compile, default="", help="a pattern for case names")
    parser.add_argument("--jobs", type=int, default=8, help="processes that compile beforehand")
    parser.add_argument("--out", type=Path, help="JSON for scripts/report.py")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("the comparison needs a GPU")
    cases = {i: case for i, case in enumerate(scorecard()) if arguments.filter.search(case.name)}
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(fill_caches, reversed(cases)))
    context = {
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "triton": triton.__version__,
    }
    print(context, flush=True)
    results = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for case in cases.values():
            results.append(measure(case))
            torch.cuda.empty_cache()
            if arguments.out:
                arguments.out.write_text(json.dumps({"context": context, "benchmarks": results}))


if __name__ == "__main__":
    main()
