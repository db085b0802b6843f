"""Takes one model through every measurement, each in a process of its own."""

import dataclasses
import multiprocessing
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, ParamSpec, TypeVar

from . import accuracy, timing
from .engines import Arrays, Job
from .samples import samples

Record = dict[str, Any]
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_COLD_STARTS = 3
# A process that dies raises BrokenProcessPool, which is a RuntimeError.
FAILURES = (RuntimeError, ValueError, OSError, MemoryError)


def _divert_stderr(descriptor: int) -> None:
    os.dup2(descriptor, sys.stderr.fileno())
    warnings.simplefilter("ignore")


def isolated(
    function: Callable[_Parameters, _Result], *arguments: _Parameters.args, **named: _Parameters.kwargs
) -> _Result:
    """Calls the function in a forked child: every start is then cold, and a crash costs only one result.

    The host's notices, which it prints for every interpreter, are left out of standard error."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            context = multiprocessing.get_context("fork")
            with ProcessPoolExecutor(1, context, _divert_stderr, (log.fileno(),)) as child:
                return child.submit(function, *arguments, **named).result()
        finally:
            log.seek(0)
            sys.stderr.writelines(line for line in log if not line.startswith("INFO: "))


def _openvino_objection(job: Job, inputs: list[Arrays]) -> str | None:
    try:
        verdict = isolated(accuracy.judge_engine, job, inputs, "openvino")
    except FAILURES:
        return "cannot run it"
    return None if verdict.agrees else f"other outputs (error {verdict.error:.1e})"


def _check(
    job: Job, inputs: list[Arrays], nodes: list[accuracy.Node], progress: Callable[[str], None]
) -> Record:
    verdict = isolated(accuracy.judge_engine, job, inputs, "ablegate")
    record = dataclasses.asdict(verdict) | {"agrees": verdict.agrees}
    if not verdict.agrees and not all(node.declined for node in nodes):
        progress("looking for the first node that differs")
        node, there = isolated(accuracy.first_difference, job, inputs, nodes)
        record["first_difference"] = {"node": node.index, "operator": node.operator, "error": there.error}
    return record


def _measure(job: Job, paced: bool, openvino: bool, progress: Callable[[str], None]) -> Record:
    progress("accuracy")
    nodes = isolated(accuracy.list_nodes, job)
    inputs = isolated(samples, job)
    declined = [{"node": x.index, "operator": x.operator, "reason": x.declined} for x in nodes if x.declined]
    record = {"nodes": len(nodes), "declined": declined, "accuracy": _check(job, inputs, nodes, progress)}

    names = ["ablegate", "xnnpack"]
    progress("start-up")
    starts = [
        [isolated(timing.start_up, job, inputs[0], name) for name in names] for _ in range(_COLD_STARTS)
    ]
    figures = {name: timing.medians([turn[i] for turn in starts]) for i, name in enumerate(names)}

    if openvino:
        progress("OpenVINO's accuracy")
        if objection := _openvino_objection(job, inputs):
            record["openvino_left_out"] = objection
        else:
            names.append("openvino")
    for is_paced in (False, True) if paced else (False,):
        progress("paced runs" if is_paced else "speed")
        for name, more in isolated(timing.latency, job, inputs[0], names, is_paced).items():
            figures[name] = figures.get(name, {}) | more
    return record | {"engines": figures, "speedup": figures["xnnpack"]["ms"] / figures["ablegate"]["ms"]}


def measure(job: Job, paced: bool, openvino: bool, progress: Callable[[str], None]) -> Record:
    try:
        return {"name": job.model.stem} | _measure(job, paced, openvino, progress)
    except FAILURES as failure:
        return {"name": job.model.stem, "failure": " ".join(str(failure).split())}
