"""The benchmarks' JSON, and the data file that keeps each case's latest figures."""

import csv
import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

RATIO = "ratio_to_"
ERROR = "error_of_"
COLUMNS = ["family", "case", "unit", "lanewise", "peer", "ratio", "error", "peer_error"]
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
    "flash4": "FlashAttention-4",
    "quack": "QuACK",
    "liger": "Liger",
    "plain": "the plain GEMM",
    "unfused": "the GEMM, then a second kernel",
    "floor": "the hardware's floor",
    "twin": "its twin",
    "invariant": "the batch-invariant call",
    "pytorch": "PyTorch",
    "bf16": "the library in bf16",
    "gathering": "the same with gathered rows",
    "cast": "PyTorch's plain cast",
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
    errors: dict[str, float] = field(default_factory=dict)
    """In relative norm, by contender."""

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
                errors = {key.removeprefix(ERROR): run[key] for key in run if key.startswith(ERROR)}
                cases[family, name] = Case(
                    family, name, run["label"], run["lanewise"], rates, errors
                )
        except (OSError, ValueError, KeyError, TypeError) as error:
            sys.exit(f"{path} cannot be read as the output of lanewise_bench: {error!r}")
    return list(cases.values())


def read_data(path: Path) -> list[Case]:
    cases: dict[tuple[str, str], Case] = {}
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            key = row["family"], row["case"]
            case = cases.setdefault(key, Case(*key, row["unit"], float(row["lanewise"]), {}))
            case.peers[row["peer"]] = case.rate / float(row["ratio"])
            errors = {"lanewise": row["error"], row["peer"]: row["peer_error"]}
            case.errors |= {whose: float(error) for whose, error in errors.items() if error}
    return list(cases.values())


def write_data(path: Path, cases: list[Case]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        for case in cases:
            for peer in case.peers:
                figures = [f"{case.rate:.4g}", peer, f"{case.ratio(peer):.3f}"]
                errors = [
                    f"{case.errors[e]:.2e}" if e in case.errors else "" for e in ("lanewise", peer)
                ]
                writer.writerow([case.family, case.name, case.unit, *figures, *errors])
