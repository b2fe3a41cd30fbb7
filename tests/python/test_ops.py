import lanewise
import numpy
import pytest
import references
import torch
from references import assert_close


def test_softmax(normal):
    x = normal(3, 5, 781)
    assert_close(lanewise.softmax(x), x.double().softmax(-1))
    assert_close(lanewise.softmax(x.mT, scale=2, log=True), (2 * x.double().mT).log_softmax(-1))
    expected = x.double().softmax(-1)
    assert lanewise.softmax(x, out=x, tuning="threads=32 values=32 cluster=1") is x
    assert_close(x, expected)
    assert lanewise.softmax(normal(0, 7)).shape == (0, 7)


def test_gemm(normal):
    a, b, c, bias = normal(2, 40, 60), normal(60, 24), normal(40, 24), normal(24)
    product = a.double() @ b.double()
    assert_close(lanewise.gemm(a, b), product)
    assert_close(lanewise.gemm(a, b, c, 2, 3, bias), 2 * product + 3 * c.double() + bias.double())
    wide = lanewise.gemm(a[0], b, out_dtype=torch.float32, portable=True)
    assert wide.dtype == torch.float32
    assert_close(wide, product[0])
    canvas = torch.full((40, 32), 7.0, device=a.device, dtype=a.dtype)
    lanewise.gemm(a[1], b, out=canvas[:, :24], workspace=normal(1 << 14))
    assert_close(canvas[:, :24], product[1])
    assert (canvas[:, 24:] == 7).all()


def test_gemm_swiglu(normal):
    x, gate, up = normal(20, 64) / 4, normal(48, 64), normal(48, 64)
    assert_close(lanewise.gemm_swiglu(x, gate, up), references.swiglu(x, gate, up))
    expected = references.swiglu(x, gate, up, torch.nn.functional.gelu)
    assert_close(lanewise.gemm_swiglu(x, gate, up, activation="gelu"), expected)


def test_latent_attention_with_sinks(normal):
    q, cache, sinks = normal(2, 16, 1, 576), normal(2, 1, 20, 576), normal(16)

    def attend(q, cache):
        return lanewise.attention(q, cache, cache[..., :512], sinks=sinks)

    plain, sums = references.attention(q, cache, cache[..., :512])
    assert_close(attend(q, cache), plain * (sums - sinks[:, None]).sigmoid()[..., None], 2)
    assert torch.equal(torch.compile(attend, fullgraph=True)(q, cache), attend(q, cache))


def test_batch_invariant_rows_are_the_same_alone(normal):
    x, w = normal(70, 2048), normal(16, 2048) / 32
    q = x.view(1, 1, -1, 64)[:, :, :300]
    for call, rows in [
        (lambda x: lanewise.gemm(x, w.T, out_dtype=torch.float32, batch_invariant=True), x),
        (lambda x: lanewise.gemm_swiglu(x, w, w, out_dtype=torch.float32, batch_invariant=True), x),
        (lambda x: lanewise.attention(x, q, q, batch_invariant=True), q),
    ]:
        assert torch.equal(call(rows)[..., -1:, :], call(rows[..., -1:, :]))


def test_attention_and_its_options(normal, device):
    q, k, v = normal(2, 9, 4, 64).transpose(1, 2), normal(2, 2, 32, 64), normal(2, 2, 32, 64)
    i, j = torch.arange(9, device=device)[:, None], torch.arange(32, device=device)
    lengths, slopes = torch.tensor([32, 11], device=device).int(), torch.rand(4, device=device)

    def check(options, **meaning):
        lse = q.new_empty(2, 4, 9, dtype=torch.float32)
        out = lanewise.attention(q, k, v, lse=lse, **options)
        expected, sums = references.attention(q, k, v, **meaning)
        assert out.transpose(1, 2).is_contiguous()
        assert_close(out, expected, 2)
        assert_close(lse, sums, 300)

    check({"causal": True, "scale": 0.2}, seen=j <= i + 23, scale=0.2)
    check({"kv_lengths": lengths}, seen=j < lengths.view(2, 1, 1, 1))
    check({"window_left": 2, "window_right": 1, "top_left": True}, seen=(j >= i - 2) & (j <= i + 1))
    check(
        {"soft_cap": 2.0, "alibi_slopes": slopes},
        change=lambda s: 2 * (s / 2).tanh() - slopes.view(4, 1, 1) * (i + 23 - j).abs(),
    )

    bias, mask = normal(4, 9, 32), (j % 3 != 0).expand(2, 1, 1, 32)
    check({"bias": bias, "mask": mask}, seen=mask, change=lambda s: s + bias)

    expected = references.attention(q, k, v)[0]
    pages = torch.tensor([[1], [0]], device=device).int()
    assert_close(lanewise.attention(q, k.flip(0), v.flip(0), page_table=pages), expected, 2)
    rows = [t.transpose(1, 2).flatten(0, 1) for t in (q, k, v, expected)]
    starts = torch.arange(3, device=device).int()
    packed = lanewise.attention(*rows[:3], query_offsets=9 * starts, key_offsets=32 * starts)
    assert_close(packed, rows[3], 2)


def test_bad_arguments_are_named_and_the_next_call_works(normal, device):
    a, b = normal(64, 60), normal(60, 64)
    out = torch.full((64, 64), 7.0, device=device, dtype=a.dtype)
    elsewhere = a.cpu() if device == "cuda" else a.to("meta")
    for first, options, reason in [
        (a.int(), {}, "i32"),
        (a.double(), {}, "float64"),
        (a[0], {}, "must have 2 axes"),
        (elsewhere, {}, "'a'"),
        (out[:, :60], {}, "overlap"),
        (a, {"workspace": normal(8)}, "workspace"),
        (a, {"workspace": normal(0)}, "workspace"),
        (a, {"tuning": "fastest"}, "fastest"),
        (a, {"out_dtype": torch.float32}, "out_dtype"),
    ]:
        with pytest.raises(lanewise.ArgumentError, match=reason):
            lanewise.gemm(first, b, out=out, **options)
        assert (out == 7).all()
        assert_close(lanewise.gemm(a, b), a.double() @ b.double())
    with pytest.raises(TypeError, match="'b' must be a tensor"):
        lanewise.gemm(a, [[1.0]])


def test_cpu_tensors_need_the_simulator_and_a_known_target():
    with pytest.raises(lanewise.ArgumentError, match="on the CPU.*simulate"):
        lanewise.softmax(torch.ones(3))
    with pytest.raises(lanewise.ArgumentError, match="sm_75"), lanewise.simulate("sm_75"):
        pass
    assert lanewise.simulated_target() is None


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a", "sm_120"])
def test_numpy_arrays(target):
    a = numpy.ones((16, 24), numpy.float16)
    a.flags.writeable = False
    with lanewise.simulate(target):
        product = lanewise.gemm(a, a.T[::-1])
        with pytest.raises(TypeError, match="'out' must be a writable"):
            lanewise.softmax(a, out=a)
    assert isinstance(product, numpy.ndarray)
    assert (product == 24).all()


def test_cupy_arrays_on_their_stream(gpu):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.random.rand(4096, 4096, dtype=cupy.float32)
        y = lanewise.softmax(x @ x / 4096)
        assert cupy.allclose(y.sum(1), 1)
