#!/usr/bin/env python3
"""Times the scorecard through Lanewise, PyTorch eager, torch.compile and Triton, in one process."""

import argparse
import json
import math
import multiprocessing
import re
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import lanewise
import torch
import torch._inductor.config
import triton
from cases import Case, Function, scorecard
from torch import Tensor
from torch.nn import functional

L2_BYTES = 50 << 20
ROUND_SECONDS = 0.02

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


def as_graph(function: Function, sets: list[list[Tensor]], seconds: float) -> Callable[[], float]:
    """Gives what times about `seconds` of back-to-back calls, and returns the time of one."""

    def captured(calls: int) -> Callable[[], float]:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        for i in range(calls):
            function(*sets[i % len(sets)])
        graph.capture_end()
        graph.replay()
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

        def run(replays: int = 1) -> float:
            start.record()
            for _ in range(replays):
                graph.replay()
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) / 1e3 / calls / replays

        replays = max(round(seconds / run() / calls), 1)
        return lambda: run(replays)

    function(*sets[0])
    return captured(len(sets) * math.ceil(4 / len(sets)))


def measure(case: Case) -> dict[str, object]:
    sets = [case.inputs()]
    sets += [
        case.inputs() for _ in range(math.ceil(3 * L2_BYTES / sum(t.nbytes for t in sets[0])) - 1)
    ]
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
    graphs = {
        name: as_graph(function, sets, ROUND_SECONDS) for name, function in contenders.items()
    }
    times: dict[str, list[float]] = {name: [] for name in graphs}
    for _ in range(7):
        for name, graph in graphs.items():
            time.sleep(0.03)
            times[name].append(graph())
    rates = {name: case.work / statistics.median(each) for name, each in times.items()}
    ratios = {f"ratio_to_{name}": rates["lanewise"] / rates[name] for name in list(rates)[1:]}
    print(
        f"{case.name:36}",
        *(f"{name} {rate:7.1f}" for name, rate in rates.items()),
        case.unit,
        flush=True,
    )
    return {"name": f"pytorch_{case.name}", "label": case.unit, **rates, **ratios}


def host_microseconds() -> dict[str, float]:
    """Of a warm call that allocates its output, on so little data that the GPU keeps up."""
    x = torch.randn(4, 256, dtype=torch.bfloat16, device="cuda")
    w, q = torch.randn_like(x.new_empty(256, 256)), x.view(1, 4, 4, 64)
    calls = {
        "lanewise.softmax": lambda: lanewise.softmax(x),
        "torch.softmax": lambda: torch.softmax(x, -1),
        "lanewise.gemm": lambda: lanewise.gemm(x, w),
        "torch.mm": lambda: torch.mm(x, w),
        "lanewise.attention": lambda: lanewise.attention(q, q, q),
        "scaled_dot_product_attention": lambda: functional.scaled_dot_product_attention(q, q, q),
    }
    rounds = [
        {name: timeit.timeit(call, number=2000) / 2e-3 for name, call in calls.items()}
        for _ in range(15)
    ]
    return {name: statistics.median(each[name] for each in rounds) for name in calls}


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
        "host_us": host_microseconds(),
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
