#!/usr/bin/env python3
"""Races the gallery against the same algorithms in Triton, each at its fastest setting."""

import argparse
import ctypes
import json
import multiprocessing
import re
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
import triton
from gallery_calls import call_gallery
from gallery_cases import SEED, Case, cases
from graphs import ROUND_SECONDS, Function, as_graph, median_seconds, rotating
from torch import Tensor


def whole_call(case: Case, launch: Callable[..., None]) -> Function:
    def call(*tensors: Tensor) -> Tensor:
        if case.cleared is not None:
            tensors[case.cleared].zero_()
        launch(*tensors)
        return tensors[-1]

    return call


def fits(index: int, setting: tuple[int, ...]) -> bool:
    """Leaves the kernel in Triton's cache."""
    case = cases()[index]
    try:
        case.triton(*setting, *case.tensors())
    except triton.OutOfResources:
        return False
    finally:
        torch.cuda.empty_cache()
    return True


def require_agreement(case: Case, contenders: dict[str, Function], tensors: list[Tensor]) -> None:
    results = []
    for function in contenders.values():
        outputs = [torch.full_like(output, 99) for output in tensors[-case.outputs :]]
        function(*tensors[: -case.outputs], *outputs)
        results.append(outputs)
    for ours, theirs in zip(*results, strict=True):
        if ours.is_floating_point():
            error = float((ours - theirs).float().norm() / theirs.float().norm())
        else:
            # A draw can fall between two roundings of one sum.
            error = float((ours != theirs).float().mean())
        if not error < 0.01:
            raise RuntimeError(f"Lanewise is {error} away from Triton")


def measure(library: ctypes.CDLL, case: Case, settings: list[tuple[int, ...]]) -> dict[str, object]:
    sets = rotating(case.tensors)
    tried = {setting: whole_call(case, partial(case.triton, *setting)) for setting in settings}
    fastest = min(tried, key=lambda setting: as_graph(tried[setting], sets, ROUND_SECONDS / 4)())
    contenders = {
        "lanewise": whole_call(
            case, partial(call_gallery, library, case.kernel, case.number, SEED)
        ),
        "triton": tried[fastest],
    }
    require_agreement(case, contenders, sets[0])
    work = case.flops / 1e12 or sum(tensor.nbytes for tensor in sets[0]) / 1e9
    unit = "TFLOP/s" if case.flops else "GB/s"
    rates = {name: work / each for name, each in median_seconds(contenders, sets).items()}
    ratio = rates["lanewise"] / rates["triton"]
    print(
        f"{case.name:36}",
        *(f"{name} {rate:7.1f}" for name, rate in rates.items()),
        f"{unit:8} {ratio:.3f}  Triton's setting: {fastest}",
        flush=True,
    )
    return {"name": f"gallery/{case.name}", "label": unit, **rates, "ratio_to_triton": ratio}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="liblanewise_gallery_calls.so")
    parser.add_argument("--filter", type=re.compile, default="", help="a pattern for case names")
    parser.add_argument("--jobs", type=int, default=8, help="processes that compile beforehand")
    parser.add_argument("--out", type=Path, help="JSON for scripts/report.py")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("the race needs a GPU")
    library = ctypes.CDLL(arguments.library.resolve())
    chosen = {i: case for i, case in enumerate(cases()) if arguments.filter.search(case.name)}
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        compiled = {
            i: {setting: pool.submit(fits, i, setting) for setting in case.settings}
            for i, case in chosen.items()
        }
    context = {"gpu": torch.cuda.get_device_name(), "triton": triton.__version__}
    results = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for i, case in chosen.items():
            try:
                settings = [setting for setting, job in compiled[i].items() if job.result()]
                results.append(measure(library, case, settings))
            except RuntimeError as error:
                print(f"{case.name}: {error}", file=sys.stderr)
                results.append({"name": f"gallery/{case.name}", "error_occurred": True})
            torch.cuda.empty_cache()
            if arguments.out:
                arguments.out.write_text(json.dumps({"context": context, "benchmarks": results}))
    sys.exit(any("error_occurred" in result for result in results))


if __name__ == "__main__":
    main()
