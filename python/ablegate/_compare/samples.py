"""Inputs on which to compare the engines."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import files
from .engines import Arrays, Job
from .ports import Port

_SAMPLES = 4


def _picture(rng: np.random.Generator, shape: tuple[int, ...], planes: list[int]) -> NDArray[Any]:
    """Noise whose amplitude falls with frequency, as a photograph's does. On white noise, vision models
    give outputs so flat that little is being compared."""
    frequencies = np.ix_(*(np.fft.fftfreq(n if axis in planes else 1) for axis, n in enumerate(shape)))
    falloff = 1 / (np.hypot(*(frequencies[axis] for axis in planes)) + 1 / shape[planes[0]])
    pixels = np.fft.ifft2(np.fft.fft2(rng.normal(size=shape), axes=planes) * falloff, axes=planes).real
    return np.asarray((pixels - pixels.min()) / np.ptp(pixels))


def is_index(port: Port) -> bool:
    """Wide integers are usually indices or masks."""
    return port.dtype.kind == "b" or (port.dtype.kind in "iu" and port.dtype.itemsize > 2)


def _seeded(rng: np.random.Generator, port: Port) -> NDArray[Any]:
    shape, dtype = port.shape, port.dtype
    if dtype.kind in "SUO":
        return np.full(shape, b"text")
    channels = files.channel_axis(shape) if len(shape) == 4 else None
    planes = [axis for axis in (1, 2, 3) if axis != channels]
    is_picture = channels is not None and all(shape[axis] >= 16 for axis in planes)
    fractions = _picture(rng, shape, planes) if is_picture else rng.random(shape)
    if dtype.kind in "fc":
        return np.asarray(fractions, dtype)
    low, high = (0, 1) if is_index(port) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(np.round(low + (high - low) * fractions), dtype)


def samples(job: Job, ports: list[Port]) -> tuple[list[Arrays], list[str]]:
    """One list of inputs for each run, and what was done to the values of any files."""
    if not job.inputs:
        rng = np.random.default_rng(job.seed)
        return [[_seeded(rng, port) for port in ports] for _ in range(_SAMPLES)], []
    if len(job.inputs) != len(ports):
        wanted = "; ".join(map(str, ports))
        raise ValueError(f"{len(job.inputs)} input(s) were given, but the model takes {len(ports)}: {wanted}")
    loaded = [files.load(path, port, job.pixels) for path, port in zip(job.inputs, ports, strict=True)]
    notes = [f"{path.name}: {how}" for path, (_, how) in zip(job.inputs, loaded, strict=True) if how]
    return [[array for array, _ in loaded]], notes


def dithered(rng: np.random.Generator, array: NDArray[Any], port: Port) -> NDArray[Any]:
    """With each element moved by at most one step; for floats, a step is 1/255 of their range."""
    if is_index(port) or port.dtype.kind not in "fiu" or not array.size:
        return array
    steps = rng.integers(-1, 1, array.shape, endpoint=True)
    if port.dtype.kind == "f":
        return np.asarray(array + steps * np.ptp(array) / 255, port.dtype)
    return np.asarray(np.clip(array + steps, np.iinfo(port.dtype).min, np.iinfo(port.dtype).max), port.dtype)
