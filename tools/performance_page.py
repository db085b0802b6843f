"""Turns results of `python -m ablegate --json` into a Markdown table, on standard output, and an SVG chart.

python tools/performance_page.py one-thread.json two-threads.json --chart docs/performance.svg
"""

import argparse
import html
import json
import statistics
from pathlib import Path
from typing import Any

Record = dict[str, Any]

# Heading, engine and figure. Each column is that engine's figure over XNNPACK's.
SHARES = [
    ("First result", "ablegate", "start_ms"),
    ("Memory", "ablegate", "memory_mb"),
    ("Paced run", "ablegate", "paced_ms"),
    ("Paced CPU time", "ablegate", "paced_cpu_ms"),
]
NAMES = {
    "ablegate": "ablegate",
    "xnnpack": "XNNPACK",
    "openvino": "OpenVINO",
    "openvino-default": "OpenVINO's default",
}
COLOURS = {"ablegate": "#1f6feb", "openvino": "#b0b7c0"}


def sound(results: Record) -> list[Record]:
    return [x for x in results["models"] if "failure" not in x and x["accuracy"]["agrees"]]


def share(model: Record, engine: str, key: str) -> float:
    return float(model["engines"][engine][key] / model["engines"]["xnnpack"][key])


def line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def openvino_errors(models: list[Record]) -> list[str]:
    distances = [x.get("openvino_distances", {}) for x in models]
    if not any(distances):
        return []
    lowered = [x for x in distances if "openvino-default" in x]
    if not lowered:
        return ["OpenVINO's default precision gives the same bits here as its float32."]
    exact, default = ([x[name] for x in lowered] for name in ("openvino", "openvino-default"))
    return [
        "OpenVINO is held to float32. Its default is shown where that gives other outputs, which are "
        f"{min(default):.1e} to {max(default):.1e} from XNNPACK's (relative L2), against at most "
        f"{max(exact):.1e} in float32."
    ]


def table(results: Record) -> str:
    models = sound(results)
    engines = [name for name in NAMES if any(name in model["engines"] for model in models)]
    shares = [column for column in SHARES if column[2] in models[0]["engines"]["ablegate"]]
    headings = [*(f"{NAMES[name]}, ms" for name in engines), "Speed-up", *(column[0] for column in shares)]
    lines = [line(["Model", *headings]), line(["---", *["---:"] * len(headings)])]
    for model in results["models"]:
        if model not in models:
            lines.append(line([model["name"], "failed" if "failure" in model else "wrong"]))
            continue
        times = [f"{model['engines'][x]['ms']:.3f}" if x in model["engines"] else "-" for x in engines]
        ratios = [f"{share(model, *column[1:]):.2f}" for column in shares]
        lines.append(line([model["name"], *times, f"**{model['speedup']:.2f}**", *ratios]))
    speedup = statistics.geometric_mean(model["speedup"] for model in models)
    means = [statistics.geometric_mean(share(model, *column[1:]) for model in models) for column in shares]
    lines.append(
        line(["Geometric mean", *[""] * len(engines), f"**{speedup:.2f}**", *map("{:.2f}".format, means)])
    )

    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    text = [f"{results['threads']} thread(s) on {results['cpu']}; {versions}."]
    text.append("The speed-up is over XNNPACK, and the columns after it are ablegate's share of XNNPACK's.")
    text += openvino_errors(models)
    if left := [f"{x['name']} ({x['openvino_left_out']})" for x in models if "openvino_left_out" in x]:
        text.append(f"OpenVINO is left out of {', '.join(left)}.")
    return "\n".join([*text, "", *lines])


def chart(results: Record) -> str:
    """Horizontal bars of speed relative to XNNPACK."""
    models = sorted(sound(results), key=lambda model: -model["speedup"])
    left, span, top, row = 240, 440, 52, 28
    speeds = [{x: 1 / share(model, x, "ms") for x in COLOURS if x in model["engines"]} for model in models]
    unit = span / max(1, *(speed for each in speeds for speed in each.values()))
    width, height = left + span + 60, top + row * len(models) + 24

    def label(x: float, y: float, text: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{html.escape(text)}</text>'

    def bar(x: float, y: float, length: float, engine: str) -> str:
        return f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.1f}" height="11" fill="{COLOURS[engine]}"/>'

    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    title = f"Speed relative to XNNPACK, {results['threads']} thread(s) on {results['cpu']}"
    parts.append(label(12, 20, title, 'font-weight="bold"'))
    for place, engine in enumerate(x for x in COLOURS if any(x in each for each in speeds)):
        parts += [bar(left + 110 * place, 31, 11, engine), label(left + 110 * place + 16, 41, NAMES[engine])]
    parts.append(
        f'<path d="M{left + unit:.1f} {top - 4}V{height - 22}" stroke="#57606a" stroke-dasharray="3"/>'
    )
    parts.append(label(left + unit, height - 8, "XNNPACK", 'text-anchor="middle"'))
    for index, (model, each) in enumerate(zip(models, speeds, strict=True)):
        parts.append(label(left - 8, top + row * index + 14, model["name"], 'text-anchor="end"'))
        for place, (engine, speed) in enumerate(each.items()):
            y = top + row * index + 12 * place
            parts.append(bar(left, y, speed * unit, engine))
            parts.append(label(left + max(speed, 1) * unit + 4, y + 9, f"{speed:.2f}", 'font-size="10"'))
    size = f'width="{width}" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", nargs="+", type=Path, help="JSON files; each gives a table")
    parser.add_argument("--chart", type=Path, help="where to write the chart of the first")
    arguments = parser.parse_args()
    results = [json.loads(path.read_text()) for path in arguments.results]
    if not all(map(sound, results)):
        parser.error("a file has no model that ran and agreed")
    print(*map(table, results), sep="\n\n")
    if arguments.chart:
        arguments.chart.write_text(chart(results[0]))


if __name__ == "__main__":
    main()
