import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_layers.py"


@pytest.mark.parametrize(
    ("file", "included", "allowed"),
    [
        ("src/levels/a.cpp", "src/support/b.hpp", True),
        ("src/levels/a.cpp", "kernels/softmax/tuning.hpp", False),
        ("src/support/a.cpp", "src/levels/b.hpp", False),
        ("src/unlisted/a.cpp", "src/support/b.hpp", False),
        ("kernels/gemm/call.cpp", "src/support/b.hpp", True),
        ("kernels/gemm/sm90.cpp", "src/support/b.hpp", False),
        ("kernels/gemm/sm90.cpp", "kernels/gemm/tuning.hpp", False),
        ("kernels/gemm/call.cpp", "kernels/softmax/call.hpp", False),
        ("include/lanewise/dsl/sm90/a.hpp", "include/lanewise/dsl/sm100/b.hpp", False),
        ("include/lanewise/levels/a.hpp", "include/lanewise/ops/b.hpp", False),
    ],
)
def test_an_include_that_runs_the_wrong_way_is_named(tmp_path, file, included, allowed):
    for path, text in [(included, ""), (file, f'#include "{included.split("/", 1)[1]}"\n')]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    result = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True)
    assert result.returncode == (0 if allowed else 1)
    assert result.stderr == ("" if allowed else f"{file} may not include {included}\n")
