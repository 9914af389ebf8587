"""Runs each argument as a `dispatcher` command, and prints their exit codes and output.

They share one process, because starting Python for each would take most of the time.
"""

import io
import json
import runpy
import shlex
import sys
from contextlib import redirect_stdout


def run(line):
    sys.argv = ["dispatcher", *shlex.split(line)]
    output, code = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), 0
    try:
        with redirect_stdout(output):
            runpy.run_module("dispatcher", run_name="__main__")
    except SystemExit as end:
        code = end.code
    return code, output.buffer.getvalue().decode()


if __name__ == "__main__":
    print(json.dumps([run(line) for line in sys.argv[1:]]))
