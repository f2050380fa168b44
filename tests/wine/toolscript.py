#!/usr/bin/env python3
"""Runs the Windows build under Wine. A server in its configuration that is Python becomes Windows' Python."""

import json
import os
import sys
from pathlib import Path

args = sys.argv[1:]
if "--config" in args:
    path = Path(args[args.index("--config") + 1])
    config = json.loads(path.read_text())
    for server in config["mcpServers"].values():
        if Path(server["command"]).name.startswith("python"):
            server["command"] = "Z:" + os.environ["WINDOWS_PYTHON"]
    path.write_text(json.dumps(config))
os.execvp("wine", ["wine", os.environ["WINDOWS_TOOLSCRIPT"], *args])
