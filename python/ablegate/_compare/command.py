"""Should I use ablegate? Runs each model in the installed interpreter with and without it, and compares
speed, start-up, memory and outputs. Exits with 1 if a model fails or its outputs differ."""

import argparse
import dataclasses
import importlib.metadata
import importlib.util
import json
import platform
import re
import statistics
import sys
from pathlib import Path

from .._host import host
from .._library import library, spell_options, text
from . import report
from .check import Record
from .engines import Job
from .files import PIXEL_SCALINGS
from .measure import measure
from .process import Runner


def _parse(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m ablegate", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", type=Path, metavar="MODEL", help="a .tflite file, or a folder of them")
    add("-t", "--threads", type=int, default=1, metavar="N", help="for every engine (default 1)")
    add("-o", "--option", action="append", default=[], metavar="KEY=VALUE", help="an option of the delegate")
    add(
        "-i",
        "--input",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        dest="inputs",
        help="the next input: a .npy file, a photo or a WAV file",
    )
    add(
        "--pixels",
        choices=PIXEL_SCALINGS,
        help="scales a photo to [0, 1], to [-1, 1], to [0, 255], or by ImageNet's mean and deviation",
    )
    add("--seed", type=int, default=0, metavar="N", help="of the inputs, when none are given")
    add(
        "--reference", type=Path, metavar="FLOAT", help="the float model, to show each engine's distance from"
    )
    add("--precisions", action="store_true", help="also try bf16 and fp16, and show speed beside error")
    add(
        "--seconds",
        type=float,
        default=Job.seconds,
        metavar="S",
        help="to time each engine for (default %(default)s)",
    )
    add(
        "--check-seconds",
        type=float,
        default=Job.check_seconds,
        metavar="S",
        help="to check each model's outputs for, at most (default %(default)s)",
    )
    add("--tolerance", type=float, metavar="E", help="the relative error to allow from XNNPACK")
    add("--paced", action="store_true", help="also time one inference every 30 ms, with its CPU time")
    add(
        "--no-openvino",
        action="store_false",
        dest="openvino",
        help="leave OpenVINO out though it is installed",
    )
    add("--json", action="store_true", help="print JSON")
    arguments = parser.parse_args(words)
    if (
        arguments.threads < 1
        or not (arguments.seconds > 0 and arguments.check_seconds > 0)
        or arguments.seed < 0
    ):
        parser.error("--threads, --seconds and --check-seconds must be above 0, and --seed at least 0")
    if any("=" not in option for option in arguments.option):
        parser.error("--option takes KEY=VALUE")
    for path in filter(None, [*arguments.inputs, arguments.reference]):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    arguments.options = spell_options(dict(option.split("=", 1) for option in arguments.option))
    arguments.openvino &= importlib.util.find_spec("openvino") is not None
    paths = []
    for path in arguments.models:
        found = sorted(path.rglob("*.tflite")) if path.is_dir() else [path]
        paths += found or parser.error(f"there is no .tflite file in {path}")
    arguments.models = paths
    return arguments


def _ablegate_version() -> str:
    return text(library().ablegate_version())


def _setting(openvino: bool) -> Record:
    model_name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    package = host().__name__.partition(".")[0]
    versions = {
        "ablegate": Runner().run("loading", _ablegate_version),
        package: sys.modules[package].__version__,
    }
    if openvino:
        versions["openvino"] = importlib.metadata.version("openvino")
    return {"cpu": model_name[1] if model_name else platform.machine(), "versions": versions}


def _measure_all(arguments: argparse.Namespace) -> list[Record]:
    flags = {x.name: getattr(arguments, x.name) for x in dataclasses.fields(Job) if x.name != "model"}
    table = report.Table([path.stem for path in arguments.models], arguments.paced, arguments.openvino)
    # Rows appear as they are measured, so beside JSON they serve as progress.
    stream = sys.stderr if arguments.json else sys.stdout
    print(table.heading(), file=stream, flush=True)
    records = []
    for number, path in enumerate(arguments.models, 1):
        runner = Runner(f"[{number}/{len(arguments.models)}] {path.stem}")
        records.append(measure(Job(path, **flags), runner))
        print(table.row(records[-1]), *report.notes(records[-1]), sep="\n    ", file=stream, flush=True)
    return records


def main(words: list[str] | None = None) -> int:
    arguments = _parse(words)
    try:
        results = _setting(arguments.openvino) | {"threads": arguments.threads}
        results["models"] = records = _measure_all(arguments)
    except (ImportError, OSError, RuntimeError) as failure:
        print(f"ablegate: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    speedups = [record["speedup"] for record in records if "speedup" in record]
    results["speedup"] = statistics.geometric_mean(speedups) if speedups else None
    if arguments.json:
        # An infinite error is not valid JSON: reading it back turns it into null.
        print(json.dumps(json.loads(json.dumps(results), parse_constant=lambda _: None), indent=1))
    else:
        print(f"\n{report.conclusion(results)}")
    return 0 if all("failure" not in x and x["accuracy"]["agrees"] for x in records) else 1
