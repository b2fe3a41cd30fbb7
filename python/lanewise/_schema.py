"""An op's PyTorch schema. There an optional output is a flag, and is empty unless that is set."""

from collections.abc import Sequence

from lanewise._registry import Op, Parameter

_TYPES = {
    "input": "Tensor",
    "flag": "bool",
    "integer": "SymInt",
    "number": "float",
    "text": "str",
    "output_type": "ScalarType",
}


def arguments_of(op: Op) -> list[Parameter]:
    return [row for row in op.parameters if row.kind != "output" or not row.is_required]


def outputs_of(op: Op) -> list[Parameter]:
    return [row for row in op.parameters if row.kind == "output"]


def schema_of(op: Op, first: Sequence[str], last: Sequence[str]) -> str:
    def declared(row: Parameter) -> str:
        if row.kind == "output":
            return f"bool with_{row.name}=False"
        if row.is_required:
            return f"Tensor {row.name}"
        maybe = "?" if row.default is None else ""
        return f"{_TYPES[row.kind]}{maybe} {row.name}={row.default!r}"

    results = ", ".join("Tensor" for _ in outputs_of(op))
    results = f"({results})" if "," in results else results
    return f"({', '.join([*first, *map(declared, arguments_of(op)), *last])}) -> {results}"
