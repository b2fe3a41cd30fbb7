from collections.abc import Callable

from lanewise import _core


def warm_up(
    calls: Callable[[], object], *, progress: Callable[[int, int], object] | None = None
) -> int:
    """Runs `calls`, then compiles in parallel all that its ops could choose at other lengths.

    `progress(done, total)` is called from any thread, but one at a time. Returns the total.
    """
    for name, function in (("calls", calls), ("progress", progress)):
        if not callable(function) and (function is not None or name == "calls"):
            raise TypeError(f"'{name}' must be a function, not {type(function).__name__}")
    return _core.warm_up(calls, progress)
