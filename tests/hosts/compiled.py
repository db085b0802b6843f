"""Runs models through the CompiledModel of whichever LiteRT is on the path.

python compiled.py JOBS.pickle RESULTS.pickle

A job is a model's bytes, its inputs, and arrays like its outputs. A result is the outputs of two runs, or an
error's text; the log; and after an error, what becomes of the job without ablegate.
"""

import os
import pickle
import sys
import tempfile

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel

import ablegate


def run(model, inputs, templates):
    """The outputs, shaped as `templates`. Python's buffers know few types, so all go as bytes."""
    sources, sinks = model.create_input_buffers(0), model.create_output_buffers(0)
    for buffer, values in zip(sources, inputs, strict=True):
        buffer.write(np.frombuffer(values.tobytes(), np.int8))
    model.run_by_index(0, sources, sinks)
    pairs = zip(sinks, templates, strict=True)
    return [buffer.read(x.nbytes, np.int8).view(x.dtype).reshape(x.shape) for buffer, x in pairs]


def attempt(content, inputs, templates, environment):
    try:
        model = CompiledModel.from_buffer(content, environment=environment)
        return [run(model, inputs, templates) for _ in range(2)]
    except RuntimeError as failure:
        return str(failure)


def main(jobs, results):
    environment, done = ablegate.environment(logging_severity="info"), []
    with open(jobs, "rb") as file, tempfile.TemporaryFile("w+") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
        for job in pickle.load(file):
            log.seek(0), log.truncate()
            ours = attempt(*job, environment)
            log.seek(0)
            done.append((ours, log.read(), isinstance(ours, str) and attempt(*job, None)))
    with open(results, "wb") as file:
        pickle.dump(done, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
