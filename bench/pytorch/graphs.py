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


def median_seconds(contenders: dict[str, Function], sets: list[list[Tensor]]) -> dict[str, float]:
    graphs = {
        name: as_graph(function, sets, ROUND_SECONDS) for name, function in contenders.items()
    }
    times: dict[str, list[float]] = {name: [] for name in graphs}
    for _ in range(7):
        for name, graph in graphs.items():
            time.sleep(0.03)
            times[name].append(graph())
    return {name: statistics.median(each) for name, each in times.items()}
