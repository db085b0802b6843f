"""The accuracy checks of one model, within the time that they are given."""

import bisect
import dataclasses
import functools
import math
import time
from typing import Any

import numpy as np

from . import accuracy
from .accuracy import Runs, Verdict
from .engines import OPENVINO, Arrays, Interpreter, Job, answers
from .nodes import VARIABLE_OPERATORS, Node, read_nodes
from .ports import Ports, read_ports
from .process import Runner
from .reference import float_answers
from .samples import dithered, is_index, samples

Record = dict[str, Any]

_SAMPLING_SHARE = 0.1  # of the time; once XNNPACK has used it, the remaining samples are left out
_DITHERED_RUNS = 8
_FURTHER = 1.25  # times XNNPACK's distance from the float model


def _survey(job: Job) -> tuple[list[Node], Ports, list[Arrays], list[str]]:
    nodes = read_nodes(job)
    ports = read_ports(Interpreter(job, "xnnpack").host)
    return nodes, ports, *samples(job, ports.inputs)


def _differ(runs: Runs, others: Runs) -> bool:
    pairs = (pair for both in zip(runs, others, strict=True) for pair in zip(*both, strict=True))
    return any(accuracy.differences(*pair).any() for pair in pairs)


class Check:
    """Each engine that is timed answers at least one sample. Whatever else is run ends at the deadline."""

    def __init__(self, job: Job, runner: Runner) -> None:
        self._job, self._runner = job, runner
        self.nodes, self._ports, seeded, self.input_notes = runner.run("reading the model", _survey, job)
        self._deadline = time.monotonic() + job.check_seconds
        seconds = _SAMPLING_SHARE * job.check_seconds
        self._xnnpack = runner.run("xnnpack's outputs", answers, job, seeded, "xnnpack", seconds)
        self.samples = seeded[: len(self._xnnpack)]
        self._judge = accuracy.Judge(self._ports, self._xnnpack, job.tolerance)
        self._unfinished: list[str] = []
        self._ours = self._answers("ablegate")

    def _answers(self, name: str) -> Runs:
        return self._runner.run(f"{name}'s outputs", answers, self._job, self.samples, name)

    def _in_time(self, stage: str, job: Job, inputs: list[Arrays], name: str, share: float = 1) -> Runs:
        """Raises TimeoutError after this share of the time that is left."""
        now = time.monotonic()
        if now > self._deadline:
            raise TimeoutError
        deadline = now + share * (self._deadline - now)
        return self._runner.run(stage, answers, job, inputs, name, deadline=deadline)

    def _witness(self, stage: str, inputs: list[Arrays], name: str) -> list[Runs]:
        """Empty if it takes too long or fails: each of the host's engines lacks a few operators."""
        try:
            return [self._in_time(stage, self._job, inputs, name, 0.5)]
        except TimeoutError:
            self._unfinished.append(stage)
        except RuntimeError:
            pass
        return []

    @functools.cached_property
    def _shaken(self) -> list[Runs]:
        rng, shaken = np.random.default_rng(self._job.seed), []
        for _ in range(_DITHERED_RUNS // len(self.samples) if self._ports.quantised else 0):
            pairs = (zip(sample, self._ports.inputs, strict=True) for sample in self.samples)
            inputs = [[dithered(rng, *pair) for pair in sample] for sample in pairs]
            shaken += self._witness("the dithered inputs", inputs, "xnnpack")
        return shaken

    @functools.cached_property
    def _optimised(self) -> list[Runs]:
        return self._witness("the interpreter's optimised kernels", self.samples, "optimised")

    @functools.cached_property
    def _reference(self) -> list[Runs]:
        return self._witness("the interpreter's reference kernels", self.samples, "reference")

    def _verdict(self, runs: Runs) -> Verdict:
        """Calls on the slower witnesses only as they are needed, and on none if the user set a tolerance."""
        verdict = self._judge.verdict(runs)
        if not verdict.agrees and self._job.tolerance is None:
            verdict = self._judge.verdict(runs, self._optimised, self._shaken)
            if not verdict.agrees:
                verdict = self._judge.verdict(runs, self._optimised + self._reference, self._shaken)
        return verdict

    def _first_difference(self, whole: Verdict, taken: list[Node]) -> Record:
        """Bisects over how many nodes are delegated, for the one with which the outputs go wrong."""
        verdicts = {len(taken) - 1: whole}

        def differs_up_to(last: int) -> bool:
            options = self._job.options | {"max-delegated-nodes": str(last + 1)}
            job = dataclasses.replace(self._job, options=options)
            runs = self._in_time("looking for the first node that differs", job, self.samples, "ablegate")
            verdicts[last] = self._verdict(runs)
            return not verdicts[last].agrees

        last = bisect.bisect_left(range(len(taken) - 1), True, key=differs_up_to)
        return {"node": taken[last].index, "operator": taken[last].operator, "error": verdicts[last].error}

    @functools.cached_property
    def _truth(self) -> Runs:
        """The float model's real outputs, or without one XNNPACK's."""
        job, ports = self._job, self._ports
        if job.reference:
            return self._runner.run("the float model", float_answers, job, job.reference, ports, self.samples)
        return [[port.real(x) for port, x in zip(ports.outputs, run, strict=True)] for run in self._xnnpack]

    def _distance(self, runs: Runs) -> float:
        return accuracy.distance(runs, self._ports.outputs, self._truth)

    def _from_reference(self) -> Record:
        ours, theirs = self._distance(self._ours), self._distance(self._xnnpack)
        # Over few elements, luck in rounding moves a distance by much.
        count = min((x.size for x in self._xnnpack[0]), default=0) * len(self.samples)
        allowed = (_FURTHER + 2 / math.sqrt(count or 1)) * theirs
        further, as_near = ours > max(allowed, accuracy.FLOAT_TOLERANCE), ours <= allowed < math.inf
        return {"ablegate": ours, "xnnpack": theirs, "further": further, "as_near": as_near}

    def accuracy(self) -> Record:
        record: Record = {"samples": len(self.samples), "seeded": not self._job.inputs}
        if self._job.reference:
            record["reference"] = self._from_reference()
        # The float model outranks XNNPACK, unless the user asked for a tolerance from XNNPACK.
        distances = record.get("reference", {}) if self._job.tolerance is None else {}
        as_near = distances.get("as_near", False)
        verdict = self._judge.verdict(self._ours) if as_near else self._verdict(self._ours)
        record |= dataclasses.asdict(verdict) | {"conclusive": verdict.agrees or not self._unfinished}
        if distances:
            record["agrees"] = as_near or (verdict.agrees and not distances["further"])
            distances["decided"] = distances["further"] or record["agrees"] != verdict.agrees
        # Under max-delegated-nodes, which the search sets, variables stay with the interpreter.
        taken = [x for x in self.nodes if not x.declined and x.operator not in VARIABLE_OPERATORS]
        if not record["agrees"] and not verdict.agrees and taken:
            try:
                record["first_difference"] = self._first_difference(verdict, taken)
            except TimeoutError:
                self._unfinished.append("the search for the first node that differs")
        outputs = enumerate(self._ports.outputs)
        reasons = {i: accuracy.why_meaningless(self._xnnpack, i, port) for i, port in outputs}
        return record | {
            "outputs": len(reasons),
            "meaningless": [{"output": i, "reason": reason} for i, reason in reasons.items() if reason],
            "seeded_indices": record["seeded"] and any(map(is_index, self._ports.inputs)),
            "unfinished": list(dict.fromkeys(self._unfinished)),
        }

    def precision(self, name: str) -> Record:
        runs = self._ours if name == "ablegate" else self._answers(name)
        return {"distance": self._distance(runs), "changed": _differ(runs, self._ours)}

    def openvino(self) -> Record:
        """Only its float32 must agree. Its default is shown with whatever error that has."""
        try:
            exact, default = (self._answers(name) for name in OPENVINO)
        except RuntimeError:
            return {"openvino_left_out": "cannot run it"}
        verdict = self._verdict(exact)
        if not verdict.agrees:
            return {"openvino_left_out": f"other outputs (error {verdict.error:.1e})"}
        distances = {"openvino": self._distance(exact)}
        if _differ(exact, default):
            distances["openvino-default"] = self._distance(default)
        return {"openvino_distances": distances}
