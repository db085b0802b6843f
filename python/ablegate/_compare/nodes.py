"""The nodes of a model's main graph, and which of them the delegate leaves to the interpreter."""

import dataclasses
import os
import re
import sys
import tempfile

from .._library import library, open_model, text
from .engines import Interpreter, Job

VARIABLE_OPERATORS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE")


@dataclasses.dataclass(frozen=True)
class Node:
    index: int
    operator: str
    declined: str | None  # the reason


def _delegate_log(job: Job) -> str:
    """What the delegate says as an interpreter applies it."""
    verbose = dataclasses.replace(job, options=job.options | {"logging-severity": "debug"})
    stderr = sys.stderr.fileno()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        saved = os.dup(stderr)
        os.dup2(log.fileno(), stderr)
        try:
            Interpreter(verbose, "ablegate")
        finally:
            os.dup2(saved, stderr)
            os.close(saved)
        log.seek(0)
        return log.read()


def read_nodes(job: Job) -> list[Node]:
    """The library lists the nodes, but its own refusals are those of a run without an interpreter. The
    delegate declines more, such as shapes that depend on values, and only its log tells which."""
    model = open_model(job.model, job.options)
    signature = library().ablegate_model_signature(model, 0).contents
    operators = [text(pointer.contents.name) for pointer in signature.nodes[: signature.node_count]]
    of_main_graph = _delegate_log(job).partition("ablegate info: took ")[0]
    lines = dict(re.findall(r"^ablegate debug: node (\d+), (.*)", of_main_graph, re.MULTILINE))
    return [
        Node(index, operator, lines.get(str(index), "").removeprefix(f"{operator}: ") or None)
        for index, operator in enumerate(operators)
    ]
