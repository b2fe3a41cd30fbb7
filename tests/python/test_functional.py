"""lanewise.nn.functional beside its namesakes, and as a citizen of PyTorch."""

import subprocess
import sysconfig

import lanewise
import pytest
import torch
from lanewise.nn import functional as ours
from references import assert_same_with_gradients
from torch.nn import functional as theirs
from torch.utils.flop_counter import FlopCounterMode

SDPA = "scaled_dot_product_attention"


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("linear", [(24,), (5, 24), (5,)], {}),
        ("linear", [(2, 1, 3, 2, 24), (16, 24)], {}),
        ("linear", [(2, 3, 24), (24,)], {}),
        ("softmax", [(2, 5, 3)], {"dim": 1}),
        ("log_softmax", [(2, 1, 2, 3, 9)], {"dim": -1, "dtype": torch.float32}),
        ("rms_norm", [(3, 2, 4, 8)], {"normalized_shape": (4, 8)}),
        ("layer_norm", [(3, 20)], {"normalized_shape": [20], "eps": 0.1}),
        (SDPA, [(5, 12), (9, 12), (9, 3)], {"is_causal": True}),
        (SDPA, [(2, 2, 4, 5, 8), (1, 2, 2, 7, 8), (2, 2, 7, 8)], {"enable_gqa": True}),
        (SDPA, [(2, 5, 8), (1, 7, 8), (2, 7, 8), (5, 7)], {"scale": -0.5}),
    ],
)
def test_it_gives_what_pytorch_gives(normal, name, shapes, options):
    assert_same_with_gradients(
        lambda *t: getattr(ours, name)(*t, **options),
        lambda *t: getattr(theirs, name)(*t, **options),
        *(normal(*shape) for shape in shapes),
    )


def test_boolean_masks_and_losses(normal, device):
    mask = normal(2, 1, 5, 7) > -1
    assert_same_with_gradients(
        lambda q, k: getattr(ours, SDPA)(q, k, k, mask),
        lambda q, k: getattr(theirs, SDPA)(q, k, k, mask),
        normal(2, 3, 5, 8),
        normal(2, 3, 7, 8),
    )
    target = torch.randint(-1, 6, (2, 4), device=device)
    assert_same_with_gradients(
        lambda x: ours.cross_entropy(x, target, ignore_index=-1, reduction="none"),
        lambda x: theirs.cross_entropy(x, target, ignore_index=-1, reduction="none"),
        normal(2, 6, 4),
    )
    assert_same_with_gradients(
        lambda x, w: ours.linear_cross_entropy(x, w, target, -1),
        lambda x, w: theirs.cross_entropy((x @ w.T).mT, target, ignore_index=-1),
        normal(2, 4, 8),
        normal(6, 8),
    )


def test_dropout_follows_pytorchs_seed(normal):
    q = normal(1, 1, 16, 8)

    def draw(seed):
        torch.manual_seed(seed)
        return getattr(ours, SDPA)(q, q, q, dropout_p=0.5)

    assert torch.equal(draw(1), draw(1))
    assert not torch.equal(draw(1), draw(2))


def test_autocast_gives_pytorchs_types(normal, device):
    x, w = (normal(8, 8, dtype=torch.float32).requires_grad_() for _ in range(2))

    def results(functions):
        y = functions.linear(x, w, w[0])
        return (
            y,
            functions.softmax(y, 0),
            functions.layer_norm(y, [8]),
            getattr(functions, SDPA)(x, y, y),
        )

    with torch.autocast(device, torch.bfloat16):
        for actual, expected in zip(results(ours), results(theirs), strict=True):
            torch.testing.assert_close(actual, expected, rtol=0.03, atol=0.05)
        total = lanewise.gemm(x, w).sum()
    assert torch.autograd.grad(total, w)[0].dtype == torch.float32


def test_what_it_cannot_do_is_named(normal):
    x = normal(4, 2, 8)
    for call, cause in (
        (lambda: ours.linear(x.float(), x[0].float()), "autocast"),
        (lambda: ours.cross_entropy(x, x), "probabilities"),
        (lambda: getattr(ours, SDPA)(x, x[:2], x[:2]), "enable_gqa"),
        (lambda: ours.rms_norm(x, [4]), "does not end in"),
    ):
        with pytest.raises(lanewise.ArgumentError, match=cause):
            call()


def test_the_profiler_and_the_flop_counter_see_the_ops(normal):
    x, w = normal(2, 2, 4, 8).requires_grad_(), normal(16, 8).requires_grad_()
    with torch.profiler.profile() as profile:
        lanewise.softmax(normal(3))
    assert "lanewise::softmax" in {event.name for event in profile.events()}
    with FlopCounterMode(display=False) as counter:
        ours.linear(lanewise.attention(x, x, x), w).sum().backward()
    assert counter.get_total_flops() == 3 * 2 * 16 * 8 * 16 + 7 * 2 * 16 * 4 * 8


def test_another_scale_or_window_does_not_compile_again(normal):
    def attend(q, scale, window):
        return lanewise.attention(q, q, q, causal=True, scale=scale, window_left=window)

    compiled, q = torch.compile(attend, fullgraph=True), normal(1, 1, 20, 8).requires_grad_()
    for i in range(2, 6):
        with torch.compiler.set_stance("default" if i < 4 else "fail_on_recompile"):
            actual, expected = compiled(q, 0.1 * i, i), attend(q, 0.1 * i, i)
        assert torch.equal(actual, expected)
        gradients = (torch.autograd.grad(y.sum(), q) for y in (actual, expected))
        # The compiler adds q's three gradients with one rounding less.
        torch.testing.assert_close(*gradients, atol=0.02, rtol=0.02)


def test_the_package_has_the_tool():
    command = [f"{sysconfig.get_path('scripts')}/lanewise", "layout", "(2,2):(2,1)", "--offsets"]
    assert subprocess.check_output(command, text=True).endswith("0 2 1 3\n")
