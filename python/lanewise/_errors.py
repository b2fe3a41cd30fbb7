class Error(RuntimeError):
    """Any failure that Lanewise reports."""


class ArgumentError(Error, ValueError):
    """A call was refused, and wrote nothing."""
