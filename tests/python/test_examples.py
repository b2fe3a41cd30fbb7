import importlib
import os
import subprocess
import sys
from pathlib import Path

import lanewise
import pytest
import torch
import transformers

EXAMPLES = Path(__file__).parents[2] / "examples/pytorch"


def run(*command, **variables):
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_llama_on_the_simulator():
    assert run(sys.executable, EXAMPLES / "llama.py", "--simulate").count("from float32") == 2


def test_experts_on_the_simulator():
    assert "relative error 0.00" in run(sys.executable, EXAMPLES / "experts.py", "--simulate")


def test_experts_under_a_cuda_graph(gpu):
    assert "relative error 0.00" in run(sys.executable, EXAMPLES / "experts.py")


def test_training_follows_pytorch_on_the_simulator():
    assert "differ by at most 0." in run(
        sys.executable, EXAMPLES / "train.py", "--simulate", "--steps", "5"
    )


def test_a_kernel_of_your_own_against_the_installed_package(tmp_path):
    run("cmake", "-S", EXAMPLES, "-B", tmp_path, f"-DPython_EXECUTABLE={sys.executable}")
    run("cmake", "--build", tmp_path, "--parallel", "2")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    assert "right on" in run(sys.executable, EXAMPLES / "own_kernel.py", PYTHONPATH=path)


@pytest.mark.parametrize("case", ["static cache", "position_ids", "dropout", "padding"])
def test_llama_refuses_what_it_would_get_wrong(case, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    llama = importlib.import_module("llama")
    config = transformers.LlamaConfig(
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=1,
        vocab_size=16,
        attention_dropout=0.5,
    )
    model = transformers.LlamaForCausalLM(config).bfloat16().train(case == "dropout")
    llama.use_lanewise(model)
    options = {
        "static cache": {"past_key_values": transformers.StaticCache(config, max_cache_len=9)},
        "position_ids": {"position_ids": torch.tensor([[0, 1, 0, 1]]), "use_cache": False},
        "dropout": {},
        "padding": {"attention_mask": torch.tensor([[0, 1, 1, 1]])},
    }
    with lanewise.simulate(), torch.no_grad(), pytest.raises(ValueError, match=case):
        model(torch.tensor([[1, 2, 3, 4]]), **options[case])
