#!/usr/bin/env python3
"""Redraws the charts and rewrites the measured tables of the docs, from the benchmark's JSON."""

import argparse
import re
import statistics
import sys
from dataclasses import replace
from pathlib import Path

import charts
from results import HEADLINES, PEERS, RANDOM, SERVING, Case, read_cases

LEVELS = [
    ("tensor_softmax", "Softmax, tensor level", "copy"),
    ("tensor_rms_norm", "RMSNorm with a residual, tensor level", "copy"),
    ("tensor_gemm_swiglu", "GEMM+SwiGLU, tensor level", "library"),
    ("block_softmax", "Softmax, block level", "copy"),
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
SUMMARIES = {
    "training_summary": TRAINING,
    "headlines": HEADLINES + RANDOM,
    "levels": LEVELS,
    "twins": TWINS,
    "gallery_summary": [("gallery", "The gallery", "triton")],
    "pytorch": PYTORCH,
    "serving": SERVING,
}


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""


def summary(cases: list[Case], comparisons: list[tuple[str, str, str]]) -> str:
    rows = []
    for family, title, peer in comparisons:
        ratios = [
            case.ratio(peer) for case in cases if case.family == family and peer in case.peers
        ]
        if ratios:
            figures = (statistics.geometric_mean(ratios), min(ratios), max(ratios))
            rows.append([title, PEERS[peer], str(len(ratios)), *(f"{x:.3f}" for x in figures)])
    return table(["", "Peer", "Cases", "Geometric mean", "Worst", "Best"], rows)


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
            content = summary(cases, SUMMARIES[block[1]])
        else:
            content = details([case for case in cases if case.family == block[1]])
        return f"<!-- measured: {block[1]} -->\n{content}<!-- end -->" if content else block[0]

    pattern = re.compile(r"<!-- measured: (\w+) -->.*?<!-- end -->", re.DOTALL)
    page.write_text(pattern.sub(filled, page.read_text("utf-8")), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "results", nargs="+", type=Path, help="a later file's cases replace an earlier one's"
    )
    parser.add_argument(
        "--root", type=Path, default=Path(__file__).parent.parent, help="the checkout to update"
    )
    parser.add_argument("--portable", type=Path, help="results from under LANEWISE_PORTABLE=1")
    arguments = parser.parse_args()
    cases = read_cases(arguments.results)
    for case in read_cases([arguments.portable] if arguments.portable else []):
        cases.append(replace(case, family="portable", name=f"{case.family}/{case.name}"))
    measured = {case.family for case in cases}
    missing = [family for family, _, _ in SUMMARIES["headlines"] if family not in measured]
    if missing:
        sys.exit(
            f"the results lack {', '.join(missing)}; give the whole scorecard and the further cases"
        )
    for page in ("README.md", "docs/performance.md"):
        rewrite(arguments.root / page, cases)
    charts.ratio_bars(cases).save(arguments.root / "docs/performance.svg")
    charts.distributions(cases).save(arguments.root / "docs/sweeps.svg")
    if any(case.family.startswith("block_") for case in cases):
        charts.lines_and_speed(cases, arguments.root).save(
            arguments.root / "docs/lines-and-speed.svg"
        )


if __name__ == "__main__":
    main()
