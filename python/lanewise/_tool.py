"""The `lanewise` command, which lies beside the library in the package."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "bin/lanewise", sys.argv)
