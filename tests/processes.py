"""For tests that need a process of their own."""

import os
import subprocess
import sys

import host


def python(script, *arguments):
    """Runs the script beside the tests' modules, and returns what it printed."""
    path = os.pathsep.join(str(host.ROOT / folder) for folder in ("tests", "python"))
    command = [sys.executable, "-c", script, *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout
