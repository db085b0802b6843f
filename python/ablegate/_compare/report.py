"""The results as text."""

import collections

from .check import Record

_WIDTH = 10


def _columns(paced: bool, openvino: bool) -> list[tuple[str, str, str, int]]:
    """The heading above, the engine, its figure, and the decimals to show."""
    engines = ["ablegate", "xnnpack", *["openvino"] * openvino]
    columns = [("run, ms", engine, "ms", 3) for engine in engines]
    columns += [("first result, ms", engine, "start_ms", 1) for engine in engines[:2]]
    columns += [("memory, MB", engine, "memory_mb", 1) for engine in engines[:2]]
    if paced:
        columns += [("paced run, ms", engine, "paced_ms", 3) for engine in engines]
        columns += [("paced CPU time, ms", engine, "paced_cpu_ms", 3) for engine in engines]
    return columns


class Table:
    def __init__(self, names: list[str], paced: bool, openvino: bool) -> None:
        self._name_width = max(map(len, [*names, "model"]))
        self._columns = _columns(paced, openvino)

    def _line(self, name: str, cells: list[str]) -> str:
        return name.ljust(self._name_width) + "".join(cell.rjust(_WIDTH) for cell in cells)

    def heading(self) -> str:
        groups = collections.Counter(heading for heading, *_ in self._columns)
        above = "".join(f"  {heading}".ljust(_WIDTH * count) for heading, count in groups.items())
        below = ["speed-up", *(engine for _, engine, *_ in self._columns), "error", "declined"]
        return f"{self._line('', [''])}{above.rstrip()}\n{self._line('model', below)}"

    def row(self, record: Record) -> str:
        if "failure" in record:
            return self._line(record["name"], ["failed"])
        engines = record["engines"]
        figures = [f"{engines[e][key]:.{n}f}" if e in engines else "-" for _, e, key, n in self._columns]
        error, declined = f"{record['accuracy']['error']:.1e}", f"{len(record['declined'])}/{record['nodes']}"
        return self._line(record["name"], [f"{record['speedup']:.2f}x", *figures, error, declined])


def _largest_difference(accuracy: Record) -> str:
    steps = accuracy["largest_steps"]
    in_steps = "" if steps is None else f" ({steps} step{'s' * (steps != 1)})"
    return "{largest_difference:.3g}{0}, in a range of {range:.3g}".format(in_steps, **accuracy)


def _verdict_notes(accuracy: Record) -> list[str]:
    output, largest = f"output {accuracy['output']}", _largest_difference(accuracy)
    if accuracy.get("reference", {}).get("decided") and "first_difference" not in accuracy:
        return [f"{output} is off XNNPACK's by up to {largest}"]
    if not accuracy["agrees"]:
        above = "error {error:.1e}, above {limit:.1e}".format(**accuracy)
        why = above if accuracy["error"] > accuracy["limit"] else "a few elements are far off"
        differs = "DIFFERS" if accuracy["conclusive"] else "MAY DIFFER"
        lines = [f"{output} {differs}: {why}; the largest difference is {largest}"]
        if first := accuracy.get("first_difference"):
            lines.append(
                "the first node that differs is {node}, {operator}: error {error:.1e}".format(**first)
            )
        return lines
    if accuracy["host_difference"] is not None:
        return [
            f"{output} is sensitive to rounding: it is off XNNPACK's by up to {largest}, "
            f"and the interpreter's own answers vary by {accuracy['host_difference']:.3g}"
        ]
    return []


def _reference_note(distances: Record) -> str:
    line = "distance from the float model: ablegate {ablegate:.2e}, XNNPACK {xnnpack:.2e}".format(**distances)
    return f"{line}; ablegate is FURTHER" if distances["further"] else line


def _doubts(accuracy: Record) -> list[str]:
    """What the check could not show."""
    outputs = collections.defaultdict(list)
    for each in accuracy["meaningless"]:
        outputs[each["reason"]].append(str(each["output"]))
    inputs = "seeded inputs" if accuracy["seeded"] else "this input"
    lines = [
        f"on {inputs}, {'each of outputs' if which[1:] else 'output'} {', '.join(which)} {reason}, "
        "so comparing it shows little"
        for reason, which in outputs.items()
    ]
    if accuracy["seeded_indices"]:
        lines.append("seeded indices and masks are only 0 and 1, which is unlike real tokens")
    if accuracy["unfinished"]:
        lines.append(f"no time for {' or '.join(accuracy['unfinished'])}; --check-seconds gives more")
    return lines


