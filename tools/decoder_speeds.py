"""Times language models from litert-torch under CompiledModel, with ablegate and with XNNPACK in turns.

    PYTHONPATH=python python tools/decoder_speeds.py model.tflite ... [--threads 2] > results.json

Each cache has one buffer for its input and its output, as in LiteRT-LM. A run is timed at an early position
and at a late one. The tokens are arbitrary, and no output is checked. performance_page.py reads the results.
"""

import argparse
import json
import statistics
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel  # type: ignore[import-untyped]
from ai_edge_litert.cpu_options import CpuOptions  # type: ignore[import-untyped]
from ai_edge_litert.options import Options  # type: ignore[import-untyped]

import ablegate

ROUNDS, DECODE_RUNS = 9, 8


class Decoder:
    def __init__(self, path: Path, threads: int, environment: Any) -> None:
        options = Options(cpu_options=CpuOptions(threads))
        self.model = CompiledModel.from_file(str(path), options=options, environment=environment)
        self.prefill = min(name for name in self.model.get_signature_list() if name.startswith("prefill"))
        self.chunk = int(self.model.get_input_tensor_details(self.prefill)["input_pos"]["shape"][0])
        self.cache = {}
        for name, tensor in self.model.get_input_tensor_details("decode").items():
            if name.startswith("kv_cache"):
                self.cache[name] = self.model.create_input_buffer_by_name("decode", name)
                self.cache[name].write(np.zeros(tensor["shape"], tensor["dtype"]))
                self.length = int(max(tensor["shape"]))

    def milliseconds(self, signature: str, first: int, count: int, runs: int) -> float:
        """For each token of a run that takes `count` of them, from position `first` on."""
        positions = np.arange(first, first + count)
        visible = np.arange(self.length) <= positions[:, None]
        inputs, outputs = dict(self.cache), dict(self.cache)
        for name, tensor in self.model.get_input_tensor_details(signature).items():
            if name in self.cache:
                continue
            values = np.zeros(tensor["shape"], tensor["dtype"])
            if name == "mask":
                values[:] = visible if values.dtype == bool else np.where(visible, 0, -1e38)
            elif name == "param_tensor":
                values[..., :3] = first, first + count, first + count
            else:
                values[:] = positions
            inputs[name] = self.model.create_input_buffer_by_name(signature, name)
            inputs[name].write(values)
        for name in self.model.get_output_tensor_details(signature).keys() - self.cache.keys():
            outputs[name] = self.model.create_output_buffer_by_name(signature, name)
        times = []
        for _ in range(runs):
            start = time.perf_counter()
            self.model.run_by_name(signature, inputs, outputs)
            times.append(time.perf_counter() - start)
        return 1e3 * statistics.median(times) / count


def measure(path: Path, threads: int) -> list[dict[str, Any]]:
    environments = {"ablegate": ablegate.environment(threads=threads), "xnnpack": None}
    decoders = {engine: Decoder(path, threads, environment) for engine, environment in environments.items()}
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(ROUNDS):
        for engine, x in decoders.items():
            for end in x.chunk, x.length - x.chunk:
                times[f"prefill up to {end}"][engine].append(
                    x.milliseconds(x.prefill, end - x.chunk, x.chunk, 1)
                )
                times[f"decode at {end}"][engine].append(x.milliseconds("decode", end, 1, DECODE_RUNS))
    return [
        {
            "name": f"{path.stem}, {phase}",
            "engines": {engine: {"ms": statistics.median(each)} for engine, each in by_engine.items()},
        }
        for phase, by_engine in times.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    rows = [row for path in arguments.models for row in measure(path, arguments.threads)]
    print(json.dumps({"threads": arguments.threads, "per_token": True, "models": rows}, indent=1))


if __name__ == "__main__":
    main()
