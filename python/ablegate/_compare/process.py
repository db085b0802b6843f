"""Runs each measurement in a process of its own, shows how far it has come, and stops one that overruns."""

import math
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

_Result = TypeVar("_Result")

FAILURES = (RuntimeError, ValueError, OSError, MemoryError, ImportError)
_CLEAR_LINE = "\r\x1b[K"
_TICK_SECONDS = 0.25


def _child(call: Callable[[], object], reply: Connection, log: int) -> None:
    os.dup2(log, sys.stderr.fileno())
    warnings.simplefilter("ignore")
    try:
        reply.send((call(), None))
    except FAILURES as failure:
        reply.send((None, str(failure) or type(failure).__name__))


class Runner:
    """Calls functions in forked children: every start is then cold, and a crash costs only one result."""

    def __init__(self, title: str = "") -> None:
        self._title, self._began = title, time.monotonic()
        self._logged: set[str] = set()

    def _show(self, stage: str) -> None:
        if sys.stderr.isatty():
            line = stage and f"{self._title}: {stage} ({time.monotonic() - self._began:.0f} s)"
            fitting = line[1 - shutil.get_terminal_size().columns :]  # a wrapped line cannot be cleared
            print(_CLEAR_LINE + fitting, end="", file=sys.stderr, flush=True)

    def _pass_on(self, log: list[str]) -> None:
        """Without the host's notices, which it prints for every interpreter, or what another child said."""
        sys.stderr.writelines(x for x in log if x not in self._logged and not x.startswith("INFO: "))
        self._logged.update(log)

    def run(
        self, stage: str, function: Callable[..., _Result], *arguments: Any, deadline: float = math.inf
    ) -> _Result:
        """Raises TimeoutError at the deadline, on the monotonic clock, and RuntimeError for a failure."""
        context = multiprocessing.get_context("fork")
        replies, reply = context.Pipe(duplex=False)
        with tempfile.TemporaryFile("w+", errors="replace") as log, replies:
            child = context.Process(target=_child, args=(lambda: function(*arguments), reply, log.fileno()))
            with reply:
                child.start()
            try:
                self._show(stage)
                while not replies.poll(_TICK_SECONDS):
                    if time.monotonic() > deadline:
                        raise TimeoutError(f"{stage} took too long")
                    self._show(stage)
                result, failure = replies.recv()
            except EOFError:
                child.join()
                result, failure = None, f"the process ended with status {child.exitcode}, in {stage}"
            finally:
                child.kill()
                child.join()
                self._show("")
                log.seek(0)
                self._pass_on(log.readlines())
        if failure:
            raise RuntimeError(failure)
        return cast(_Result, result)
