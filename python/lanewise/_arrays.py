"""What differs from one tensor library to another."""

import sys
from collections.abc import Sequence
from typing import Any

from lanewise._errors import ArgumentError


def _is_cupy(tensor: object) -> bool:
    return type(tensor).__module__ == "cupy"


def stream_of(*tensors: object) -> int | None:
    """CuPy's current stream, if all are its arrays. PyTorch's comes through DLPack."""
    if _is_cupy(tensors[0]) and all(t is None or _is_cupy(t) for t in tensors):
        return int(sys.modules["cupy"].cuda.get_current_stream(tensors[0].device.id).ptr)  # type: ignore[attr-defined]
    return None


def shape_of(name: str, tensor: Any) -> Sequence[int]:
    if not hasattr(tensor, "__dlpack__") or not hasattr(tensor, "shape"):
        raise TypeError(
            f"'{name}' must be a tensor that supports DLPack, not {type(tensor).__name__}"
        )
    shape: Sequence[int] = tensor.shape
    return shape


def empty(like: Any, shape: Sequence[int], dtype: Any = None) -> Any:
    """In the library, and on the device, of `like`."""
    if hasattr(like, "new_empty"):
        return like.new_empty(shape, dtype=dtype)
    dtype = like.dtype if dtype is None else dtype
    if _is_cupy(like):
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype)
    if hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().empty(tuple(shape), dtype=dtype, device=like.device)
    raise TypeError(f"Lanewise cannot make a {type(like).__name__}; pass out=")


def product_shape(op: str, names: Sequence[str], matrices: Sequence[Any], n_axis: int) -> list[int]:
    """[M,N], after the batch axis if any matrix has one. The call itself checks the rest."""
    shapes = [shape_of(name, matrix) for name, matrix in zip(names, matrices, strict=True)]
    for name, shape in zip(names, shapes, strict=True):
        if len(shape) not in (2, 3):
            raise ArgumentError(f"{op}: '{name}' must have 2 or 3 axes, not {len(shape)}")
    batches = [shape[0] for shape in shapes if len(shape) == 3]
    return [*([n for n in batches if n != 1] or batches)[:1], shapes[0][-2], shapes[1][n_axis]]
