import torch


def assert_close(actual, expected, roundings=1):
    assert actual.shape == expected.shape
    error = (actual.double() - expected.double()).abs()
    bound = roundings * max(torch.finfo(actual.dtype).eps, 1e-5)
    assert (error <= bound * (expected.abs() + expected.double().square().mean().sqrt())).all()


def attention(q, k, v, seen=None, scale=None, change=lambda scores: scores):
    """Gives the output and the log-sum-exp, in float64."""
    k, v = (t.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for t in (k, v))
    scores = change(q.double() @ k.mT * (scale or q.shape[-1] ** -0.5))
    if seen is not None:
        scores = scores.masked_fill(~seen, -torch.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


def swiglu(x, gate, up, activation=torch.nn.functional.silu):
    return activation(x.double() @ gate.double().T) * (x.double() @ up.double().T)


def assert_same_with_gradients(ours, theirs, *tensors):
    """Ours in the tensors' types, and theirs in float32."""
    given = [tensor.detach().requires_grad_() for tensor in tensors]
    exact = [tensor.detach().float().requires_grad_() for tensor in tensors]
    actual, expected = ours(*given), theirs(*exact)
    seed = torch.randn_like(expected).to(actual.dtype)
    for one, other in zip(
        (actual, *torch.autograd.grad(actual, given, seed)),
        (expected, *torch.autograd.grad(expected, exact, seed.float())),
        strict=True,
    ):
        assert one.shape == other.shape
        assert (one - other).norm() <= 0.02 * other.norm()
