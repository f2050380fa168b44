"""The `toolscript` command."""

import os
import signal
import subprocess
import sys

from ._location import PROGRAM


def main() -> None:
    if sys.platform == "win32":
        # There, exec would return to the caller at once and leave the program running.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call([PROGRAM, *sys.argv[1:]]))
    os.execv(PROGRAM, ["toolscript", *sys.argv[1:]])


if __name__ == "__main__":
    main()
