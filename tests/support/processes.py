"""For tests that look at a process, or need one of their own."""

import os
import subprocess
import sys

import host


def finish(*words, status=0, **arguments):
    """Runs a program, which must end with this status. The result has its `stdout` and `stderr`."""
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, **arguments)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def run_python(*words, status=0):
    """The same for a Python that finds the tests' modules and the package."""
    path = os.pathsep.join(str(host.ROOT / folder) for folder in ("tests", "tests/support", "python"))
    return finish(sys.executable, *words, status=status, env=os.environ | {"PYTHONPATH": path})


def python(script, *arguments):
    """What the script prints."""
    return run_python("-c", script, *arguments).stdout


def thread_ids():
    return set(os.listdir("/proc/self/task"))


_repeaters = {}


def repeated(program, *words):
    """What the command prints for these words. `program` starts repeat.c, which is then kept."""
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
