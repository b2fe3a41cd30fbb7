"""A function for each of the library's ops. __init__.pyi has their types."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from lanewise._errors import ArgumentError
from lanewise._registry import OPS, Op

if TYPE_CHECKING or find_spec("torch") is not None:
    from torch._C import _is_any_autocast_enabled as is_autocasting  # noqa: F401
    from torch.compiler import assume_constant_result, is_dynamo_compiling

    from lanewise._lambdas import with_epilogue, with_modifier  # noqa: F401
    from lanewise._torch import DIRECT_CALLS, dispatched  # noqa: F401
else:

    def is_dynamo_compiling() -> bool:
        return False

    def assume_constant_result(function: Any) -> Any:
        return function


# Written out as dataclasses writes its methods: a wrapper that took *args and **kwargs would slow
# every call, and share one entry among all the ops in torch.compile's cache.
_SOURCE = """
def {name}({signature}):
    {checks}
    if not is_dynamo_compiling():
        result = _call_{name}(False, workspace, {values})
        if result is None and not is_autocasting():
            result = DIRECT_CALLS["{name}"]([{values}])
        if result is not None:
            return result
    return dispatched("{name}", {{{by_name}}})
"""


class _LeftOut(float):
    """A default that can be told from the same number given."""


# torch.compile then calls it while tracing, and leaves it out of the graph.
@assume_constant_result  # type: ignore[untyped-decorator]
def _warn_of_unused(op: str, name: str, other: str) -> bool:
    warnings.warn(f"{op}: '{name}' has no effect unless '{other}' is given", stacklevel=3)
    return True


def _output_type(op: str, out: Any, out_dtype: Any) -> Any:
    if out_dtype is not None and out_dtype != out.dtype:
        raise ArgumentError(f"{op}: out_dtype is {out_dtype} but 'out' is {out.dtype}")
    return getattr(out, "dtype", None)


def _function_of(op: Op) -> Callable[..., Any]:
    names = [row.name for row in op.parameters]
    # A modifier's tensors are passed as one sequence.
    spread = [name for name in names if name.startswith("modifier_")]
    watched = {row.unused_without for row in op.parameters}
    defaults = {
        row.name: f"_LeftOut({row.default!r})" if row.name in watched else repr(row.default)
        for row in op.parameters
        if not row.is_required or row.kind != "input"
    }
    declared = [
        f"{name}={defaults[name]}" if name in defaults else name
        for name in names
        if name not in spread
    ]
    declared.insert(op.positional, "*")
    checks = [
        f"if {row.name} is not None and type({row.unused_without}) is _LeftOut: "
        f"_warn_of_unused('{op.name}', '{row.name}', '{row.unused_without}')"
        for row in op.parameters
        if row.unused_without
    ]
    checks += [
        f"if type({row.name}) is _LeftOut: {row.name} = {row.default!r}"
        for row in op.parameters
        if row.name in watched
    ]
    if {"out", "out_dtype"} <= set(names):
        checks.append(f"if out is not None: out_dtype = _output_type('{op.name}', out, out_dtype)")
    by_name = ", ".join(f"'{name}': {name}" for name in names)
    if spread:
        declared.append("modifier_inputs=()")
        checks.append(
            f"modifier, {', '.join(spread)} = (None,) * {1 + len(spread)} "
            "if modifier is None and not modifier_inputs "
            "else with_modifier(modifier, modifier_inputs)"
        )
    if op.name == "gemm":
        declared += ["epilogue=None", "epilogue_inputs=()"]
        checks.append(
            "if epilogue is not None or epilogue_inputs: "
            f"return with_epilogue(epilogue, epilogue_inputs, {{{by_name}}})"
        )
    source = _SOURCE.format(
        name=op.name,
        signature=", ".join([*declared, "workspace=None"]),
        checks="\n    ".join(checks),
        values=", ".join(names),
        by_name=by_name,
    )
    globals()[f"_call_{op.name}"] = op.call
    exec(compile(source, f"<lanewise.{op.name}>", "exec"), globals())
    function: Callable[..., Any] = globals()[op.name]
    function.__doc__ = op.summary
    return function


FUNCTIONS = {name: _function_of(op) for name, op in OPS.items()}
