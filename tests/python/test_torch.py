"""Lanewise among PyTorch's own machinery."""

import os
import subprocess
import sys

import lanewise
import pytest
import references
import torch
from references import assert_close


def layer(x, w):
    heads = lanewise.gemm(x, w.T).view(1, -1, 1, 64).transpose(1, 2)
    mixed = lanewise.attention(heads, heads, heads, causal=True).reshape(-1, 64)
    return lanewise.softmax(lanewise.gemm_swiglu(mixed * 0.5, w, w))


def test_compiles_to_one_graph_for_any_length(normal):
    w = normal(64, 64) / 8
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for length in (20, 33):
        x = normal(length, 64)
        assert torch.equal(compiled(x, w), layer(x, w))


def test_outputs_are_written_under_compile(normal):
    q, out = normal(1, 2, 8, 64), normal(1, 2, 8, 64)
    lse = normal(1, 2, 8, dtype=torch.float32)
    torch.compile(lambda: lanewise.attention(q, q, q, out=out, lse=lse), fullgraph=True)()
    expected, sums = references.attention(q, q, q)
    assert_close(out, expected, 2)
    assert_close(lse, sums, 300)


def test_the_ops_keep_pytorchs_rules(normal):
    x, q, ops = normal(8, 16), normal(1, 8, 2, 64).transpose(1, 2), torch.ops.lanewise
    for op, arguments in [
        (ops.softmax, (x.T, 1.0, False, None, False)),
        (ops.gemm, (x, x.T, None, 1.0, 0.0, None, torch.float32, None, False)),
        (ops.gemm_swiglu, (x, x, x, "silu", None, None, False)),
        (ops.attention, (q, q, q, True, *[None] * 4, False, *[None] * 6, False, True)),
    ]:
        report = torch.library.opcheck(op, arguments)
        assert set(report.values()) == {"SUCCESS"}


def test_forward_mode_and_torch_func_are_errors(normal):
    x = normal(4, 8, dtype=torch.float32)
    for ask in (
        lambda: torch.func.jvp(lanewise.softmax, (x,), (x,)),
        lambda: torch.func.jvp(
            lambda x: torch.ops.lanewise.softmax(x, 1, False, None, False), (x,), (x,)
        ),
        lambda: torch.func.grad(lambda x: lanewise.softmax(x).sum())(x),
    ):
        with pytest.raises(lanewise.Error, match="cannot give a gradient"):
            ask()


def test_autograd_notices_an_overwritten_output(normal):
    w, saved = normal(4, 8).requires_grad_(), normal(4, 8)
    loss = (w * saved).sum()
    lanewise.softmax(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_parameters_and_inference_tensors(normal):
    w = torch.nn.Parameter(normal(8, 16))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            out = lanewise.gemm(w, w.T, out=normal(8, 8))
            assert_close(out, w.double() @ w.double().T)


def test_a_first_call_in_a_cuda_graph(gpu, normal):
    a, b = normal(200, 60, dtype=torch.float16), normal(60, 88, dtype=torch.float16)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = lanewise.gemm(a, b)
    for _ in range(2):
        a.normal_()
        graph.replay()
        assert_close(out, a.double() @ b.double())


def test_compiled_with_cuda_graphs(gpu, normal):
    compiled, w = torch.compile(layer, mode="reduce-overhead", fullgraph=True), normal(64, 64) / 8
    for _ in range(4):
        x = normal(50, 64)
        assert torch.equal(compiled(x, w), layer(x, w))


def test_calls_follow_the_current_stream(gpu, normal):
    x = normal(64, 512)
    lanewise.softmax(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()) as _:
        torch.cuda._sleep(200_000_000)
        y = lanewise.softmax(x.zero_())
        assert not torch.cuda.current_stream().query()
        assert (y == 1 / 512).all()


def run_python(source, **variables):
    result = subprocess.run(
        [sys.executable, "-c", source], env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_other_allocators(gpu, allocator):
    source = """import lanewise, torch
x = torch.zeros(20000, 4096, device='cuda')
print(bool((lanewise.softmax(x) == 2 ** -12).all()))"""
    assert run_python(source, PYTORCH_CUDA_ALLOC_CONF=allocator) == "True\n"


def test_without_pytorch():
    source = """import sys; sys.modules['torch'] = None
import lanewise, numpy
with lanewise.simulate(): print(lanewise.softmax(numpy.zeros(2, 'f')))"""
    assert run_python(source) == "[0.5 0.5]\n"


@pytest.mark.parametrize("order", ["lanewise, triton", "triton, lanewise"])
def test_beside_tritons_own_llvm(order, tmp_path):
    (tmp_path / "both.py").write_text(f"""import {order}, torch
from triton.backends.compiler import GPUTarget

@triton.jit
def kernel(x):
    triton.language.store(x, 1)

source = triton.compiler.ASTSource(kernel, {{'x': '*i32'}})
print('st.global' in triton.compile(source, GPUTarget('cuda', 90, 32)).asm['ptx'])
if torch.cuda.is_available():
    assert lanewise.softmax(torch.ones(1, device='cuda')).item() == 1
""")
    caches = {"TRITON_CACHE_DIR": str(tmp_path), "LANEWISE_CACHE_MB": "0"}
    assert (
        run_python(f"import runpy; runpy.run_path({str(tmp_path / 'both.py')!r})", **caches)
        == "True\n"
    )


def test_vmap_tracing_and_lazy_negation_see_the_op(normal):
    x, y = normal(2, 3, 8, dtype=torch.float32), normal(2, 3, 8, dtype=torch.float32)
    assert_close(torch.vmap(lanewise.softmax, 1)(x), x.transpose(0, 1).softmax(-1))
    if hasattr(torch.jit, "trace"):
        assert_close(torch.jit.trace(lambda t: lanewise.softmax(t), x)(y), y.softmax(-1))
    assert_close(lanewise.softmax(torch.complex(x, y).conj().imag), (-y).softmax(-1))
