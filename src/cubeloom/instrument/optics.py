"""The optical chain H1...HR, and its collapse to one blur and one throughput map.

Elements are listed in the order that light meets them. Lengths are in micro-pixels.
"""

from collections.abc import Sequence
from functools import reduce
from math import ceil
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from cubeloom.instrument.tables import PerBand, Table, fold_case, per_band

MAX_ELEMENTS = 16
MAX_KERNEL_SIDE = 65
NEGLIGIBLE_FLUX = 5e-4  # trimmed from a composed blur's rim, since every tap costs solver time
AIRY_FIRST_ZERO = 3.8317059702

Width = Annotated[float, Field(gt=0, le=8)]
Offset = Annotated[float, Field(ge=-8, le=8)]


def _offsets(reach: float) -> np.ndarray:
    return np.arange(-ceil(reach), ceil(reach) + 1)


class _Element(Table):
    side: Literal["before", "after"] = "before"


class Gaussian(_Element):
    """A Gaussian blur, sampled at micro-pixel centres; round unless `sigma_x` is given."""

    kind: Literal["gaussian"] = "gaussian"
    sigma: PerBand[Width]
    sigma_x: PerBand[Width] | None = None

    def per_band(self, bands: int) -> np.ndarray:
        sigma_y = per_band(self.sigma, bands, "sigma")[:, None, None]
        sigma_x = per_band(self.sigma_x or self.sigma, bands, "sigma_x")[:, None, None]
        x = _offsets(4 * max(sigma_y.max(), sigma_x.max()))
        return np.asarray(np.exp(-((x[:, None] / sigma_y) ** 2 + (x / sigma_x) ** 2) / 2))


class Airy(_Element):
    """Diffraction at a round aperture, out to four times the first dark ring's `radius`."""

    kind: Literal["airy"] = "airy"
    radius: PerBand[Width]

    def per_band(self, bands: int) -> np.ndarray:
        from scipy.special import j1

        radius = per_band(self.radius, bands, "radius")[:, None, None]
        centres, fine = _offsets(4 * radius.max()), 4  # the rings are finer than a micro-pixel
        x = (centres[:, None] + (np.arange(fine) + 0.5) / fine - 0.5).ravel()
        phase = AIRY_FIRST_ZERO * np.hypot(x[:, None], x) / radius
        pattern = np.asarray((j1(phase) / phase) ** 2)
        return np.asarray(pattern.reshape(bands, len(centres), fine, -1, fine).sum(axis=(2, 4)))


class Smear(_Element):
    """The scan's travel along x during one exposure."""

    kind: Literal["smear"] = "smear"
    length: Width

    def per_band(self, bands: int) -> np.ndarray:
        x = _offsets(self.length / 2)
        path = np.linspace(-self.length / 2, self.length / 2, 257)
        overlap = (1 - np.abs(x[:, None] - path)).clip(0).mean(axis=1)
        return np.broadcast_to((x == 0)[:, None] * overlap, (bands, len(x), len(x)))


class Shift(_Element):
    """Band misregistration: the image moves by (dy, dx) towards higher rows and columns."""

    kind: Literal["shift"] = "shift"
    dy: PerBand[Offset] = Field(default=[0.0])
    dx: PerBand[Offset] = Field(default=[0.0])

    def per_band(self, bands: int) -> np.ndarray:
        shifts = np.stack([per_band(self.dy, bands, "dy"), per_band(self.dx, bands, "dx")])
        d = np.abs(_offsets(np.abs(shifts).max() + 1) - shifts[..., None])
        # Keys' cubic moves the centroid without widening the blur, as linear weights would.
        near, far = (1.5 * d - 2.5) * d**2 + 1, ((-0.5 * d + 2.5) * d - 4) * d + 2
        down, across = np.where(d < 1, near, far * (d < 2))
        return np.asarray(down[:, :, None] * across[:, None, :])


def _stacked(values: object) -> object:
    return [values] if np.ndim(np.array(values, object)) == 2 else values


