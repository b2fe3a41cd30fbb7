#!/usr/bin/env python3
"""Adds the benchmarks' JSON to the docs' data file, and rewrites their tables and charts."""

import argparse
import re
import statistics
from dataclasses import replace
from pathlib import Path

import charts
from results import HEADLINES, PEERS, RANDOM, SERVING, Case, read_cases, read_data, write_data

LEVELS = [
    ("tensor_softmax", "Softmax, tensor level", "copy"),
    ("tensor_rms_norm", "RMSNorm with a residual, tensor level", "copy"),
    ("tensor_gemm_swiglu", "GEMM+SwiGLU, tensor level", "library"),
    ("block_softmax", "Softmax, block level", "copy"),
    ("block_gemm", "GEMM, block level", "cublas"),
    ("kit_gemm", "GEMM, from the kit", "cublas"),
    ("block_attention", "Attention, block level", "cudnn"),
]
TWINS = [
    ("twin_gemm", "GEMM with a carried origin or count, or gathered or clipped rows", "twin"),
    ("twin_row_mask", "A store with a mask for each row", "twin"),
    ("twin_column_mask", "A store with a mask for each column", "twin"),
    ("twin_one_row_tiles", "Column sums, pipelined a row at a time", "twin"),
    ("twin_tensor_transpose", "A transposed input, tensor level", "copy"),
    ("twin_tensor_column_sums", "Column sums, tensor level", "copy"),
]
PYTORCH = [
    (f"pytorch_{family}", title, peer)
    for family, title, _ in HEADLINES
    for peer in ("eager", "compile", "triton")
]
TRAINING = [
    ("attention_backward", "Attention backward, unordered", "cudnn"),
    ("ordered_backward", "Attention backward, deterministic", "cudnn"),
    ("model_backward", "Attention backward: grouped, windowed, packed", "flash"),
    ("rows_forward", "Norms and cross-entropy", "copy"),
    ("rows_backward", "Their backward passes", "copy"),
]
RIVALS = [
    ("flash4_forward", "Attention", "flash4"),
    ("flash4_backward", "Attention backward, unordered", "flash4"),
    ("quack_forward", "Softmax, RMSNorm and cross-entropy", "quack"),
    ("quack_backward", "The last two's backward passes", "quack"),
]
FURTHER = [
    ("softmax", "Softmax", "cudnn"),
    ("long_softmax", "Softmax, few or very long rows", "copy"),
    ("epilogue_bias", "GEMM with a bias and a ReLU", "plain"),
    ("epilogue_residual", "The same with a residual matrix", "plain"),
    ("epilogue_residual", "The same with a residual matrix", "unfused"),
    ("gemm_swiglu", "GEMM+SwiGLU", "cublas+activation"),
    ("model_attention", "Attention: grouped, packed, windowed, D = 96 and 192", "cudnn"),
]
NARROW = [
    ("fp8_tensor", "FP8, one scale", "cublas"),
    ("fp8_row", "FP8, row and column scales", "cublas"),
    ("fp8_block", "FP8, block scales", "cublas"),
    ("grouped", "Grouped GEMM", "pytorch"),
    ("fp8_cache", "Decoding from an FP8 cache", "bf16"),
]
FURTHER_NARROW = [
    ("ragged_tensor", "FP8 with a ragged M, one scale", "cublas"),
    ("ragged_row", "The same, row and column scales", "cublas"),
    ("ragged_block", "The same, block scales", "cublas"),
    ("fp8_block_level", "FP8 at the block level", "cublas"),
    ("int8", "int8", "cublas"),
    ("tf32", "tf32", "cublas"),
    ("grouped", "Grouped GEMM", "gathering"),
    ("grouped_fp8", "Grouped GEMM in FP8, row scales", "pytorch"),
    ("grouped_backward", "Grouped GEMM's two gradients", "pytorch"),
    ("fp8_prefill", "A prompt on an FP8 cache", "bf16"),
    ("quantize", "Quantising by rows or blocks", "cast"),
]
ERRORS = [
    *NARROW,
    *(
        row
        for row in FURTHER_NARROW
        if row[0] in ("int8", "tf32", "grouped_fp8", "grouped_backward")
    ),
    ("four_bit", "4-bit weights", "pytorch"),
]
SUMMARIES = {
    "further": FURTHER,
    "narrow": NARROW,
    "further_narrow": FURTHER_NARROW,
    "training_summary": TRAINING,
    "headlines": HEADLINES + RANDOM,
    "levels": LEVELS,
    "twins": TWINS,
    "gallery_summary": [("gallery", "The gallery", "triton")],
    "pytorch": PYTORCH,
    "rivals": RIVALS,
    "serving": SERVING,
}


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""


