"""Autograd, against PyTorch's own in float64."""

import lanewise
import pytest
import torch
from torch.nn import functional

eager_and_compiled = pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: torch.compile(f, fullgraph=True)], ids=["eager", "compiled"]
)


def check(ours, theirs, *inputs, tolerance=0.012):
    """Both results, and each float input's gradient."""
    found = []
    for function, dtype in ((ours, None), (theirs, torch.float64)):
        own = [
            t.detach().to(dtype or t.dtype).requires_grad_() if t.is_floating_point() else t
            for t in inputs
        ]
        results = function(*own)
        results = results if isinstance(results, tuple) else (results,)
        generator = torch.Generator().manual_seed(1)
        seeds = [torch.randn(r.shape, generator=generator).bfloat16().to(r) for r in results]
        floats = [t for t in own if t.requires_grad]
        found.append([*results, *torch.autograd.grad(results, floats, seeds)])
    for i, (actual, expected) in enumerate(zip(*found, strict=True)):
        assert actual.shape == expected.shape, i
        assert (actual - expected).norm() <= tolerance * expected.norm(), i


@pytest.mark.parametrize("log", [False, True])
def test_softmax(normal, log):
    theirs = torch.log_softmax if log else torch.softmax
    check(
        lambda x: lanewise.softmax(x, scale=-0.5, log=log),
        lambda x: theirs(x * -0.5, -1),
        normal(2, 3, 77, dtype=torch.float32),
        tolerance=1e-5,
    )


@eager_and_compiled
@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
def test_norms_with_a_residual(normal, wrap, name):
    def ours(x, weight, bias, residual):
        total = torch.empty_like(x)
        return getattr(lanewise, name)(x, weight, bias, residual=residual, sum=total), total

    def theirs(x, weight, bias, residual):
        return getattr(functional, name)(x + residual, [40], weight, eps=1e-5) + bias, x + residual

    check(wrap(ours), theirs, normal(2, 5, 40), normal(40), normal(40), normal(2, 5, 40))


def test_a_wider_residual_gets_a_wider_gradient(normal):
    x, residual = normal(3, 8, dtype=torch.float16), normal(3, 8, dtype=torch.float32)
    out = lanewise.rms_norm(x, residual=residual.requires_grad_(), sum=torch.empty_like(x))
    (ours,) = torch.autograd.grad(out, residual, x)
    (theirs,) = torch.autograd.grad(
        functional.rms_norm(x + residual, [8], eps=1e-5), residual, x.float()
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


def test_a_loss_for_each_row_is_not_scaled_from_the_callers_own_gradients(normal, device):
    labels = torch.arange(8, device=device)
    check(
        lambda x, w: lanewise.linear_cross_entropy(
            x, w, labels, reduction="none", d_x=torch.empty_like(x), d_weight=torch.empty_like(w)
        ),
        lambda x, w: functional.cross_entropy(x @ w.T, labels, reduction="none"),
        normal(8, 8) / 2,
        normal(8, 8),
    )


def test_a_norm_with_nothing_else(normal):
    check(lanewise.layer_norm, lambda x: functional.layer_norm(x, [33]), normal(7, 33))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weighted", [False, True])
def test_cross_entropy(normal, device, reduction, smoothing, weighted):
    labels = torch.tensor([3, 7, 0, 49, 7, 1], device=device)
    weight = normal(50, dtype=torch.float32).abs() if weighted else None
    options = {"ignore_index": 7, "reduction": reduction, "label_smoothing": smoothing}
    check(
        lambda x: lanewise.cross_entropy(x, labels, weight, **options),
        lambda x: functional.cross_entropy(
            x, labels, weight.double() if weighted else None, **options
        ),
        normal(6, 50, dtype=torch.float32),
        tolerance=1e-5,
    )


@eager_and_compiled
@pytest.mark.parametrize(
    ("dtype", "reduction"),
    [(torch.bfloat16, "mean"), (torch.float16, "sum"), (torch.bfloat16, "none")],
)
def test_linear_cross_entropy(normal, device, wrap, dtype, reduction):
    labels = torch.tensor([3, -100, 0, 49, 7, 1, 1], device=device)
    check(
        wrap(
            lambda x, w: lanewise.linear_cross_entropy(
                x, w, labels, reduction=reduction, logits_bytes=400
            )
        ),
        lambda x, w: functional.cross_entropy(x @ w.T, labels, reduction=reduction),
        normal(7, 16, dtype=dtype) / 4,
        normal(50, 16, dtype=dtype),
    )


def test_a_loss_whose_graph_is_kept_gives_its_gradient_again(normal, device):
    x = (normal(7, 16, dtype=torch.bfloat16) / 4).requires_grad_()
    labels = torch.arange(7, device=device)
    loss = lanewise.linear_cross_entropy(x, normal(50, 16, dtype=torch.bfloat16), labels)
    (once,) = torch.autograd.grad(loss, x, retain_graph=True)
    (twice,) = torch.autograd.grad(2 * loss, x, retain_graph=True)
    (last,) = torch.autograd.grad(4 * loss, x)
    assert once.any()
    assert torch.equal(twice, 2 * once)
    assert torch.equal(last, 4 * once)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_on_part_of_each_head(normal, interleaved):
    angles = normal(5, 1, 8, dtype=torch.float32)
    cos, sin = angles.cos(), angles.sin()

    def theirs(x):
        a, b = (x[..., 0:16:2], x[..., 1:16:2]) if interleaved else (x[..., :8], x[..., 8:16])
        turned = torch.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2)
        return torch.cat([turned.flatten(-2), x[..., 16:]], -1)

    check(
        lambda x: lanewise.rotary(x, cos, sin, interleaved=interleaved), theirs, normal(2, 5, 3, 24)
    )


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((9, 16), (16, 24)),
        ((2, 9, 16), (16, 24)),
        ((9, 16), (2, 16, 24)),
        ((1, 9, 16), (2, 16, 24)),
        ((1, 9, 16), (16, 24)),
    ],
)
def test_gemm(normal, a, b):
    check(
        lambda a, b, c, bias: lanewise.gemm(a, b, c, 0.5, 2.0, bias, out_dtype=torch.float32),
        lambda a, b, c, bias: 0.5 * a @ b + 2 * c + bias,
        normal(*a),
        normal(*b),
        normal(9, 1),
        normal(24),
    )


