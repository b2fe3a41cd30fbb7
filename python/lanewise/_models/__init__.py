"""Lanewise within models that were written for PyTorch."""
