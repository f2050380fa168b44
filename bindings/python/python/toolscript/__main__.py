"""The `toolscript` command."""

import os
import sys

from ._location import PROGRAM


def main() -> None:
    os.execv(PROGRAM, ["toolscript", *sys.argv[1:]])


if __name__ == "__main__":
    main()
