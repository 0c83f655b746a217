"""The corruptions and re-acquisitions themselves. Images are stacked, and run from 0 to 1."""

import zlib
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from medledger.harness.conditions import CORRUPTIONS, REACQUISITIONS, Condition
from medledger.harness.metrics import Array


def perturb(images: Array, condition: Condition, seed: int) -> Array:
    strength = (CORRUPTIONS | REACQUISITIONS)[condition.name][condition.severity - 1]
    rng = np.random.default_rng([seed, zlib.crc32(str(condition).encode())])
    changed = _TRANSFORMS[condition.name](images, strength, rng)
    return np.asarray(np.clip(changed, 0, 1), np.float32)


def _spatial_axes(images: Array) -> tuple[int, ...]:
    has_channels = images.ndim > 3 and images.shape[-1] in (1, 3)
    return tuple(range(1, images.ndim - has_channels))


def _contrast(images: Array, share: float, _: Generator) -> Array:
    mean = images.mean(axis=_spatial_axes(images), keepdims=True)
    return np.asarray(mean + share * (images - mean))


def _defocus(images: Array, share: float, _: Generator) -> Array:
    """A disc. Its radius has half a pixel added and its edge is soft, so small images blur too."""
    axes = _spatial_axes(images)
    radius = 0.5 + share * min(images.shape[axis] for axis in axes)
    reach = [int(radius + 0.5) * (axis in axes) for axis in range(images.ndim)]
    distance = np.sqrt(np.square(np.mgrid[tuple(slice(-n, n + 1) for n in reach)]).sum(axis=0))
    disc = np.clip(radius + 0.5 - distance, 0, 1)
    return np.asarray(ndimage.convolve(images, disc / disc.sum(), mode="nearest"))


def _sampled(images: Array, axis: int, count: int, *, span: float = 1, blend: bool = True) -> Array:
    """`count` even samples of the middle `span` of an axis."""
    size = images.shape[axis]
    at = np.clip(
        ((np.arange(count) + 0.5) / count - 0.5) * span * size + size / 2 - 0.5, 0, size - 1
    )
    if not blend:
        return np.asarray(np.take(images, np.floor(at + 0.5).astype(int), axis))
    below, above = (np.take(images, edge(at).astype(int), axis) for edge in (np.floor, np.ceil))
    weights = (at % 1).astype(np.float32).reshape(-1, *[1] * (images.ndim - axis - 1))
    return np.asarray(below + weights * (above - below))


def _coarsened(images: Array, share: float, *, blend: bool) -> Array:
    for axis in _spatial_axes(images):
        size = images.shape[axis]
        coarse = _sampled(images, axis, max(1, round(size * share)))
        images = _sampled(coarse, axis, size, blend=blend)
    return images


def _cropped(images: Array, share: float, _: Generator) -> Array:
    for axis in _spatial_axes(images):
        images = _sampled(images, axis, images.shape[axis], span=share)
    return images


_TRANSFORMS: dict[str, Callable[[Array, float, Generator], Array]] = {
    "gaussian_noise": lambda x, sigma, rng: x + rng.normal(0, sigma, x.shape),
    "shot_noise": lambda x, photons, rng: rng.poisson(x * photons, x.shape) / photons,
    "defocus_blur": _defocus,
    "contrast": _contrast,
    "brightness": lambda x, lift, _: x + lift,
    "pixelation": lambda x, share, _: _coarsened(x, share, blend=False),
    "bit_depth": lambda x, bits, _: np.round(x * (2**bits - 1)) / (2**bits - 1),
    "gamma": lambda x, power, _: x**power,
    "window_level": lambda x, width, _: (x - 0.5) / width + 0.5,
    "resolution": lambda x, share, _: _coarsened(x, share, blend=True),
    "field_of_view": _cropped,
    "noise_floor": lambda x, sigma, rng: np.hypot(x, rng.normal(0, sigma, x.shape)),
}
