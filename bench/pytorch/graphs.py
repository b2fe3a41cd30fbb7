"""Times functions as the benchmarks do: as CUDA graphs, in alternating bursts."""

import math
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

Function = Callable[..., Tensor]

L2_BYTES = 50 << 20
ROUND_SECONDS = 0.02


def rotating(
    inputs: Callable[[], list[Tensor]], footprint: int | None = None
) -> list[list[Tensor]]:
    """Enough sets to fill the L2 cache three times."""
    first = inputs()
    more = math.ceil(3 * L2_BYTES / (footprint or sum(tensor.nbytes for tensor in first))) - 1
    return [first, *(inputs() for _ in range(more))]


def seconds_each(work: Callable[[], object], times: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(times):
        work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / times


def as_graph(function: Function, sets: list[list[Tensor]], seconds: float) -> Callable[[], float]:
    """Gives what times about `seconds` of back-to-back calls, and returns the time of one."""

    def captured(calls: int) -> Callable[[], float]:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        for i in range(calls):
            function(*sets[i % len(sets)])
        graph.capture_end()
        graph.replay()
        replays = max(round(seconds / seconds_each(graph.replay, 1)), 1)
        return lambda: seconds_each(graph.replay, replays) / calls

    function(*sets[0])
    return captured(len(sets) * math.ceil(4 / len(sets)))


def alternating(timers: dict[str, Callable[[], float]]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(7):
        for name, timer in timers.items():
            time.sleep(0.03)
            times[name].append(timer())
    return {name: statistics.median(each) for name, each in times.items()}


def median_seconds(contenders: dict[str, Function], sets: list[list[Tensor]]) -> dict[str, float]:
    return alternating(
        {name: as_graph(function, sets, ROUND_SECONDS) for name, function in contenders.items()}
    )