@pytest.mark.parametrize("wrap", [lambda f: f, torch.compile], ids=["eager", "compiled"])
def test_gemm_adds_to_existing_gradients(normal, wrap):
    a, b, d_out, bias = normal(9, 16), normal(16, 24), normal(9, 24), normal(24)
    d_b, d_bias = (
        torch.ones_like(b, dtype=torch.float32),
        torch.ones_like(bias, dtype=torch.float32),
    )
    wrap(lanewise.gemm_backward)(a, b, d_out, bias=bias, d_b=d_b, d_bias=d_bias, accumulate=True)
    torch.testing.assert_close(d_b, a.float().T @ d_out.float() + 1)
    torch.testing.assert_close(d_bias, d_out.float().sum(0) + 1)


@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_tanh"])
def test_gemm_swiglu(normal, activation):
    def theirs(x, gate, up):
        z = x @ gate.T
        approximate = "tanh" if activation == "gelu_tanh" else "none"
        gated = (
            functional.silu(z)
            if activation == "silu"
            else functional.gelu(z, approximate=approximate)
        )
        return gated * (x @ up.T)

    check(
        lambda x, gate, up: lanewise.gemm_swiglu(x, gate, up, activation=activation),
        theirs,
        normal(2, 9, 16),
        normal(24, 16),
        normal(24, 16),
    )


@eager_and_compiled
def test_swiglu_mlp(normal, wrap):
    check(
        wrap(lanewise.swiglu_mlp),
        lambda x, gate, up, down: (functional.silu(x @ gate.T) * (x @ up.T)) @ down.T,
        normal(9, 16),
        normal(40, 16),
        normal(40, 16),
        normal(24, 40),
    )


@pytest.mark.parametrize("bias_shape", [(2, 4, 70, 80), (4, 1, 80), (2, 1, 70, 1)])
def test_attention_with_a_bias_sinks_and_a_cap(normal, device, bias_shape):
    def ours(q, k, v, bias, sinks):
        lse = torch.empty(q.shape[:3], device=device)
        return lanewise.attention(q, k, v, True, soft_cap=4.0, bias=bias, sinks=sinks, lse=lse), lse

    def theirs(q, k, v, bias, sinks):
        k, v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
        scores = 4 * torch.tanh(q @ k.mT / 16) + bias
        scores = scores.masked_fill(
            ~torch.ones(70, 80, dtype=torch.bool, device=device).tril(10), -torch.inf
        )
        scores = torch.cat([scores, sinks.view(4, 1, 1).expand(2, 4, 70, 1)], -1)
        return scores.softmax(-1)[..., :-1] @ v, scores.logsumexp(-1)

    check(
        ours,
        theirs,
        normal(2, 4, 70, 16),
        normal(2, 2, 80, 16),
        normal(2, 2, 80, 24),
        normal(*bias_shape),
        normal(4),
    )


