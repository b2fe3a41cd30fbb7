#!/usr/bin/env python3
"""Checks that each folder includes only what docs/architecture.md allows it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "include/lanewise/"
BASICS = ["version.hpp", "detail/", "error.hpp", "dtype.hpp", "target.hpp"]
IR = [*BASICS, "ir/"]
LANGUAGE = [*IR, "layout/", "layout.hpp", "kernel.hpp", "dsl/"]


def public(*paths: str) -> list[str]:
    return [PUBLIC + path for path in paths]


RUNTIME_HEADERS = public(*IR, "kernel.hpp", "runtime/")
BELOW_THE_LIBRARY = public(*LANGUAGE, "dsl.hpp", "kit/", "runtime/", "runtime.hpp")

# A file may include its own entry's folder, and these. The longest entry that it lies in counts.
MAY_USE = {
    PUBLIC: [PUBLIC],
    **{PUBLIC + basic: public(*BASICS) for basic in BASICS},
    PUBLIC + "layout/": public(*BASICS),
    PUBLIC + "ir/": public(*BASICS),
    PUBLIC + "dsl/": public(*LANGUAGE),
    PUBLIC + "kit/": public(*LANGUAGE, "dsl.hpp"),
    PUBLIC + "runtime/": RUNTIME_HEADERS,
    PUBLIC + "levels/": BELOW_THE_LIBRARY,
    PUBLIC + "ops/": BELOW_THE_LIBRARY,
    "src/lower/": public(*IR),
    "src/sim/": public(*IR, "layout/", "runtime/simulator.hpp"),
    "src/runtime/": [*RUNTIME_HEADERS, PUBLIC + "layout/", "src/lower/", "src/sim/"],
    "src/reference/": public(*BASICS),
    "src/support/": [*BELOW_THE_LIBRARY, *public("ops/workspace.hpp", "ops/warm_up.hpp")],
    # A fused matmul is the library's GEMM, through its public call.
    "src/levels/": [
        *BELOW_THE_LIBRARY,
        *public("levels/", "ops/gemm_epilogue.hpp", "ops/attention"),
        "src/support/",
    ],
    "src/api/": [PUBLIC, "src/support/"],
    "src/cli/": [PUBLIC, "src/api/", "src/reference/", "src/support/parallel.hpp"],
    "python/": [PUBLIC, "src/api/", "src/levels/foreign.hpp"],
    "examples/": [PUBLIC],
    "bench/": [PUBLIC, "examples/"],
    "bench/fit/": [PUBLIC, "bench/", "kernels/gemm/cost", "kernels/gemm/tuning"],
}

# In kernels/<op>/, these are host code, and all else is kernel code.
HOST_CODE = re.compile(r"(op|call|cost|tuning|examples)(_.*)?")
HOST_CODE_MAY_USE = [PUBLIC, "src/api/", "src/support/", "src/reference/"]
# Users of the library, who have no business with `detail`.
PUBLIC_NAMES_ONLY = ("kernels/", "examples/", "bench/")


def resolved(root: Path, file: Path, name: str) -> str | None:
    """None for a header that is not the project's."""
    for folder in (
        file.parent,
        root / "include",
        root / "src",
        root / "kernels",
        root / "examples",
    ):
        if (folder / name).is_file():
            return (folder / name).resolve().relative_to(root).as_posix()
    return None


def allows(path: str, included: str) -> bool:
    if path.startswith("kernels/"):
        is_host_code = bool(HOST_CODE.fullmatch(Path(path).stem))
        if Path(included).parent == Path(path).parent:
            return is_host_code or not HOST_CODE.fullmatch(Path(included).stem)
        return included.startswith(tuple(HOST_CODE_MAY_USE if is_host_code else [PUBLIC]))
    if path.startswith(PUBLIC + "dsl/sm90/") and included.startswith(PUBLIC + "dsl/sm100/"):
        return False
    entries = [entry for entry in MAY_USE if path.startswith(entry)]
    entry = max(entries, key=len, default=None)
    return entry is not None and included.startswith((entry, *MAY_USE[entry]))


def faults(root: Path) -> Iterator[str]:
    folders = ("include", "src", "kernels", "python", "examples", "bench")
    for file in sorted(file for folder in folders for file in (root / folder).rglob("*.[ch]pp")):
        path, text = file.relative_to(root).as_posix(), file.read_text("utf-8")
        if "// A released path." in text:
            continue
        for name in re.findall(r'^#include [<"](.*?)[>"]', text, re.MULTILINE):
            included = resolved(root, file, name)
            if included is not None and not allows(path, included):
                yield f"{path} may not include {included}"
        if path.startswith(PUBLIC_NAMES_ONLY) and re.search(r"\bdetail::", text):
            yield f"{path} may not use names in `detail`"


if __name__ == "__main__":
    checkout = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    sys.exit("\n".join(faults(checkout.resolve())) or None)
