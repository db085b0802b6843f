"""Inputs on which to compare the engines."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .engines import Arrays, Interpreter, Job

_SAMPLES = 4


def _picture(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[Any]:
    """Noise whose amplitude falls with frequency, as a photograph's does. On white noise, vision models
    give outputs so flat that little is being compared."""
    rows, columns = np.meshgrid(np.fft.fftfreq(shape[1]), np.fft.fftfreq(shape[2]), indexing="ij")
    falloff = 1 / (np.hypot(rows, columns) + 1 / shape[1])[:, :, None]
    pixels = np.fft.ifft2(np.fft.fft2(rng.normal(size=shape), axes=(1, 2)) * falloff, axes=(1, 2)).real
    return np.asarray((pixels - pixels.min()) / np.ptp(pixels))


def _seeded(rng: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind in "SUO":
        return np.full(shape, b"text")
    is_picture = len(shape) == 4 and min(shape[1:3]) >= 16 and shape[3] <= 4
    fractions = _picture(rng, shape) if is_picture else rng.random(shape)
    if dtype.kind in "fc":
        return np.asarray(fractions, dtype)
    # Wide integers are usually indices or masks, for which 0 and 1 are safe.
    narrow = dtype.kind != "b" and dtype.itemsize <= 2
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if narrow else (0, 1)
    return np.asarray(np.round(low + (high - low) * fractions), dtype)


def samples(job: Job) -> list[Arrays]:
    """One list of inputs for each run."""
    ports = Interpreter(job, "xnnpack").host.get_input_details()
    if job.inputs:
        if len(job.inputs) != len(ports):
            raise ValueError(f"the model takes {len(ports)} inputs, but {len(job.inputs)} were given")
        return [[np.load(path) for path in job.inputs]]
    rng = np.random.default_rng(job.seed)
    return [[_seeded(rng, tuple(x["shape"]), np.dtype(x["dtype"])) for x in ports] for _ in range(_SAMPLES)]
