"""Latency, time to the first result, and memory."""

import ctypes
import mmap
import statistics
import time
from pathlib import Path

from .engines import Arrays, Engine, Job, open_engine

Figures = dict[str, float]

PATIENCE_SECONDS = 10  # after which a slow model is measured fewer times
_ROUNDS = 9
_LONG_RUN_MS = 200  # a run that is not shortened by warm caches, and is a burst by itself
_SETTLE_SECONDS = 0.02  # for the last engine's threads to stop spinning
_PACE_SECONDS = 0.03
_PACED_ROUNDS = 3


def _resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def _warmed(job: Job, inputs: Arrays, name: str) -> Engine:
    engine = open_engine(job, name)
    engine.feed(inputs)
    engine.invoke()
    return engine


def start_up(job: Job, inputs: Arrays, name: str) -> Figures:
    """Meaningful in a process that has not yet opened a model."""
    ctypes.CDLL(None).malloc_trim(0)  # or an engine would get the parent's freed heap for nothing
    memory, began = _resident_mb(), time.perf_counter()
    engine = _warmed(job, inputs, name)
    figures = {"start_ms": 1e3 * (time.perf_counter() - began), "memory_mb": _resident_mb() - memory}
    del engine
    return figures


def _invoke_ms(engine: Engine) -> float:
    began = time.perf_counter()
    engine.invoke()
    return 1e3 * (time.perf_counter() - began)


def _burst(engine: Engine, seconds: float) -> Figures:
    warming_ms = _invoke_ms(engine)  # brings its weights back into the caches
    if warming_ms > max(_LONG_RUN_MS, 1e3 * seconds):
        return {"ms": warming_ms}
    deadline = time.perf_counter() + seconds
    times = [_invoke_ms(engine) for _ in range(3)]
    while time.perf_counter() < deadline:
        times.append(_invoke_ms(engine))
    return {"ms": statistics.median(times)}


def _paced_burst(engine: Engine, seconds: float) -> Figures:
    """One inference a frame. The CPU time is that of all threads, and includes any spinning in between."""
    times, cpu = [], time.process_time()
    for _ in range(max(3, round(seconds / _PACE_SECONDS))):
        times.append(_invoke_ms(engine))
        time.sleep(max(0, _PACE_SECONDS - times[-1] / 1e3))
    cpu_ms = 1e3 * (time.process_time() - cpu) / len(times)
    return {"paced_ms": statistics.median(times), "paced_cpu_ms": cpu_ms}


def latency(job: Job, inputs: Arrays, names: list[str], paced: bool) -> dict[str, Figures]:
    """Medians over bursts that the engines take in turns, so that a noisy spell falls on all of them."""
    engines = {name: _warmed(job, inputs, name) for name in names}
    burst, rounds = (_paced_burst, _PACED_ROUNDS) if paced else (_burst, _ROUNDS)
    bursts: dict[str, list[Figures]] = {name: [] for name in names}
    deadline = time.monotonic() + PATIENCE_SECONDS + job.seconds * len(names)
    for turn in range(rounds):
        if turn >= 2 and time.monotonic() > deadline:
            break
        for name in names[::-1] if turn % 2 else names:
            time.sleep(_SETTLE_SECONDS)
            bursts[name].append(burst(engines[name], job.seconds / rounds))
    return {name: medians(figures) for name, figures in bursts.items()}


def medians(figures: list[Figures]) -> Figures:
    return {key: statistics.median(each[key] for each in figures) for key in figures[0]}
