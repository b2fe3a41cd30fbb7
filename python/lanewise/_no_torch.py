"""Stands in for _torch where PyTorch is not installed."""


def needs_dispatcher(*tensors: object) -> bool:
    return False


def like(x: object) -> None:
    return None


like_queries = mark_written = like
