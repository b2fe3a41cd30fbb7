"""Fast softmax, GEMM, GEMM+SwiGLU and attention, on PyTorch's and other DLPack tensors."""

from pathlib import Path

from lanewise import _core
from lanewise._errors import ArgumentError, Error
from lanewise._ops import attention, gemm, gemm_swiglu, softmax
from lanewise._simulate import simulate, simulated_target

__version__ = _core.version()

cmake_prefix_path = str(Path(__file__).parent)
"""Where `find_package(lanewise)` finds this copy's headers and library."""

__all__ = [
    "ArgumentError",
    "Error",
    "attention",
    "cmake_prefix_path",
    "gemm",
    "gemm_swiglu",
    "simulate",
    "simulated_target",
    "softmax",
]
