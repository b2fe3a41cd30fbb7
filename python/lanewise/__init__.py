"""Fast products, attention, norms and losses, on PyTorch's and other DLPack tensors."""

from importlib.util import find_spec
from pathlib import Path

from lanewise import _core
from lanewise._errors import ArgumentError, Error
from lanewise._ops import FUNCTIONS as _FUNCTIONS
from lanewise._simulate import simulate, simulated_target
from lanewise._warm_up import warm_up

__version__ = _core.version()

cmake_prefix_path = str(Path(__file__).parent)
"""Where `find_package(lanewise)` finds this copy's headers and library."""

globals().update(_FUNCTIONS)

__all__ = ["ArgumentError", "Error", "cmake_prefix_path", "simulate", "simulated_target", "warm_up"]
__all__ += _FUNCTIONS

if find_spec("torch") is not None:
    from lanewise import nn
    from lanewise._fused import fused
    from lanewise._models.patching import PatchReport, patch
    from lanewise._models.registration import register_with_transformers as _register

    _register()
    __all__ += ["PatchReport", "fused", "nn", "patch"]
