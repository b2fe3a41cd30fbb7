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
    "best": "the best of cuDNN and PyTorch",
    "library": "the library",
    "eager": "PyTorch eager",
    "compile": "torch.compile",
    "triton": "Triton",
    "flash": "FlashAttention-2",
    "plain": "the plain GEMM",
    "unfused": "the GEMM, then a second kernel",
    "floor": "the hardware's floor",
    "twin": "its twin",
    "invariant": "the batch-invariant call",
}
# The headline comparisons: family, title and peer.
HEADLINES = [
    ("softmax", "Softmax", "copy"),
    ("gemm", "GEMM", "cublas"),
    ("gemm_swiglu", "GEMM+SwiGLU", "cublas"),
    ("attention", "Attention", "cudnn"),
    ("decode", "Attention, decoding", "cudnn"),
]
RANDOM = [
    ("random_log", "GEMM, random log-uniform extents", "cublas"),
    ("random_even", "GEMM, random uniform extents", "cublas"),
]
SERVING = [
    ("layer_gemm", "GEMM, models' layers", "cublas"),
    ("layer_swiglu", "GEMM+SwiGLU, models' layers", "cublas"),
    ("long_k", "GEMM, small outputs with a long K", "cublas"),
    ("small_batched", "GEMM, batches of small odd matrices", "cublas"),
    ("invariant_gemm", "GEMM, batch-invariant", "library"),
    ("mixed", "Attention, mixed batches", "floor"),
    ("mixed", "Attention, mixed batches", "invariant"),
    ("latent", "Attention, MLA decoding", "floor"),
    ("single_key_pages", "Attention, pages of one key", "floor"),
    ("few_queries", "Attention, few queries on many keys", "best"),
    ("short_sequences", "Attention, many short sequences", "best"),
    ("biased", "Attention with a bias", "best"),
    ("vocabulary_softmax", "Softmax, a few vocabulary-sized rows", "copy"),
    ("narrow_softmax", "Softmax, odd widths under 64", "copy"),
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
