"""What the float model, from which the measured one was made, answers to the same inputs."""

import dataclasses
from pathlib import Path

from .accuracy import Runs
from .engines import Arrays, Interpreter, Job, answers
from .ports import Port, Ports, read_ports


def _counterparts(ours: list[Port], theirs: list[Port], side: str) -> list[int]:
    """For each of our ports the index of theirs: by name, since converters reorder them, or else in order."""
    names = [port.name for port in theirs]
    by_name = len(set(names)) == len(names) and sorted(names) == sorted(port.name for port in ours)
    order = [names.index(port.name) for port in ours] if by_name else list(range(len(theirs)))
    shapes = [[list(port.shape) for port in ports] for ports in ([theirs[i] for i in order], ours)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"the reference's {side} have the shapes {shapes[0]}, and this model's {shapes[1]}")
    return order


def float_answers(job: Job, path: Path, ports: Ports, samples: list[Arrays]) -> Runs:
    """In real values, and in the order of `ports`. It is given the real values of the inputs as they are
    stored, so the rounding of those is charged to neither engine."""
    job = dataclasses.replace(job, model=path)
    theirs = read_ports(Interpreter(job, "xnnpack").host)
    inputs = _counterparts(ports.inputs, theirs.inputs, "inputs")
    outputs = _counterparts(ports.outputs, theirs.outputs, "outputs")
    sources = [(port, inputs.index(i)) for i, port in enumerate(theirs.inputs)]
    given = [[port.stored(ports.inputs[i].real(sample[i])) for port, i in sources] for sample in samples]
    return [[theirs.outputs[i].real(run[i]) for i in outputs] for run in answers(job, given, "xnnpack")]
