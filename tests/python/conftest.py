import contextlib
import os

import lanewise
import pytest
import torch


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    name = request.param
    if name == "cuda" and not torch.cuda.is_available():
        assert "LANEWISE_REQUIRE_GPU" not in os.environ, "no GPU"
        pytest.skip("no GPU")
    torch.manual_seed(0)
    torch.compiler.reset()
    with lanewise.simulate("sm_90a") if name == "cpu" else contextlib.nullcontext():
        yield name


@pytest.fixture
def gpu(device):
    if device != "cuda":
        pytest.skip("only for a GPU")


@pytest.fixture
def normal(device):
    return lambda *shape, dtype=torch.bfloat16: torch.randn(shape, device=device).to(dtype)
