"""Takes one model through every measurement."""

import time

from . import timing
from .check import Check, Record
from .engines import PRECISIONS, Arrays, Job
from .process import FAILURES, Runner

_COLD_STARTS = 3


def _start_up(job: Job, inputs: Arrays, names: list[str], runner: Runner) -> dict[str, timing.Figures]:
    turns: list[list[timing.Figures]] = []
    deadline = time.monotonic() + timing.PATIENCE_SECONDS
    while len(turns) < _COLD_STARTS and time.monotonic() < deadline:
        turns.append([runner.run(f"{name}'s start-up", timing.start_up, job, inputs, name) for name in names])
    return {name: timing.medians([turn[i] for turn in turns]) for i, name in enumerate(names)}


def _measure(job: Job, runner: Runner) -> Record:
    check = Check(job, runner)
    record: Record = {
        "nodes": len(check.nodes),
        "declined": [
            {"node": x.index, "operator": x.operator, "reason": x.declined} for x in check.nodes if x.declined
        ],
        "inputs": check.input_notes,
        "accuracy": check.accuracy(),
    }
    names, inputs = ["ablegate", "xnnpack"], check.samples[0]
    others = []
    if job.precisions:
        record["precisions"] = {name: check.precision(name) for name in ("ablegate", *PRECISIONS)}
        others += [name for name in PRECISIONS if record["precisions"][name]["changed"]]
    if job.openvino:
        record |= check.openvino()
        others += record.get("openvino_distances", {})

    figures = _start_up(job, inputs, names, runner)
    for paced in (False, True) if job.paced else (False,):
        stage = "paced runs" if paced else "speed"
        for name, more in runner.run(stage, timing.latency, job, inputs, names + others, paced).items():
            figures[name] = figures.get(name, {}) | more
    return record | {"engines": figures, "speedup": figures["xnnpack"]["ms"] / figures["ablegate"]["ms"]}


def measure(job: Job, runner: Runner) -> Record:
    try:
        return {"name": job.model.stem} | _measure(job, runner)
    except FAILURES as failure:
        return {"name": job.model.stem, "failure": " ".join(str(failure).split())}
