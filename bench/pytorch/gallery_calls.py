"""Calls into the library that gallery_calls.cpp makes."""

import ctypes

import torch
from torch import Tensor

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def call_gallery(
    library: ctypes.CDLL, name: str, number: float, seed: int, *tensors: Tensor
) -> None:
    capsules = [torch._C._to_dlpack(tensor) for tensor in tensors]
    library.lanewise_gallery_call.restype = ctypes.c_char_p
    if error := library.lanewise_gallery_call(
        name.encode(),
        (ctypes.c_void_p * len(capsules))(*(_pointer_in(each, b"dltensor") for each in capsules)),
        ctypes.c_size_t(len(capsules)),
        ctypes.c_double(number),
        ctypes.c_uint64(seed),
        ctypes.c_void_p(torch.cuda.current_stream().cuda_stream),
    ):
        raise RuntimeError(error.decode())
