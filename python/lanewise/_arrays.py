"""What _core needs from tensors that lack DLPack's exchange API, as PyTorch's did until 2.10."""

import sys
from typing import Any


def _is_cupy(tensor: object) -> bool:
    return type(tensor).__module__ == "cupy"


def _is_torch(tensor: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(tensor, torch.Tensor)


def without_waiting(tensor: Any) -> Any:
    """A plain export makes the default stream wait, which a capture forbids and a call can spare."""
    if _is_torch(tensor):
        return sys.modules["torch"].utils.dlpack.to_dlpack(tensor.detach())
    return tensor.__dlpack__(stream=-1) if _is_cupy(tensor) else tensor


def stream_of(tensor: Any) -> int | None:
    if _is_torch(tensor):
        return int(sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream)
    return (
        int(sys.modules["cupy"].cuda.get_current_stream(tensor.device.id).ptr)
        if _is_cupy(tensor)
        else None
    )


def dtype_named(like: Any, name: str) -> Any:
    if _is_cupy(like):
        return name
    has_namespace = hasattr(like, "__array_namespace__")
    return getattr(like.__array_namespace__() if has_namespace else sys.modules["torch"], name)


def empty(like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    dtype = like.dtype if dtype is None else dtype
    if _is_cupy(like):
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype)
    if hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().empty(shape, dtype=dtype, device=like.device)
    raise TypeError(f"Lanewise cannot make a {type(like).__name__}; pass out=")
