import lanewise
import pytest
import torch


def test_the_calls_run_and_progress_counts_each_kernel_once(normal):
    x, w = normal(16, 64), normal(32, 64)
    results, reports = [], []

    def layers():
        results.extend(lanewise.gemm(x, w.T, portable=True) for _ in range(3))

    total = lanewise.warm_up(layers, progress=lambda *report: reports.append(report))
    assert total == lanewise.warm_up(lambda: lanewise.gemm(x, w.T, portable=True)) > 1
    assert reports == [(done, total) for done in range(total + 1)]
    torch.testing.assert_close(results[0], x @ w.T)


def test_errors_reach_the_caller(normal):
    x = normal(16, 64)

    def interrupt(done, total):
        if done:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        lanewise.warm_up(lambda: lanewise.gemm(x, x.T, portable=True), progress=interrupt)
    with pytest.raises(lanewise.ArgumentError, match="'b' has shape"):
        lanewise.warm_up(lambda: lanewise.gemm(x, x))
    with pytest.raises(TypeError, match="'calls' must be a function, not Tensor"):
        lanewise.warm_up(x)
