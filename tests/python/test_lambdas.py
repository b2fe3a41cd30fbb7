"""Fused functions, epilogues and score modifiers. One function serves as its own reference."""

import lanewise
import pytest
import torch
from references import assert_same_with_gradients
from torch.nn import functional


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w,
        lambda x, w: torch.where(x > 0, functional.gelu(x, approximate="tanh"), x.exp() * w).sum(0),
        lambda x, w: (x * w).softmax(1).cumsum(-1).clamp(max=0.75),
        lambda x, w: torch.cat((x * w).chunk(2, -1)[::-1], -1).logsumexp(-1),
    ],
)
def test_a_fused_function_and_its_gradient(normal, function):
    assert_same_with_gradients(lanewise.fused(function), function, normal(3, 5, 24), normal(24))


def test_numbers_booleans_integers_and_several_results(normal):
    def function(x, mask, ids, factor):
        return x.masked_fill(~mask, 2) * factor + ids // 3 / 2, x > ids % 3, x.argmax(-1)

    given = normal(4, 9, dtype=torch.float32), normal(9) > 0, (normal(4, 9) * 9).long(), 1.5
    torch.testing.assert_close(lanewise.fused(function)(*given), function(*given))


def test_they_compile_for_any_length(normal):
    centred = lanewise.fused(lambda x, k: x - k * x.mean(-1, keepdim=True))

    def model(x, w):
        y = lanewise.gemm(centred(x, 1.0), w, epilogue=lambda product: product.tanh())[None, None]
        return lanewise.attention(y, y, y, modifier=lambda s, at: s + at.key / 8)

    compiled, w = torch.compile(model, fullgraph=True, backend="aot_eager"), normal(8, 16)
    for rows in (3, 5, 7):
        x = normal(rows, 8).requires_grad_()
        with torch.compiler.set_stance("fail_on_recompile" if rows == 7 else "default"):
            both = compiled(x, w), model(x, w)
        torch.testing.assert_close(*both)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in both))


def test_an_epilogue_and_its_gradient(normal):
    def epilogue(product, residual):
        return functional.gelu(product) + residual

    assert_same_with_gradients(
        lambda a, b, bias, r: lanewise.gemm(
            a, b, alpha=0.5, bias=bias, epilogue=epilogue, epilogue_inputs=[r]
        ),
        lambda a, b, bias, r: epilogue(0.5 * a @ b + bias, r),
        *(normal(*shape) for shape in ((20, 16), (16, 24), (24,), (20, 24))),
    )


def test_a_modifier_and_its_gradient(normal, device):
    table, place = normal(2, 40), torch.arange(20, device=device)

    def modifier(score, at, table):
        changed = 5 * torch.tanh(score / 5) + table[at.head, at.query - at.key + 20]
        return torch.where(at.key % 3 != 1, changed, -torch.inf)

    def expected(q, k):
        scores = 5 * torch.tanh(q @ k.mT / 20) + table[:, place[:, None] - place + 20]
        return scores.masked_fill(place % 3 == 1, -torch.inf).softmax(-1) @ k

    assert_same_with_gradients(
        lambda q, k: lanewise.attention(q, k, k, modifier=modifier, modifier_inputs=[table]),
        expected,
        normal(1, 2, 20, 16),
        normal(1, 2, 20, 16),
    )
    q = normal(1, 2, 20, 16)
    torch.testing.assert_close(
        lanewise.attention(q, q, q, modifier=lambda _, at: at.key <= at.own_key),
        lanewise.attention(q, q, q, causal=True),
    )


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, y: x if x > 0 else y, "torch.where"),
        (lambda x, y: x + y, r"\[3, 4\]"),
        (lambda x, y: x - x.sum(-1), "keepdim"),
        (lambda x, y: x * torch.ones(4), "pass it as an input"),
        (lambda x, y: x.lgamma(), "no 'lgamma'"),
        (lambda x, y: x << 1, "f32"),
    ],
)
def test_an_error_gives_the_line(normal, function, cause):
    line = function.__code__.co_firstlineno
    with pytest.raises(lanewise.ArgumentError, match=f"test_lambdas.py:{line}.*{cause}"):
        lanewise.fused(function)(normal(3, 4), normal(5))
