"""The docs' measured pictures."""

import math
import re
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from results import HEADLINES, PEERS, RANDOM, SERVING, Case

# A title, the case and its peer, and the library's kernel.
COMPARED = [
    ("Softmax", "softmax", "bf16/32768x4096", "copy", "softmax/all_targets.cpp"),
    ("GEMM", "gemm", "4096x4096x4096", "cublas", "gemm/sm90.cpp"),
    ("GEMM+SwiGLU", "gemm_swiglu", "8192x8192x2048", "cublas", "gemm/sm90.cpp"),
    ("Causal attention", "attention", "d128/causal/s4096", "cudnn", "attention/sm90.cpp"),
]
COLOURS = {"tensor": "#2f855a", "block": "#dd6b20", "hierarchy": "#2b6cb0"}


class Picture:
    def __init__(self, width: int, height: int) -> None:
        box = {"viewBox": f"0 0 {width} {height}", "width": str(width)}
        self.svg = ElementTree.Element(
            "svg", {"xmlns": "http://www.w3.org/2000/svg", **box}, style="font: 11px sans-serif"
        )
        self.add("rect", width=width, height=height, fill="white")

    def add(self, tag: str, text: str = "", **attributes: float | str) -> None:
        named = {
            key.replace("_", "-"): f"{v:g}" if isinstance(v, float) else str(v)
            for key, v in attributes.items()
        }
        ElementTree.SubElement(self.svg, tag, named).text = text

    def save(self, path: Path) -> None:
        ElementTree.ElementTree(self.svg).write(path, "utf-8")


def ratio_bars(cases: list[Case]) -> Picture:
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
    picture = Picture(width, height)
    add = picture.add

    def x(ratio: float) -> float:
        return 190 + (ratio * 20 - low) / (high - low) * (width - 220)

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
    return picture


def distributions(cases: list[Case]) -> Picture:
    """A strip for each sweep, with a point for each case on a logarithmic axis."""
    sweeps = [
        (title, peer, [c for c in cases if c.family == family and peer in c.peers])
        for family, title, peer in RANDOM + SERVING
    ]
    sweeps = [sweep for sweep in sweeps if sweep[2]]
    octaves = [math.log2(c.ratio(peer)) for _, peer, own in sweeps for c in own]
    low, high = math.floor(min([-1, *octaves])), math.ceil(max([1, *octaves]))
    strip, top, margin, width = 64, 24, 20, 760
    picture = Picture(width, top + strip * len(sweeps))

    def x(ratio: float) -> float:
        return margin + (math.log2(ratio) - low) / (high - low) * (width - 2 * margin)

    ticks = [2 ** (half / 2) for half in range(2 * low, 2 * high + 1)]
    for tick in ticks:
        picture.add("text", f"{tick:.2f}", x=x(tick), y=16, text_anchor="middle", fill="#444")
    for i, (title, peer, own) in enumerate(sweeps):
        y = top + i * strip
        worst = min(own, key=partial(Case.ratio, peer=peer))
        picture.add("text", f"{title} against {PEERS[peer]}", x=8, y=y + 14, font_weight="bold")
        label = f"worst {worst.ratio(peer):.3f}, at {worst.name}"
        picture.add("text", label, x=width - 8, y=y + 14, text_anchor="end")
        for tick in ticks:
            stroke = "#444" if tick == 1 else "#e4e4e4"
            picture.add("line", x1=x(tick), x2=x(tick), y1=y + 20, y2=y + strip - 4, stroke=stroke)
        for place, case in enumerate(own):
            ratio = case.ratio(peer)
            colour = "#2b6cb0" if ratio >= 1 else "#dd6b20"
            # Staggered, so that equal ratios do not hide each other.
            down = 26 + place % 8 * 4
            picture.add("circle", cx=x(ratio), cy=y + down, r=2.5, fill=colour, fill_opacity=0.7)
    return picture


def code_lines(source: str) -> int:
    return len(re.findall(r"^ *(?!//|#)\S", source, re.MULTILINE))


def kernel_lines(root: Path, main_file: str) -> int:
    """Of a library kernel's file, and of the private headers and their sources that it needs."""
    files = [root / "kernels" / main_file]
    for file in files:
        for name in re.findall(r'^#include "(.*)"', file.read_text("utf-8"), re.MULTILINE):
            header = root / "kernels" / name
            both = (header, header.with_suffix(".cpp"))
            files += [each for each in both if each.exists() and each not in files]
    return sum(code_lines(file.read_text("utf-8")) for file in files)


def body_lines(root: Path, family: str) -> int:
    """Of the short kernel that a family of cases runs."""
    source = (root / "examples/short_kernels.hpp").read_text("utf-8")
    name = family.replace("gemm_swiglu", "swiglu")
    return code_lines(
        re.findall(rf" {name}\(.*?\) {{\n(.*?)^}}", source, re.DOTALL | re.MULTILINE)[0]
    )


def lines_and_speed(cases: list[Case], root: Path) -> Picture:
    """A panel for each op, with a point for each level that it is written at."""
    panel, left, top, bottom = 180, 50, 45, 245
    picture = Picture(left + panel * len(COMPARED), bottom + 45)

    def y(ratio: float) -> float:
        return bottom - (ratio - 0.7) / 0.6 * (bottom - top)

    for tenths in range(7, 14):
        at = y(tenths / 10)
        picture.add("text", f"{tenths / 10:.1f}", x=left - 8, y=at + 4, text_anchor="end")
    picture.add(
        "text",
        "Speed over the peer's",
        transform=f"translate(14 {(top + bottom) / 2}) rotate(-90)",
        text_anchor="middle",
    )
    picture.add("text", "Lines of code", x=left + 2 * panel, y=bottom + 36, text_anchor="middle")
    for i, (title, family, name, peer, library_kernel) in enumerate(COMPARED):
        start, width = left + i * panel, panel - 24
        picture.add("text", title, x=start, y=top - 27, font_weight="bold")
        picture.add("text", f"against {PEERS[peer]}", x=start, y=top - 13)
        for tenths in range(7, 14):
            at = y(tenths / 10)
            picture.add(
                "line",
                x1=start,
                x2=start + width,
                y1=at,
                y2=at,
                stroke="#444" if tenths == 10 else "#e4e4e4",
            )
        for power in range(4):
            picture.add(
                "text",
                str(10**power),
                x=start + width * power / 3,
                y=bottom + 16,
                text_anchor=("start", "middle", "middle", "end")[power],
            )
        points = {}
        for case in cases:
            level, _, op = case.family.partition("_")
            if level in COLOURS and (op, case.name) == (family, name):
                points[level] = (body_lines(root, case.family), case.ratio(peer))
                with_helpers = kernel_lines(root, library_kernel)
                points["hierarchy"] = (with_helpers, case.peers["library"] / case.peers[peer])
        for level, (lines, ratio) in points.items():
            x, colour = start + width * math.log10(lines) / 3, COLOURS[level]
            picture.add("circle", cx=x, cy=y(ratio), r=4, fill=colour)
            label = {"x": max(x, start + 28), "y": y(ratio) + (18 if level == "block" else -10)}
            picture.add("text", f"{level}, {lines}", **label, text_anchor="middle", fill=colour)
    return picture
