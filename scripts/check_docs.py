#!/usr/bin/env python3
"""Compiles the code in the docs against build/, and checks their links and their list of types.

Each block of C++ or C becomes a function's body. The names that it leaves undeclared are in
tests/docs/. A line `<!-- context: NAME -->` before a block of C++ chooses their namespace.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- context: (\w+) -->\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
INCLUDE = re.compile(r"^#include .*", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    context: str
    code: str

    def as_function(self, name: str) -> str:
        body = INCLUDE.sub("", self.code)
        return f'void {name}(void) {{\n#line {self.line} "{self.page}"\n{body}}}\n'


def blocks_in(language: str) -> Iterator[Block]:
    for page in PAGES:
        text = page.read_text("utf-8")
        for found in BLOCK.finditer(text):
            if found[2] == language:
                line = text.count("\n", 0, found.start(3)) + 1
                yield Block(page, line, found[1] or "host", found[3])


def compile_blocks(folder: Path) -> None:
    cpp, c = list(blocks_in("cpp")), list(blocks_in("c"))
    (folder / "docs.cpp").write_text(
        "".join(f"{line}\n" for block in cpp for line in INCLUDE.findall(block.code))
        + '#include "docs/context.hpp"\n'
        + "".join(
            f"namespace docs::{block.context} {{ {block.as_function(f'block{i}')} }}\n"
            for i, block in enumerate(cpp)
        ),
        "utf-8",
    )
    (folder / "docs.c").write_text(
        '#include "docs/context.h"\n'
        + "".join(block.as_function(f"block{i}") for i, block in enumerate(c)),
        "utf-8",
    )
    cache = (ROOT / "build/CMakeCache.txt").read_text("utf-8")
    cuda = re.findall(r"^LANEWISE_CUDA_HOME:PATH=(.*)", cache, re.MULTILINE)[0]
    paths = [f"-I{ROOT / name}" for name in ("include", "src", "tests")] + [f"-I{cuda}/include"]
    library = ROOT / "build/lib"
    link = [f"-L{library}", "-llanewise", f"-Wl,-rpath,{library}"]
    for command in (
        ["c++", "-std=c++20", *paths, "-fsyntax-only", "docs.cpp"],
        # The C blocks use an exported kernel.
        ["c++", "-std=c++20", *paths, f"{ROOT}/tests/docs/export.cpp", *link, "-o", "export"],
        ["./export"],
        ["cc", "-std=c11", "-Werror", *paths, "-I.", "-fsyntax-only", "docs.c"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    python = list(blocks_in("python"))
    for block in python:
        compile(block.code, block.page, "exec")
    print(f"{len(cpp)} blocks of C++, {len(c)} of C and {len(python)} of Python compile")


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links() -> Iterator[str]:
    for page in PAGES:
        prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text("utf-8")))
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                yield f"{page.name}: the link to {path}#{anchor} is broken"


def unlisted_types() -> Iterator[str]:
    listed = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text("utf-8")))
    private = r"^namespace [^\n]*\bdetail\b.*?^\}  // namespace [^\n]*\bdetail\b"
    declared = r"^(?:class|struct|enum class|using) (?:LANEWISE_API )?([A-Z]\w*) [:{=]"
    for header in sorted((ROOT / "include").rglob("*.hpp")):
        text = re.sub(private, "", header.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)
        for name in sorted(set(re.findall(declared, text, re.MULTILINE)) - listed):
            yield f"reference.md lacks {name}, of {header.relative_to(ROOT)}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        compile_blocks(Path(temporary))
    sys.exit("\n".join([*broken_links(), *unlisted_types()]) or None)
