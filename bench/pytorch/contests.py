"""Checks and times Lanewise beside its peers, for a script that lists cases."""

import argparse
import json
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from graphs import Function, median_seconds, rotating
from torch import Tensor


@dataclass(frozen=True)
class Contest:
    inputs: Callable[[], list[Tensor]]
    contenders: dict[str, Function]
    work: float
    unit: str
    reference: Function
    """Gives what the first contender should, or its first rows."""
    also_checked: tuple[str, ...] = ()
    footprint: int | None = None
    """The bytes of a set of inputs that a contender reads, if not all."""
    tolerance: float = 0.01
    timer: Callable[[dict[str, Function], list[list[Tensor]]], dict[str, float]] = median_seconds


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def distance(result: Tensor, expected: Tensor) -> float:
    rows = result[: len(expected)] if expected.dim() > 0 else result
    return float((rows - expected).float().norm() / expected.float().norm())


def peak_bytes(function: Function, inputs: list[Tensor]) -> int:
    torch.cuda.reset_peak_memory_stats()
    function(*inputs)
    return torch.cuda.max_memory_allocated()


def measure(name: str, contest: Contest) -> dict[str, object]:
    sets = rotating(contest.inputs, contest.footprint)
    expected = contest.reference(*sets[0]).detach()
    errors = {
        f"error_of_{each}": distance(contest.contenders[each](*sets[0]), expected)
        for each in ("lanewise", *contest.also_checked)
    }
    if not errors["error_of_lanewise"] < contest.tolerance:
        raise RuntimeError(f"Lanewise is {errors['error_of_lanewise']} away from its reference")
    del expected
    peak = peak_bytes(contest.contenders["lanewise"], sets[0]) - torch.cuda.memory_allocated()
    rates = {
        each: contest.work / seconds
        for each, seconds in contest.timer(contest.contenders, sets).items()
    }
    ratios = {f"ratio_to_{peer}": rates["lanewise"] / rates[peer] for peer in list(rates)[1:]}
    print(
        f"{name:48}",
        *(f"{each} {x:.4g}" for each, x in (rates | ratios | errors).items()),
        contest.unit,
        flush=True,
    )
    return {"name": name, "label": contest.unit, "peak_bytes": peak, **rates, **ratios, **errors}


def race(cases: Iterable[tuple[str, Callable[[], Contest]]], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--filter", type=re.compile, default="", help="a pattern for case names")
    parser.add_argument("--out", type=Path, help="JSON for scripts/report.py")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("the race needs a GPU")
    context = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    results = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for name, prepare in cases:
            if not arguments.filter.search(name):
                continue
            try:
                results.append(measure(name, prepare()))
            except (RuntimeError, ValueError, OSError) as error:
                print(f"{name}: {error}", file=sys.stderr)
                results.append({"name": name, "error_occurred": True})
            torch.cuda.empty_cache()
            if arguments.out:
                arguments.out.write_text(json.dumps({"context": context, "benchmarks": results}))
    sys.exit(any("error_occurred" in result for result in results))