def test_attention_with_dropout(normal, device):
    options = {"dropout": 0.3, "dropout_seed": torch.tensor(5, device=device)}
    q, k, v = (normal(2, 2, 72, 72) for _ in range(3))
    identity = torch.eye(72, device=device).bfloat16().expand_as(v)
    kept = lanewise.attention(q * 0, k, identity, **options) != 0
    check(
        lambda q, k, v, bias: lanewise.attention(q, k, v, bias=bias, **options),
        lambda q, k, v, bias: ((q @ k.mT / 72**0.5 + bias).softmax(-1) * kept / 0.7) @ v,
        q,
        k,
        v,
        normal(72, 72),
    )


@pytest.mark.parametrize("deterministic", [False, True])
def test_attention_follows_pytorchs_choice_of_determinism(normal, deterministic):
    calls = []

    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            if "attention" in function.name():
                names = [each.name for each in function._schema.arguments]
                calls.append(dict(zip(names, arguments, strict=False)).get("deterministic", True))
            return function(*arguments, **options or {})

    q = normal(1, 1, 8, 16).requires_grad_()
    out = lanewise.attention(q, q, q)
    torch.use_deterministic_algorithms(deterministic)
    try:
        with Watch():
            out.sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert calls == [deterministic]


def test_the_custom_op_finds_its_own_log_sum_exp(normal):
    check(
        lambda q, k, v: torch.ops.lanewise.attention(q, k, v)[0],
        functional.scaled_dot_product_attention,
        *(normal(1, 2, 9, 16) for _ in range(3)),
    )


def test_what_has_no_gradient_is_an_error(normal, device):
    x, w = normal(4, 16).requires_grad_(), normal(8, 16)
    labels = torch.arange(4, device=device)
    heads = x.view(1, 1, 4, 16)

    def twice(loss):
        torch.autograd.grad(loss, x, create_graph=True)[0].float().sum().backward()

    def paged():
        table = torch.zeros(1, 1, dtype=torch.int32, device=device)
        lanewise.attention(heads, heads, heads, page_table=table).sum().backward()

    def part_of_an_output():
        rows = x.view(4, 1, 16)
        offsets = torch.tensor([0, 2], dtype=torch.int32, device=device)
        tables = {"query_offsets": offsets, "key_offsets": offsets}
        lanewise.attention(rows, rows, rows, **tables, out=rows * 2).sum().backward()

    for reason, ask in [
        ("'out' of attention", part_of_an_output),
        ("second derivative", lambda: twice(lanewise.softmax(x)[0, 0])),
        ("second derivative", lambda: twice(lanewise.linear_cross_entropy(x, w, labels))),
        (
            "'cos' of rotary",
            lambda: lanewise.rotary(w[:4], x[:, :8], x[:, 8:].detach()).sum().backward(),
        ),
        ("paged cache", paged),
    ]:
        with pytest.raises(lanewise.Error, match=f"cannot give a gradient for .*{reason}"):
            ask()


@eager_and_compiled
def test_a_whole_layer(normal, device, wrap):
    labels = torch.arange(12, device=device)

    def ours(x, scale, w, gate, up):
        heads = lanewise.gemm(lanewise.rms_norm(x, scale), w.T).view(1, 12, 2, 8).transpose(1, 2)
        mixed = lanewise.attention(heads, heads, heads, causal=True).transpose(1, 2).reshape(12, 16)
        return lanewise.cross_entropy(lanewise.gemm_swiglu(mixed, gate, up), labels)

    def theirs(x, scale, w, gate, up):
        heads = (functional.rms_norm(x, [16], scale, 1e-5) @ w.T).view(1, 12, 2, 8).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        mixed = mixed.transpose(1, 2).reshape(12, 16)
        return functional.cross_entropy(functional.silu(mixed @ gate.T) * (mixed @ up.T), labels)

    weights = [normal(16, 16) / 4 for _ in range(3)]
    check(wrap(ours), theirs, normal(12, 16), normal(16), *weights, tolerance=0.03)
