import os
import subprocess
import sys
from pathlib import Path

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
