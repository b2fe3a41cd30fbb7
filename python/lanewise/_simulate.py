from collections.abc import Iterator
from contextlib import contextmanager

from lanewise._core import check_target, simulated


@contextmanager
def simulate(target: str = "sm_90a") -> Iterator[None]:
    """Within this, the thread's calls take CPU tensors and run on the simulator of `target`."""
    check_target(target)
    token = simulated.set(target)
    try:
        yield
    finally:
        simulated.reset(token)


def simulated_target() -> str | None:
    """That of the enclosing `simulate`, for kernels of your own to follow."""
    return simulated.get()