class _Measured(_Element):
    values: Annotated[list[list[list[float]]], BeforeValidator(_stacked)]

    @model_validator(mode="after")
    def _are_grids(self) -> Self:
        if np.array(self.values, object).ndim != 3:
            raise ValueError("values must be a grid with rows of one length, or one for each band")
        if (np.sum(self.values, axis=(1, 2)) <= 0).any():
            raise ValueError("values lets no light through")
        return self

    def per_band(self, bands: int) -> np.ndarray:
        return per_band(self.values, bands, "values")


class Kernel(_Measured):
    """A measured blur about its centre, scaled to unit sum. Noise may take its wings below zero."""

    kind: Literal["kernel"] = "kernel"

    @model_validator(mode="after")
    def _has_a_centre(self) -> Self:
        if any(size % 2 == 0 or size > MAX_KERNEL_SIDE for size in np.shape(self.values)[1:]):
            raise ValueError(f"values needs odd numbers of rows and columns, to {MAX_KERNEL_SIDE}")
        return self


class Throughput(_Measured):
    """The share of each micro-pixel's light that gets through: an S x S map."""

    kind: Literal["throughput"] = "throughput"
    side: Literal["before", "after"] = "after"

    @model_validator(mode="after")
    def _is_light(self) -> Self:
        if np.min(self.values) < 0:
            raise ValueError("values must not be negative")
        return self


Element = Annotated[
    Gaussian | Airy | Smear | Shift | Kernel | Throughput,
    Field(discriminator="kind"),
    BeforeValidator(fold_case),
]


def compose(elements: Sequence[Element], bands: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Collapse the chain to `psf` (band, odd, odd) and `throughput` (band, S, S).

    Blurs before the mirrors convolve into the first. The detector sums whatever follows the
    mirrors, so those elements leave only w = H^T 1 (Magli et al. 2021, equation 14).
    """
    stages = [(e.side == "after", e.side == "after" or e.kind == "throughput") for e in elements]
    if stages != sorted(stages):
        raise ValueError(
            "optics must be in the light's order: blurs before the mirrors, "
            "throughput maps before the mirrors, then the elements after them"
        )
    blurs, throughput = [], np.ones((bands, side, side))
    for number, element in reversed(list(enumerate(elements, 1))):
        try:
            weights = element.per_band(bands)
            if element.kind == "throughput" and weights.shape != throughput.shape:
                raise ValueError(f"values must be {side} x {side}, like a macro-pixel")
        except ValueError as error:
            raise ValueError(f"optics #{number} ({element.kind}): {error}") from error
        if element.kind == "throughput":
            throughput = throughput * weights
            continue
        kernels = weights / weights.sum(axis=(1, 2), keepdims=True)
        if element.side == "before":
            blurs.append(kernels)
        else:  # light blurred past the macro-pixel's edge folds back, so flux is conserved
            reach = [(0, 0), *((size // 2,) * 2 for size in kernels.shape[1:])]
            throughput = _correlate(np.pad(throughput, reach, "symmetric"), kernels)
    psf = _trimmed(reduce(_convolve, blurs) if blurs else np.ones((bands, 1, 1)))
    if max(psf.shape[1:]) > MAX_KERNEL_SIDE:
        raise ValueError(f"optics blur over more than {MAX_KERNEL_SIDE} micro-pixels")
    return psf, throughput


def _correlate(images: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(images, kernels.shape[1:], axis=(1, 2))
    return np.asarray(np.einsum("byxij,bij->byx", windows, kernels))


def _convolve(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    reach = [(0, 0), *((size - 1,) * 2 for size in second.shape[1:])]
    return _correlate(np.pad(first, reach), second[:, ::-1, ::-1])


def _trimmed(psf: np.ndarray) -> np.ndarray:
    flux = np.abs(psf).sum(axis=(1, 2))
    for inner in (np.s_[:, 1:-1], np.s_[:, :, 1:-1]):
        while (flux - np.abs(psf[inner]).sum(axis=(1, 2))).max() < NEGLIGIBLE_FLUX:
            psf = psf[inner]
    return np.asarray(psf / psf.sum(axis=(1, 2), keepdims=True))
