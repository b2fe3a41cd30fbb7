from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lanewise import _core

simulated: ContextVar[str | None] = ContextVar("simulated", default=None)


@contextmanager
def simulate(target: str = "sm_90a") -> Iterator[None]:
    """Within this, the thread's calls take CPU tensors and run on the simulator of `target`."""
    _core.check_target(target)
    token = simulated.set(target)
    try:
        yield
    finally:
        simulated.reset(token)


def simulated_target() -> str | None:
    """That of the enclosing `simulate`, for kernels of your own to follow."""
    return simulated.get()
