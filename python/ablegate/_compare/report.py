"""The results as text."""

import collections

from .measure import Record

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


def notes(record: Record) -> list[str]:
    """What a row has no room for."""
    if "failure" in record:
        return [record["failure"]]
    lines, accuracy = [], record["accuracy"]
    if not accuracy["agrees"]:
        lines.append("output {output} DIFFERS: error {error:.1e}, above {limit:.1e}".format(**accuracy))
    if first := accuracy.get("first_difference"):
        lines.append("the first node that differs is {node}, {operator}: error {error:.1e}".format(**first))
    reasons = collections.Counter((node["operator"], node["reason"]) for node in record["declined"])
    lines += [f"declined {count} {operator}: {reason}" for (operator, reason), count in reasons.items()]
    if objection := record.get("openvino_left_out"):
        lines.append(f"OpenVINO left out: {objection}")
    return lines


def conclusion(results: Record) -> str:
    measured = [record for record in results["models"] if "failure" not in record]
    wrong = sum(not record["accuracy"]["agrees"] for record in measured)
    failed = len(results["models"]) - len(measured)
    parts = []
    if measured:
        average = " (geometric mean)" if len(measured) > 1 else ""
        parts.append(
            f"With {results['threads']} thread(s), ablegate runs at {results['speedup']:.2f} times "
            f"XNNPACK's speed{average}."
        )
        parts.append(f"The outputs of {wrong} model(s) differ." if wrong else "The outputs agree.")
    if len(measured) == 1:
        parts.append(f"The largest difference is {measured[0]['accuracy']['largest_difference']:.3g}.")
    if failed:
        parts.append(f"{failed} model(s) could not be measured.")
    return " ".join(parts)
