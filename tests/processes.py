"""For tests that look at a process, or need one of their own."""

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


def thread_ids():
    return set(os.listdir("/proc/self/task"))


_repeaters = {}


def repeated(program, *words):
    """What the command prints for these words. `program` starts tests/repeat.c, which is then kept."""
    if program not in _repeaters or _repeaters[program].poll() is not None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        _repeaters[program] = subprocess.Popen(program, text=True, **pipes)
    process, printed = _repeaters[program], ""
    print(*words, sep="\t", file=process.stdin, flush=True)
    for line in process.stdout:
        if line.startswith("exit "):
            assert line == "exit 0\n", printed
            return printed
        printed += line
    raise AssertionError(f"it ended with {process.wait()}: {printed}")
