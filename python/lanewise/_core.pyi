from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

simulated: ContextVar[str | None]
softmax: Callable[..., Any]
gemm: Callable[..., Any]
gemm_swiglu: Callable[..., Any]
attention: Callable[..., Any]

def use_torch(torch: ModuleType, /) -> None: ...
def check_target(name: str, /) -> None: ...
def version() -> str: ...
