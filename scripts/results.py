"""The benchmarks' JSON."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

RATIO = "ratio_to_"
PEERS = {
    "copy": "a plain copy",
    "cublas": "cuBLASLt",
    "cublas+activation": "cuBLASLt, then an activation kernel",
    "cudnn": "cuDNN",
    "library": "the library",
    "eager": "PyTorch eager",
    "compile": "torch.compile",
    "triton": "Triton",
    "plain": "the plain GEMM",
    "unfused": "the GEMM, then a second kernel",
}
# The headline comparisons: family, title and peer.
HEADLINES = [
    ("softmax", "Softmax", "copy"),
    ("gemm", "GEMM", "cublas"),
    ("gemm_swiglu", "GEMM+SwiGLU", "cublas"),
    ("attention", "Attention", "cudnn"),
    ("decode", "Attention, decoding", "cudnn"),
]


@dataclass
class Case:
    family: str
    name: str
    unit: str
    rate: float
    peers: dict[str, float]

    def ratio(self, peer: str) -> float:
        return self.rate / self.peers[peer]


def read_cases(paths: list[Path]) -> list[Case]:
    cases = {}
    for path in paths:
        try:
            for run in json.loads(path.read_bytes())["benchmarks"]:
                if run.get("error_occurred"):
                    sys.exit(f"{path}: {run['name']} failed, so there is nothing to report")
                family, name = run["name"].split("/iterations:")[0].split("/", 1)
                peers = [key.removeprefix(RATIO) for key in run if key.startswith(RATIO)]
                rates = {peer: run[peer] for peer in sorted(peers, key=list(PEERS).index)}
                cases[family, name] = Case(family, name, run["label"], run["lanewise"], rates)
        except (OSError, ValueError, KeyError, TypeError) as error:
            sys.exit(f"{path} cannot be read as the output of lanewise_bench: {error!r}")
    return list(cases.values())
