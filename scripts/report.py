#!/usr/bin/env python3
"""Redraws the chart and rewrites the measured tables of the docs, from the benchmark's JSON."""

import argparse
import json
import math
import re
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

RATIO = "ratio_to_"
PEERS = {
    "copy": "a plain copy",
    "cublas": "cuBLASLt",
    "cublas+activation": "cuBLASLt, then an activation kernel",
    "cudnn": "cuDNN",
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
RANDOM = [
    ("random_log", "Even in the logarithm", "cublas"),
    ("random_even", "Even in the extent", "cublas"),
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
                rates = {peer: run[peer] for peer in sorted(peers)}
                cases[family, name] = Case(family, name, run["label"], run["lanewise"], rates)
        except (OSError, ValueError, KeyError, TypeError) as error:
            sys.exit(f"{path} cannot be read as the output of lanewise_bench: {error!r}")
    return list(cases.values())


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""


def summary(cases: list[Case], comparisons: list[tuple[str, str, str]]) -> str:
    rows = []
    for family, title, peer in comparisons:
        ratios = [case.ratio(peer) for case in cases if case.family == family]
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


def chart(cases: list[Case]) -> ElementTree.Element:
    """A bar for each case, from parity with its peer."""
    groups = [
        (
            f"{title} against {PEERS[peer]}",
            [(c.name, c.ratio(peer)) for c in cases if c.family == family],
        )
        for family, title, peer in HEADLINES
    ]
    groups = [group for group in groups if group[1]]
    ratios = [1.0] + [ratio for _, bars in groups for _, ratio in bars]
    low, high = math.floor(min(ratios) * 20) - 1, math.ceil(max(ratios) * 20) + 1
    line, width = 16, 760
    height = line * (sum(len(bars) + 2 for _, bars in groups) + 2)
    svg = ElementTree.Element(
        "svg",
        {
            "xmlns": "http://www.w3.org/2000/svg",
            "viewBox": f"0 0 {width} {height}",
            "width": str(width),
        },
        style="font: 11px sans-serif",
    )

    def add(tag: str, text: str = "", **attributes: float | str) -> None:
        named = {
            key.replace("_", "-"): f"{v:g}" if isinstance(v, float) else str(v)
            for key, v in attributes.items()
        }
        ElementTree.SubElement(svg, tag, named).text = text

    def x(ratio: float) -> float:
        return 190 + (ratio * 20 - low) / (high - low) * (width - 220)

    add("rect", width=width, height=height, fill="white")
    for step in range(low, high + 1):
        at = x(step / 20)
        add(
            "line", x1=at, x2=at, y1=line + 4, y2=height, stroke="#444" if step == 20 else "#e4e4e4"
        )
        add("text", f"{step / 20:.2f}", x=at, y=line, text_anchor="middle", fill="#444")
    y = line
    for title, bars in groups:
        y += 2 * line
        add("text", title, x=8, y=y - 2, font_weight="bold")
        for name, ratio in bars:
            y += line
            ahead = ratio >= 1
            add("text", name, x=180, y=y, text_anchor="end")
            add(
                "rect",
                x=x(min(ratio, 1)),
                y=y - 10,
                width=abs(x(ratio) - x(1)),
                height=12,
                fill="#2b6cb0" if ahead else "#dd6b20",
            )
            add(
                "text",
                f"{ratio:.3f}",
                x=x(ratio) + (4 if ahead else -4),
                y=y,
                text_anchor="start" if ahead else "end",
            )
    return svg


def rewrite(page: Path, cases: list[Case]) -> None:
    """Fills each <!-- measured: FAMILY --> block for which there are results."""

    def filled(block: re.Match[str]) -> str:
        summaries = {"headlines": HEADLINES, "random": RANDOM}
        if block[1] in summaries:
            content = summary(cases, summaries[block[1]])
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
    arguments = parser.parse_args()
    cases = read_cases(arguments.results)
    missing = [family for family, _, _ in HEADLINES if all(case.family != family for case in cases)]
    if missing:
        sys.exit(f"the results lack {', '.join(missing)}; give the whole scorecard")
    for page in ("README.md", "docs/performance.md"):
        rewrite(arguments.root / page, cases)
    ElementTree.ElementTree(chart(cases)).write(arguments.root / "docs/performance.svg", "utf-8")


if __name__ == "__main__":
    main()
