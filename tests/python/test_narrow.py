"""FP8, FP4, integers, 4-bit weights and groups."""

import lanewise
import pytest
import torch

FP8 = torch.float8_e4m3fn


def compiled(function):
    return torch.compile(function, fullgraph=True, backend="aot_eager")


eager_and_compiled = pytest.mark.parametrize(
    "wrap", [lambda f: f, compiled], ids=["eager", "compiled"]
)


def distance(actual, expected):
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def in_full(x, scales):
    return lanewise.dequantize(x, scales, out_dtype=torch.float32).double()


@eager_and_compiled
@pytest.mark.parametrize(
    ("scaling", "scales_shape", "scales_type"),
    [
        ("tensor", (1, 1), torch.float32),
        ("row", (20, 1), torch.float32),
        ("block", (20, 3), torch.float32),
        ("tile", (1, 3), torch.float32),
        ("mx", (20, 9), torch.float8_e8m0fnu),
        ("nv", (20, 18), FP8),
    ],
)
def test_quantized_operands_multiply(normal, wrap, scaling, scales_shape, scales_type):
    def call(x, w):
        (a, of_a), (b, of_b) = lanewise.quantize(x, scaling), lanewise.quantize(w, scaling)
        restored = lanewise.dequantize(a, of_a)
        return lanewise.gemm(a, b.T, scale_a=of_a, scale_b=of_b.T), restored, of_a

    x, w = normal(20, 288), normal(24, 288)
    out, restored, scales = wrap(call)(x, w)
    assert (scales.shape, scales.dtype, out.dtype) == (scales_shape, scales_type, torch.bfloat16)
    assert distance(restored, x) < (0.12 if scaling == "nv" else 0.03)
    exact = [in_full(*lanewise.quantize(each, scaling)) for each in (x, w)]
    assert distance(out, exact[0] @ exact[1].T) < 0.003


@pytest.mark.parametrize("dtype", [FP8, torch.float8_e5m2])
def test_conversions_agree_with_pytorchs(device, dtype):
    x = torch.arange(-(1 << 15), 1 << 15, device=device).short().view(torch.bfloat16)
    largest = torch.finfo(dtype).max
    x = x.nan_to_num(0).clamp(-largest, largest)[None]
    narrow, scale = lanewise.quantize(x, "tensor", out_dtype=dtype)
    assert scale.item() == pytest.approx(1, abs=1e-6)
    assert torch.equal(narrow.view(torch.uint8), (x.float() / scale).to(dtype).view(torch.uint8))
    assert torch.equal(in_full(narrow, torch.ones_like(scale)), narrow.double())


@eager_and_compiled
def test_integers_and_floats_choose_the_results_type(normal, device, wrap):
    a, b = ((normal(*shape) * 30).to(torch.int8) for shape in ((5, 64), (64, 7)))
    exact = a.double() @ b.double()
    out = wrap(lambda: lanewise.gemm(a, b))()
    assert out.dtype == torch.int32 and torch.equal(out.double(), exact)
    half = torch.tensor(0.5, device=device)
    out = wrap(lambda: lanewise.gemm(a, b, scale_a=half, out_dtype=torch.float32))()
    assert torch.equal(out.double(), exact / 2)
    out = wrap(lambda: lanewise.gemm(a.float(), b.float(), allow_tf32=True))()
    assert out.dtype == torch.float32 and torch.equal(out.double(), exact)


@eager_and_compiled
def test_an_output_is_quantized_into_the_scales_given(normal, device, wrap):
    x, w, scales = normal(9, 64), normal(256, 64), torch.zeros(9, 2, device=device)
    out = wrap(lambda: lanewise.gemm_swiglu(x, w, w, out_scales=scales))()
    assert out.dtype == FP8
    assert distance(in_full(out, scales), lanewise.gemm_swiglu(x, w, w)) < 0.03


@eager_and_compiled
def test_4_bit_weights(normal, device, wrap):
    codes = torch.randint(16, (32, 192), dtype=torch.uint8, device=device)
    zeros, scales, x = codes[:, :3], normal(32, 3), normal(2, 5, 192)
    packed = wrap(lambda: lanewise.pack_4bit(codes, scales, zeros, group_size=64))()
    assert (packed.shape, packed.dtype) == ((32, 2, 18), torch.int32)
    weights = (codes.float() - zeros.repeat_interleave(64, 1)) * scales.repeat_interleave(64, 1)
    assert distance(wrap(lambda: lanewise.gemm_4bit(x, packed))(), x.float() @ weights.T) < 0.004

    pairs, powers = lanewise.quantize(weights, "mx", out_dtype=torch.float4_e2m1fn_x2)
    out = wrap(lambda: lanewise.gemm_4bit(x, lanewise.pack_4bit(pairs, powers)))()
    assert distance(out, x.double() @ in_full(pairs, powers).T) < 0.003


@eager_and_compiled
def test_groups_have_gradients(normal, device, wrap):
    offsets = torch.tensor([0, 7, 7, 20], dtype=torch.int32, device=device)
    tokens = torch.arange(20, dtype=torch.int32, device=device) * 3 % 10
    tensors = [normal(10, 16), normal(3, 24, 16), normal(3, 24, 16), normal(3, 24, 8)]
    group = torch.tensor([0] * 7 + [2] * 13, device=device)

    def ours(x, gate, up, down):
        hidden = lanewise.grouped_gemm_swiglu(x, gate, up, offsets, gather=tokens)
        return lanewise.grouped_gemm(hidden, down, offsets)

    def exact(x, gate, up, down):
        rows = x[tokens.long(), None]
        hidden = torch.nn.functional.silu(rows @ gate[group].mT) * (rows @ up[group].mT)
        return (hidden @ down[group])[:, 0]

    seed = normal(20, 8)
    results = []
    for function, dtype in ((wrap(ours), torch.bfloat16), (exact, torch.float64)):
        inputs = [each.detach().to(dtype).requires_grad_() for each in tensors]
        out = function(*inputs)
        results.append([out.detach(), *torch.autograd.grad(out, inputs, seed.to(dtype))])
    assert max(map(distance, *results)) < 0.01
    assert not results[0][2][1].any()


def test_tf32_has_gradients(normal):
    a, b = (normal(*shape).float().requires_grad_() for shape in ((5, 12), (12, 7)))
    ours = torch.autograd.grad(lanewise.gemm(a, b, allow_tf32=True).sum(), (a, b))
    torch.testing.assert_close(ours, torch.autograd.grad((a.double() @ b.double()).sum(), (a, b)))


def test_a_scale_is_never_left_out_of_a_gradient(normal, device):
    x, w = normal(4, 8).requires_grad_(), normal(8, 8)
    out = lanewise.gemm(x, w, global_scale=torch.tensor(2.0, device=device))
    with pytest.raises(lanewise.Error, match="gemm with 'global_scale'"):
        out.sum().backward()


@eager_and_compiled
def test_attention_reads_an_fp8_cache(normal, device, wrap):
    q, k, v = normal(2, 4, 1, 64), normal(2, 2, 50, 64, dtype=FP8), normal(2, 2, 50, 64, dtype=FP8)
    scales = torch.tensor([0.5, 2], device=device)
    out = wrap(lambda: lanewise.attention(q, k, v, k_scale=scales, v_scale=scales[0]))()
    wide = k.bfloat16() * scales.bfloat16()[:, None, None], v.bfloat16() / 2
    assert distance(out, lanewise.attention(q, *wide)) < 0.004
