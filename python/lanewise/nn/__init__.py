"""Lanewise under the names that torch.nn has."""

from lanewise.nn import functional

__all__ = ["functional"]
