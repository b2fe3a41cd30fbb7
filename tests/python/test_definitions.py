"""What is written by hand for each op agrees with the op's definition."""

import ast
import inspect
import re
from pathlib import Path

import lanewise
import pytest
import torch
from lanewise._registry import OPS

PACKAGE = Path(lanewise.__file__).parent
each_op = pytest.mark.parametrize("op", OPS.values(), ids=list(OPS))


@each_op
def test_the_type_stub_has_its_signature(op):
    stubs = ast.parse((PACKAGE / "__init__.pyi").read_text()).body
    (stub,) = [node.args for node in stubs if getattr(node, "name", None) == op.name]
    actual = inspect.getfullargspec(getattr(lanewise, op.name))
    assert [argument.arg for argument in stub.args] == actual.args
    assert tuple(map(ast.literal_eval, stub.defaults)) == (actual.defaults or ())
    keywords = zip(stub.kwonlyargs, stub.kw_defaults, strict=True)
    assert {name.arg: ast.literal_eval(value) for name, value in keywords} == actual.kwonlydefaults
    assert op.name in lanewise.__all__


@each_op
def test_the_c_header_has_its_parameters(op):
    header = re.sub(
        r"/\*.*?\*/", "", (PACKAGE / "include/lanewise/c_api.h").read_text(), flags=re.S
    )
    owner = re.findall(rf"typedef (\w+) lanewise_{op.name}_options;", header)
    struct = owner[0] if owner else f"lanewise_{op.name}_options"
    (members,) = re.findall(rf"\{{([^{{}}]*)\}} {struct};", header)
    options = {
        row.name for row in op.parameters if not row.is_required and "modifier" not in row.name
    }
    assert set(re.findall(r"(\w+);", members)) == options - {"tuning", "portable", "out_dtype"} | {
        "size"
    }
    (parameters,) = re.findall(rf"lanewise_{op.name}\((.*?)\);", header, re.S)
    assert parameters.count("DLTensor") == sum(row.is_required for row in op.parameters)


@pytest.mark.parametrize(
    ("name", "released"),
    [
        ("softmax", "(Tensor x, float scale, bool log, str? tuning, bool portable) -> Tensor"),
        (
            "gemm",
            "(Tensor a, Tensor b, Tensor? c, float alpha, float beta, Tensor? bias, "
            "ScalarType? out_dtype, str? tuning, bool portable) -> Tensor",
        ),
        (
            "gemm_swiglu",
            "(Tensor x, Tensor w_gate, Tensor w_up, str activation, ScalarType? out_dtype, "
            "str? tuning, bool portable) -> Tensor",
        ),
        (
            "attention",
            "(Tensor q, Tensor k, Tensor v, bool causal, float? scale, Tensor? kv_lengths, "
            "int? window_left, int? window_right, bool top_left, Tensor? query_offsets, "
            "Tensor? key_offsets, Tensor? page_table, float? soft_cap, Tensor? alibi_slopes, "
            "str? tuning, bool portable, bool with_lse) -> (Tensor, Tensor)",
        ),
    ],
)
def test_pytorchs_schemas_only_grow(name, released):
    today = getattr(torch.ops.lanewise, name).default._schema
    assert today.is_backward_compatible_with(torch._C.parse_schema(f"lanewise::{name}{released}"))


def test_pytorchs_ops_take_options_by_name(normal):
    x = normal(3, 8, dtype=torch.float32)
    torch.testing.assert_close(torch.ops.lanewise.softmax(x, log=True), x.log_softmax(-1))
    torch.testing.assert_close(torch.ops.lanewise.softmax(x), x.softmax(-1))


def test_an_option_of_the_wrong_type_is_named(normal):
    with pytest.raises(TypeError, match="'scale' must be a number, not str"):
        lanewise.softmax(normal(2), scale="2")
    with pytest.raises(TypeError, match="unexpected keyword argument 'causal'"):
        lanewise.softmax(normal(2), causal=True)