def summary(cases: list[Case], comparisons: list[tuple[str, str, str]], before: str) -> str:
    """A comparison with no cases keeps the row that it had."""
    rows = []
    for family, title, peer in comparisons:
        ratios = [
            case.ratio(peer) for case in cases if case.family == family and peer in case.peers
        ]
        if ratios:
            figures = (statistics.geometric_mean(ratios), min(ratios), max(ratios))
            rows.append([title, PEERS[peer], str(len(ratios)), *(f"{x:.3f}" for x in figures)])
        else:
            start = f"| {title} | {PEERS[peer]} |"
            rows += [
                line[2:-2].split(" | ") for line in before.splitlines() if line.startswith(start)
            ]
    return table(["", "Peer", "Cases", "Geometric mean", "Worst", "Best"], rows)


def worst_errors(cases: list[Case]) -> str:
    rows = []
    for family, title, peer in ERRORS:
        own = [case for case in cases if case.family == family and peer in case.errors]
        if own:
            ours, theirs = (max(case.errors[e] for case in own) for e in ("lanewise", peer))
            rows.append([title, f"{ours:.2e}", PEERS[peer], f"{theirs:.2e}"])
    return table(["", "Lanewise", "Peer", "Its error"], rows)


def details(cases: list[Case]) -> str:
    def rate(value: float) -> str:
        return f"{value:.0f}" if value >= 100 else f"{value:.3g}"

    peers = list(dict.fromkeys(peer for case in cases for peer in case.peers))
    rows = [
        [case.name, f"{rate(case.rate)} {case.unit}"]
        + [
            f"{rate(case.peers[p])}, **{case.ratio(p):.3f}**" if p in case.peers else ""
            for p in peers
        ]
        for case in cases
    ]
    return table(["Case", "Lanewise", *(f"Against {PEERS[peer]}" for peer in peers)], rows)


def rewrite(page: Path, cases: list[Case]) -> None:
    """Fills each <!-- measured: FAMILY --> block for which there are results."""

    def filled(block: re.Match[str]) -> str:
        if block[1] in SUMMARIES:
            content = summary(cases, SUMMARIES[block[1]], block[0])
        elif block[1] == "errors":
            content = worst_errors(cases)
        else:
            content = details([case for case in cases if case.family == block[1]])
        return f"<!-- measured: {block[1]} -->\n{content}<!-- end -->" if content else block[0]

    pattern = re.compile(r"<!-- measured: (\w+) -->.*?<!-- end -->", re.DOTALL)
    page.write_text(pattern.sub(filled, page.read_text("utf-8")), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "results", nargs="*", type=Path, help="each family that they have replaces the one on file"
    )
    parser.add_argument(
        "--root", type=Path, default=Path(__file__).parent.parent, help="the checkout to update"
    )
    parser.add_argument("--portable", type=Path, help="results from under LANEWISE_PORTABLE=1")
    arguments = parser.parse_args()
    fresh = read_cases(arguments.results)
    for case in read_cases([arguments.portable] if arguments.portable else []):
        fresh.append(replace(case, family="portable", name=f"{case.family}/{case.name}"))
    measured = {case.family for case in fresh}
    docs = arguments.root / "docs"
    data = docs / "performance.csv"
    write_data(data, [case for case in read_data(data) if case.family not in measured] + fresh)
    cases = read_data(data)
    for page in (arguments.root / "README.md", docs / "performance.md"):
        rewrite(page, cases)
    if measured & {family for family, _, _ in HEADLINES}:
        charts.ratio_bars(cases).save(docs / "performance.svg")
    if measured & {family for family, _, _ in SERVING}:
        charts.distributions(cases).save(docs / "sweeps.svg")
    if "block_softmax" in measured:
        charts.lines_and_speed(cases, arguments.root).save(docs / "lines-and-speed.svg")


if __name__ == "__main__":
    main()
