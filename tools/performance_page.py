"""Turns results of `python -m ablegate --json` or decoder_speeds.py into Markdown tables, on standard output,
and an SVG chart.

python tools/performance_page.py Vision.json Decoders.json --chart docs/performance.svg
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


def sound(results: Record) -> list[Record]:
    unchecked = "per_token" in results
    return [x for x in results["models"] if unchecked or ("failure" not in x and x["accuracy"]["agrees"])]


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


def token_table(results: Record) -> str:
    lines = [
        line(["Model", "ablegate, tokens/s", "XNNPACK, tokens/s", "Speed-up"]),
        line(["---", *["---:"] * 3]),
    ]
    for model in results["models"]:
        ours, theirs = (1e3 / model["engines"][engine]["ms"] for engine in ("ablegate", "xnnpack"))
        lines.append(line([model["name"], f"{ours:.0f}", f"{theirs:.0f}", f"**{ours / theirs:.2f}**"]))
    return "\n".join(lines)


def table(results: Record) -> str:
    if "per_token" in results:
        return token_table(results)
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


def label(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{html.escape(text)}</text>'


def chart(groups: dict[str, Record]) -> str:
    """A panel for each group, of bars that show speed relative to XNNPACK."""
    names, span, top, row, longest = 205, 120, 50, 15, 4  # pixels, and the speed-up that fills the span
    panel, unit = names + span + 35, span / longest
    width, height = panel * len(groups), top + row * max(len(sound(x)) for x in groups.values()) + 8
    first = next(iter(groups.values()))
    title = f"Speed relative to XNNPACK (dashed), {first['threads']} thread(s) on {first.get('cpu', 'a CPU')}"
    title += f". Bars stop at {longest}."
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>', label(8, 16, title, 'font-size="13"')]
    for place, (heading, results) in enumerate(groups.items()):
        left = place * panel + names
        speeds = {model["name"]: 1 / share(model, "ablegate", "ms") for model in sound(results)}
        mean = statistics.geometric_mean(speeds.values())
        parts.append(label(left, 40, f"{heading}: {mean:.1f}x", 'font-weight="bold" text-anchor="middle"'))
        for index, name in enumerate(sorted(speeds, key=lambda name: -speeds[name])):
            y, length = top + row * index, min(speeds[name], longest) * unit
            parts.append(label(left - 6, y + 9, name, 'text-anchor="end"'))
            parts.append(f'<rect x="{left}" y="{y}" width="{length:.1f}" height="11" fill="#1f6feb"/>')
            parts.append(label(left + max(length, unit) + 4, y + 9, f"{speeds[name]:.2f}"))
        path = f"M{left + unit:.1f} {top - 3}v{row * len(speeds) + 2}"
        parts.append(f'<path d="{path}" stroke="black" stroke-dasharray="3"/>')
    size = f'width="{width}" height="{height}" font-family="sans-serif" font-size="10"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", nargs="+", type=Path, help="JSON files; each gives a table")
    parser.add_argument(
        "--chart", type=Path, help="where to write a chart, with a panel named after each file"
    )
    arguments = parser.parse_args()
    results = [json.loads(path.read_text()) for path in arguments.results]
    if not all(map(sound, results)):
        parser.error("a file has no model that ran and agreed")
    print(*map(table, results), sep="\n\n")
    if arguments.chart:
        arguments.chart.write_text(
            chart({x.stem: each for x, each in zip(arguments.results, results, strict=True)})
        )


if __name__ == "__main__":
    main()
