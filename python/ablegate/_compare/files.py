"""Reads an input from a NumPy file, a photo or a WAV file, and says how its values were scaled."""

import importlib
import importlib.util
import math
import wave
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .ports import Port

Loaded = tuple[NDArray[Any], str]

# What is subtracted from a pixel in [0, 1], what it is then divided by, and how to say so.
PIXEL_SCALINGS = {
    "unit": ([0.0], [1.0], "0 to 1"),
    "signed": ([0.5], [0.5], "-1 to 1"),
    "bytes": ([0.0], [1 / 255], "0 to 255"),
    "imagenet": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], "ImageNet's mean and deviation"),
}
_PILLOW_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def _array(path: Path, port: Port) -> Loaded:
    array = np.load(path)
    if array.ndim != len(port.shape):
        if array.squeeze().shape not in (tuple(n for n in port.shape if n != 1), (math.prod(port.shape),)):
            raise ValueError(f"its shape is {list(array.shape)}")
        array = array.reshape(port.shape)
    elif array.shape != port.shape and sorted(array.shape) == sorted(port.shape) and not port.dynamic_axes:
        raise ValueError(f"its shape is {list(array.shape)}, with the axes in another order")
    if array.dtype.kind == "f" and port.scale:
        return port.stored(array), f"quantised with scale {port.scale:.4g} and zero point {port.zero_point}"
    if port.dtype.kind in "SUO" and array.dtype.kind in "SU":
        return array, ""
    if array.dtype.kind not in {"f": "f", "c": "fc"}.get(port.dtype.kind, "iub"):
        raise ValueError(f"it holds {array.dtype}")
    if port.dtype.kind not in "fc" and not np.array_equal(array.astype(port.dtype), array):
        raise ValueError(f"it holds values from {array.min()} to {array.max()}")
    return array.astype(port.dtype), ""


def channel_axis(shape: tuple[int, ...]) -> int | None:
    """Where this shape would have a picture's channels: last, or as in PyTorch before the rows."""
    if len(shape) not in (3, 4):
        return None
    return next((axis for axis in (len(shape) - 1, len(shape) - 3) if shape[axis] in _PILLOW_MODES), None)


def _pixels(path: Path, channels: int, size: list[int | None]) -> NDArray[Any]:
    """Upright, as rows, columns and channels of 0 to 255. None in `size` keeps the photo's own extent."""
    if not importlib.util.find_spec("PIL"):
        raise ValueError("it is not a NumPy or a WAV file, and reading a photo needs `pip install pillow`")
    pillow, operations = map(importlib.import_module, ("PIL.Image", "PIL.ImageOps"))
    try:
        with pillow.open(path) as opened:
            photo = operations.exif_transpose(opened)
    except pillow.UnidentifiedImageError:
        raise ValueError("it is not a NumPy file, a photo or a WAV file") from None
    except pillow.DecompressionBombError as refusal:
        raise ValueError(refusal) from None
    if photo.mode == "F":
        raise ValueError("its pixels are floats of no fixed range; save them as a NumPy file")
    if photo.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
        photo = pillow.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    rows, columns = size[0] or photo.height, size[1] or photo.width
    photo = photo.convert(_PILLOW_MODES[channels]).resize((columns, rows))
    return np.asarray(photo, float).reshape(rows, columns, channels)


def _photo(path: Path, port: Port, scaling: str | None) -> Loaded:
    shape, axis = port.shape, channel_axis(port.shape)
    if axis is None or not (port.dtype.kind == "f" or port.scale or port.dtype.itemsize == 1):
        _pixels(path, 3, [1, 1])  # raises if it is no photo either
        raise ValueError(
            "it is a photo, which needs rows, columns and 1, 3 or 4 channels, in floats or bytes"
        )
    planes = [i for i in range(len(shape) - 3, len(shape)) if i != axis]
    size = [None if shape[i] == 1 and i in port.dynamic_axes else shape[i] for i in planes]
    pixels = _pixels(path, shape[axis], size)
    how = f"resized to {pixels.shape[1]}x{pixels.shape[0]} {_PILLOW_MODES[shape[axis]]}, with pixels "
    if port.dtype.itemsize == 1 and not (scaling and port.scale):
        lowest = -128 if port.dtype.kind == "i" else 0
        values, how = (pixels + lowest).astype(port.dtype), how + f"stored as {lowest} to {lowest + 255}"
    else:
        mean, deviation, words = PIXEL_SCALINGS[scaling or "unit"]
        if len(mean) not in (1, shape[axis]):
            raise ValueError(f"--pixels {scaling} is for three channels")
        values = port.stored((pixels / 255 - np.asarray(mean)) / np.asarray(deviation))
        how += f"scaled to {words}" + ("" if scaling else " (--pixels changes that)")
    values = np.moveaxis(values, -1, axis - len(shape))
    return np.broadcast_to(values, shape[:-3] + values.shape).copy(), how


def _waveform(path: Path) -> tuple[NDArray[Any], int]:
    """The mean of the channels, in [-1, 1), and the sampling rate."""
    try:
        with wave.open(str(path)) as file:
            channels, width, rate, frames, *_ = file.getparams()
            data = np.frombuffer(file.readframes(frames), np.uint8)
    except (wave.Error, EOFError) as failure:
        raise ValueError(f"it is not a whole WAV file of plain PCM ({failure}); save it as 16-bit") from None
    data = data[: data.size - data.size % (channels * width)].reshape(-1, channels, width)
    if not data.size or width > 4:
        raise ValueError("it holds no samples of up to 32 bits")
    # Each sample becomes the top bytes of an int32. Only 8-bit files are unsigned.
    words = np.pad(data ^ 0x80 if width == 1 else data, ((0, 0), (0, 0), (4 - width, 0))).view("<i4")
    return words.mean(axis=(1, 2)) / 2**31, rate


def _sound(path: Path, port: Port) -> Loaded:
    samples, rate = _waveform(path)
    if sum(n > 1 for n in port.shape) > 1 or not (port.dtype.kind == "f" or port.scale or port.dtype == "i2"):
        raise ValueError("it is a waveform; give features, such as a spectrogram, in a NumPy file")
    shape = list(port.shape)
    if math.prod(shape) == 1 and port.dynamic_axes:
        shape[port.dynamic_axes[-1]] = samples.size
    count = math.prod(shape)
    fitted = np.pad(samples[:count], (0, max(0, count - samples.size))).reshape(shape)
    how = f"{min(count, samples.size)} of its {samples.size} samples, in mono at its own {rate} Hz"
    how += f", padded with zeros to {count}" * (count > samples.size)
    if port.dtype.kind == "f" or port.scale:
        return port.stored(fitted), how + ", scaled to -1 to 1"
    return port.stored(np.floor(fitted * 2**15)), how + ", as 16-bit integers"


def load(path: Path, port: Port, pixel_scaling: str | None) -> Loaded:
    """The file's kind is told by its first bytes. The text is empty if the values are taken as they are."""
    with path.open("rb") as file:
        start = file.read(12)
    try:
        if start.startswith(b"\x93NUMPY"):
            return _array(path, port)
        if start.startswith(b"PK"):
            raise ValueError("it is an archive; unzip it into .npy files")
        if start.startswith(b"RIFF") and start.endswith(b"WAVE"):
            return _sound(path, port)
        return _photo(path, port, pixel_scaling)
    except (ValueError, OSError, EOFError) as failure:
        raise ValueError(f"{path} cannot be input {port}: {failure}") from None