def _speed_and_distance(record: Record, name: str, distance: float) -> str:
    origin = "the float model" if "reference" in record["accuracy"] else "XNNPACK"
    ms, theirs = (record["engines"][each]["ms"] for each in (name, "xnnpack"))
    return f"{theirs / ms:.2f}x, {ms:.3f} ms, distance from {origin} {distance:.2e}"


def _precision_notes(record: Record) -> list[str]:
    lines = []
    for name, found in record.get("precisions", {}).items():
        if name in record["engines"]:
            result = _speed_and_distance(record, name, found["distance"])
        else:
            result = "changed nothing here: the outputs are the same bits"
        lines.append(f"{'full precision' if name == 'ablegate' else name:21}{result}")
    distances = record.get("openvino_distances", {})
    if "openvino-default" in distances:
        for name, label in {
            "openvino": "OpenVINO in float32",
            "openvino-default": "OpenVINO's default",
        }.items():
            lines.append(f"{label:21}{_speed_and_distance(record, name, distances[name])}")
    return lines


def notes(record: Record) -> list[str]:
    """What a row has no room for."""
    if "failure" in record:
        return [record["failure"]]
    accuracy = record["accuracy"]
    lines = [*record["inputs"], *_verdict_notes(accuracy)]
    if "reference" in accuracy:
        lines.append(_reference_note(accuracy["reference"]))
    lines += _doubts(accuracy) + _precision_notes(record)
    reasons = collections.Counter((node["operator"], node["reason"]) for node in record["declined"])
    lines += [f"declined {count} {operator}: {reason}" for (operator, reason), count in reasons.items()]
    if objection := record.get("openvino_left_out"):
        lines.append(f"OpenVINO left out: {objection}")
    return lines


# What can be said of a model's outputs, worst first.
_FINDINGS = {
    "differ": "differ",
    "unsure": "are off XNNPACK's, and there was no time to see whether rounding explains it",
    "further": "are further from the float model than XNNPACK's",
    "meaningless": "say too little to compare; give a real input with -i",
    "nearer": "are not XNNPACK's, but are about as near to the float model",
    "sensitive": "differ, but only about as much as the interpreter's own do",
    "agree": "agree",
}


def _finding(accuracy: Record) -> str:
    if accuracy.get("reference", {}).get("decided"):
        return "nearer" if accuracy["agrees"] else "further"
    if not accuracy["agrees"]:
        return "differ" if accuracy["conclusive"] else "unsure"
    if accuracy["host_difference"] is not None:
        return "sensitive"
    return "meaningless" if len(accuracy["meaningless"]) == accuracy["outputs"] else "agree"


def conclusion(results: Record) -> str:
    measured = [record["accuracy"] for record in results["models"] if "failure" not in record]
    failed = len(results["models"]) - len(measured)
    parts = []
    if measured:
        average = " (geometric mean)" if len(measured) > 1 else ""
        parts.append(
            f"With {results['threads']} thread(s), ablegate runs at {results['speedup']:.2f} times "
            f"XNNPACK's speed{average}."
        )
    counts = collections.Counter(map(_finding, measured))
    for finding, words in _FINDINGS.items():
        if counts[finding]:
            whose = f" of {counts[finding]} model(s)" if len(measured) > 1 else ""
            parts.append(f"The outputs{whose} {words}.")
    if counts["sensitive"] + counts["unsure"] and "reference" not in measured[0]:
        parts.append("--reference FLOAT.tflite shows which engine is nearer to the float model.")
    if len(measured) == 1 and counts["agree"]:
        parts[-1] += f" The largest difference is {_largest_difference(measured[0])}."
    if failed:
        parts.append(f"{failed} model(s) could not be measured.")
    return "\n".join(parts)
