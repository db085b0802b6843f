"""What a plan runs, read from its trace, with its results checked against CpuRef without rewrites."""

import json
import tempfile
from pathlib import Path

import host


def steps(model, inputs=None, **options):
    """The operators of each step that runs, as in "CONV_2D+ADD"."""
    content = bytes(model)
    inputs = inputs or host.seeded_inputs(model)
    expected = host.run(host.delegated(content, backends="CpuRef", optimise=False), inputs)
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        interpreter = host.delegated(content, profile_file=trace, **options)
        assert host.left_to_host(interpreter) == []
        host.assert_agree(host.run(interpreter, inputs), expected)
        return [event["name"] for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]


def rewritten(model, inputs=None):
    """The nodes that run after the passes: CpuRef joins none. The default backends are checked too."""
    steps(model, inputs, threads=2)
    return steps(model, inputs, backends="CpuRef")
