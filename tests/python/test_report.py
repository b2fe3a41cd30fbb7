import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parents[2]


def result(name, **peers):
    ratios = {f"ratio_to_{peer}": 300 / rate for peer, rate in peers.items()}
    return {"name": name, "label": "GB/s", "lanewise": 300, **peers, **ratios}


def test_the_lessons_hopper_gemm_stays_short():
    lines = (ROOT / "examples/hopper_gemm.hpp").read_text().splitlines()
    assert sum(bool(line.strip()) and not line.strip().startswith("//") for line in lines) <= 60


def test_tables_and_charts_follow_the_results_and_short_kernels_stay_short(tmp_path):
    for folder in ("docs", "examples", "kernels"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "README.md", tmp_path)
    peers = {
        "copy": 400,
        "cublas": 300,
        "cudnn": 250,
        "library": 310,
        "floor": 375,
        "invariant": 200,
    }
    limits = {
        "tensor_softmax/bf16/32768x4096": 4,
        "block_softmax/bf16/32768x4096": 12,
        "block_gemm/4096x4096x4096": 20,
        "tensor_gemm_swiglu/8192x8192x2048": 3,
        "block_attention/d128/causal/s4096": 40,
    }
    names = [f"{op}/<a&b>" for op in ("softmax", "gemm", "gemm_swiglu", "attention", "decode")]
    names += ["random_log/8x8x8", "random_even/8x8x8", "mixed/<c&d>"]
    results = tmp_path / "results.json"
    results.write_text(json.dumps({"benchmarks": [result(n, **peers) for n in [*names, *limits]]}))
    subprocess.run(
        [sys.executable, ROOT / "scripts/report.py", results, "--root", tmp_path], check=True
    )

    readme = (tmp_path / "README.md").read_text()
    assert "| Softmax | a plain copy | 1 | 0.750 |" in readme
    assert "| GEMM, random uniform extents | cuBLASLt | 1 | 1.000 |" in readme
    assert "<a&b>" in ElementTree.parse(tmp_path / "docs/performance.svg").getroot().itertext()
    sweeps = ElementTree.parse(tmp_path / "docs/sweeps.svg").getroot()
    assert "worst 0.800, at <c&d>" in sweeps.itertext()
    assert len(sweeps.findall("{*}circle")) == 4
    performance = (tmp_path / "docs/performance.md").read_text()
    assert "| Attention, mixed batches | the hardware's floor | 1 | 0.800 |" in performance
    assert "| Attention, many short sequences | the best of cuDNN and PyTorch | 10 |" in performance
    data = (tmp_path / "docs/performance.csv").read_text()
    assert "softmax,<a&b>,GB/s,300,copy,0.750,," in data and "\nrows_forward," in data
    chart = (tmp_path / "docs/lines-and-speed.svg").read_text()
    lines = map(int, re.findall(r">(?:tensor|block), (\d+)<", chart))
    assert all(0 < count <= limit for count, limit in zip(lines, limits.values(), strict=True))
