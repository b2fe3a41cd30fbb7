"""A function for each of the library's ops. __init__.pyi has their types."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from lanewise._errors import ArgumentError
from lanewise._registry import OPS, Op

if TYPE_CHECKING or find_spec("torch") is not None:
    from torch.compiler import is_dynamo_compiling

    from lanewise._torch import dispatched  # noqa: F401
else:

    def is_dynamo_compiling() -> bool:
        return False


# Written out as dataclasses writes its methods: a wrapper that took *args and **kwargs would slow
# every call, and share one entry among all the ops in torch.compile's cache.
_SOURCE = """
def {name}({signature}):
    {check_type}
    if not is_dynamo_compiling():
        result = _call_{name}(False, workspace, {values})
        if result is not None:
            return result
    return dispatched("{name}", {{{by_name}}})
"""


def _output_type(op: str, out: Any, out_dtype: Any) -> Any:
    if out_dtype is not None and out_dtype != out.dtype:
        raise ArgumentError(f"{op}: out_dtype is {out_dtype} but 'out' is {out.dtype}")
    return getattr(out, "dtype", None)


def _function_of(op: Op) -> Callable[..., Any]:
    names = [row.name for row in op.parameters]
    declared = [
        row.name if row.is_required and row.kind == "input" else f"{row.name}={row.default!r}"
        for row in op.parameters
    ]
    declared.insert(op.positional, "*")
    check_type = f"if out is not None: out_dtype = _output_type('{op.name}', out, out_dtype)"
    source = _SOURCE.format(
        name=op.name,
        signature=", ".join([*declared, "workspace=None"]),
        check_type=check_type if {"out", "out_dtype"} <= set(names) else "",
        values=", ".join(names),
        by_name=", ".join(f"'{name}': {name}" for name in names),
    )
    globals()[f"_call_{op.name}"] = op.call
    exec(compile(source, f"<lanewise.{op.name}>", "exec"), globals())
    function: Callable[..., Any] = globals()[op.name]
    function.__doc__ = op.summary
    return function


FUNCTIONS = {name: _function_of(op) for name, op in OPS.items()}
