"""Calls that could be wrong with no message, or fail with an unhelpful one."""

import subprocess
import sys
import warnings

import lanewise
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx


def compiled(function):
    return torch.compile(function, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("how", ["eager", "compiled", "gradient"])
def test_rows_outside_a_packed_batch_keep_what_they_held(normal, device, how):
    q = normal(8, 1, 64).requires_grad_(how == "gradient")
    offsets = torch.tensor([0, 4], dtype=torch.int32, device=device)
    out, lse = torch.full_like(q, 7), torch.full((8, 1), 7.0, device=device)

    def call(q, out, lse):
        lanewise.attention(q, q, q, query_offsets=offsets, key_offsets=offsets, out=out, lse=lse)

    (compiled(call) if how == "compiled" else call)(q, out, lse)
    rows = q[:4].detach().transpose(0, 1)[None]
    assert torch.equal(out[:4], lanewise.attention(rows, rows, rows)[0].transpose(0, 1))
    assert (out[4:] == 7).all() and (lse[4:] == 7).all() and (lse[:4] != 7).all()


def test_tracing_before_dispatch_records_the_op(normal):
    traced = make_fx(lambda x: lanewise.softmax(x), pre_dispatch=True)(normal(2, 8))
    x = normal(2, 8)
    assert torch.equal(traced(x), lanewise.softmax(x))


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_c_without_beta_is_ignored_with_a_warning(normal, wrap):
    x, w, bias = normal(4, 8), normal(16, 8), normal(16)
    with pytest.warns(UserWarning, match="'c' has no effect unless 'beta'"):
        result = wrap(lambda: lanewise.gemm(x, w.T, bias))()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert torch.equal(result, lanewise.gemm(x, w.T, bias, beta=0))
        assert torch.equal(result, lanewise.gemm(x, w.T))


def test_a_batch_axis_only_in_c(normal):
    a, b, c = normal(4, 8), normal(8, 16), normal(3, 4, 16)

    def call(out):
        return lanewise.gemm(a, b, c, beta=1, out=out)

    assert torch.equal(compiled(call)(torch.empty_like(c)), call(torch.empty_like(c)))


def test_a_flag_may_be_an_int(normal):
    q = normal(1, 1, 4, 64)
    assert torch.equal(lanewise.attention(q, q, q, 1), lanewise.attention(q, q, q, True))


@pytest.mark.parametrize("name", ["float8_e4m3fnuz", "float64", "complex64"])
def test_an_unsupported_type_is_named(normal, name):
    with pytest.raises(lanewise.ArgumentError, match=f"'x': its type, {name},"):
        lanewise.softmax(normal(8, dtype=getattr(torch, name)))


def test_fp8_is_refused_where_wider_floats_are_needed(normal):
    with pytest.raises(lanewise.ArgumentError, match="'x' is e4m3 but must be"):
        lanewise.softmax(normal(8, dtype=torch.float8_e4m3fn))


def test_booleans_are_refused_where_numbers_are_needed(normal):
    with pytest.raises(lanewise.ArgumentError, match="'x' is boolean"):
        lanewise.softmax(normal(8) > 0)


def test_meta_tensors_give_the_shape():
    a = torch.empty(3, 4, 8, dtype=torch.bfloat16, device="meta")
    result = lanewise.gemm(a, a.mT, out_dtype=torch.float32)
    assert (result.shape, result.dtype, result.is_meta) == ((3, 4, 4), torch.float32, True)


def test_cupy_is_not_asked_to_wait():
    asked = []

    def export(self, stream=None, **_):
        asked.append(stream)
        return self.held.numpy().__dlpack__()

    x = type("ndarray", (), {"__module__": "cupy", "__dlpack__": export, "held": torch.zeros(4)})()
    with lanewise.simulate():
        lanewise.softmax(x, out=x)
    assert asked == [-1, -1] and x.held.tolist() == [0.25] * 4


def test_a_pytorch_without_the_exchange_api_keeps_to_its_stream(device):
    program = """
import lanewise, sys, torch
torch.Tensor.__dlpack_c_exchange_api__ = None
x = torch.nn.Parameter(torch.zeros(4, device=sys.argv[1]))
torch.set_grad_enabled(False)
if x.is_cuda:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = lanewise.softmax(x)
    graph.replay()
else:
    with lanewise.simulate():
        y = lanewise.softmax(x)
assert y.tolist() == [0.25] * 4
"""
    subprocess.run([sys.executable, "-c", program, device], check=True)


def test_calls_keep_to_a_green_context(gpu):
    x = torch.zeros(4, 600000, device="cuda")
    lanewise.softmax(x)
    torch.cuda.synchronize()
    context = torch.cuda.green_contexts.GreenContext.create(32, 0)
    context.set_context()
    try:
        for column in range(10):
            torch.cuda._sleep(10_000_000)
            x.zero_()[:, column] = 100
            assert lanewise.softmax(x)[:, column].tolist() == [1] * 4
    finally:
        context.pop_context()
