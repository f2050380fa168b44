"""For benches/interfaces.mjs: runs the `exec` call on each line of standard input, and prints its text and time."""

import asyncio
import json
import sys
import time

from toolscript import Runtime


async def main() -> None:
    session = Runtime(mcp=sys.argv[1]).session()
    for line in sys.stdin:
        began = time.perf_counter()
        text = (await session.call("exec", line)).text
        print(json.dumps({"text": text, "ms": 1000 * (time.perf_counter() - began)}), flush=True)


asyncio.run(main())
