"""Read whiskbroom measurements window by window, so that no granule has to fit in memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from cubeloom.errors import InputError
from cubeloom.formats.planck import THERMAL_FROM_NM
from cubeloom.models.whiskbroom.observation import Observation, Optics
from cubeloom.operators import table

_TILE_PIXELS = 512
_HALO_PIXELS, _BLUR_IN_HALO = 32, 6
_TILE_ENTRIES = 2**26
_HOPELESS_NOISE = 100
_SAMPLE_PIXELS, _SAMPLED_WINDOWS = 256, 8
_TRIAL_PIXELS, _TRIAL_PLACES, _TRIAL_READINGS = 96, 3, 2000


class Places(NamedTuple):
    rows: slice
    columns: slice


@dataclass(frozen=True)
class Tile:
    """`core` is kept of a reconstruction of `window`, which adds a halo."""

    core: Places
    window: Places

    def inside(self, scale: int = 1) -> tuple[slice, ...]:
        """Index the core in a (band, ...) array over the window, of places or (scale S) pixels."""
        return slice(None), *(
            slice((core.start - window.start) * scale, (core.stop - window.start) * scale)
            for core, window in zip(self.core, self.window, strict=True)
        )


class Scan:
    """Checked measurements; `noise_std` (band, 1, 1, 1), once set, overrides theirs."""

    def __init__(self, measurements: xr.Dataset) -> None:
        self._variables = measurements.variables
        self.source = measurements.attrs["source"]
        self.bands, rows, columns, self.exposures = self._variables["readings"].shape
        self.places, self.side = (rows, columns), self._variables["masks"].shape[-1]
        given = {name: self.per_band(name) for name in ("alpha", "beta", "psf", "throughput")}
        optics = Optics.of(self.bands, self.side, **given)
        # The priors weigh noise against masks of 0 and 1, so any other scale moves into beta.
        self._mask_unit = _typical_entry(self._variables["masks"][:3, :3].values)
        swing = (optics.beta - optics.alpha) * self._mask_unit
        self.optics = replace(optics, beta=optics.alpha + swing)
        if not self.optics.gain.all():
            raise InputError(
                f"{self.source}: `throughput` is zero in a whole band. Correct or drop it."
            )
        wavelength_nm = self.per_band("wavelength_nm")
        self.thermal = None if wavelength_nm is None else wavelength_nm >= THERMAL_FROM_NM
        self.states_noise = "noise_std" in measurements
        self.noise_std: np.ndarray | None = None
        self._whole: Observation | None = None

    def per_band(self, name: str) -> np.ndarray | None:
        return self._variables[name].values.astype(np.float64) if name in self._variables else None

    def over(self, name: str, places: Places) -> np.ndarray | None:
        """Read an optional variable that has a row and a column axis."""
        if name not in self._variables:
            return None
        return self._variables[name].isel(row=places.rows, column=places.columns).values

    def set_noise(self, noise_std: np.ndarray) -> None:
        self.noise_std, self._whole = noise_std.astype(np.float32).reshape(-1, 1, 1, 1), None

    def window(self, places: Places) -> Observation:
        whole = tuple(axis.stop - axis.start for axis in places) == self.places
        if whole and self._whole is not None:
            return self._whole
        readings = np.ascontiguousarray(self.over("readings", places))
        noise_std = self._noise(places, readings)
        if noise_std.shape == readings.shape:
            readings, noise_std = _without_hopeless(readings, noise_std)
        window = Observation(readings, self._masks(places), self.optics, noise_std)
        self._whole = window if whole else None
        return window

    def tile_places(self, asked: int | None = None) -> int:
        """Return the side of a tile in macro-pixels: smaller where bands or exposures are many."""
        pixels = min(_TILE_PIXELS, math.isqrt(_TILE_ENTRIES // max(4 * self.bands, self.exposures)))
        return self._aligned(asked or pixels / self.side)

    def tiles(self, size: int) -> list[Tile]:
        """Cover the scan with tiles of `size` places."""
        # Three places show how wide a gap is; large macro-pixels make do with two.
        reach = _HALO_PIXELS + max(max(self.optics.psf.shape[1:]) // 2 - _BLUR_IN_HALO, 0)
        halo = max(math.ceil(reach / self.side), 2)
        rows, columns = (
            [
                (
                    slice(start, min(start + size, count)),
                    slice(max(start - self._aligned(halo), 0), min(start + size + halo, count)),
                )
                for start in range(0, count, size)
            ]
            for count in self.places
        )
        return [
            Tile(Places(r, c), Places(around_r, around_c))
            for r, around_r in rows
            for c, around_c in columns
        ]

    def samples(self) -> list[Observation]:
        """Return the whole scan or, of a large one, scattered windows with data in every band."""
        samples = self._samples()
        if not any(sample.valid.any() for sample in samples):
            raise InputError(f"{self.source}: all of its `readings` are missing. Check the file.")
        if not any(sample.levels.measured.any() for sample in samples):
            raise InputError(
                f"{self.source}: its `masks` are dark or sum to about zero, so no reading tells "
                "how bright a macro-pixel is. Add an all-on exposure or, if the readings are "
                "differences of two exposures, give those two with their own masks."
            )
        return samples

    def _aligned(self, places: float) -> int:
        """Round up, so that all windows share ista-cube's grid of 4 x 4 micro-pixels."""
        step = math.lcm(self.side, 4) // self.side
        return step * math.ceil(places / step)

    def _samples(self) -> list[Observation]:
        size = max(min(_SAMPLE_PIXELS // self.side, self.tile_places() // 2), 2)
        wanted = _SAMPLED_WINDOWS * size**2
        if math.prod(self.places) <= wanted:
            return [self.window(Places(*(slice(0, count) for count in self.places)))]
        tiles, samples, found = self.tiles(size), [], np.zeros(self.bands)
        for index in np.random.default_rng(0).permutation(len(tiles)):
            window = self.window(tiles[index].core)
            places = np.count_nonzero(window.valid.any(axis=3), axis=(1, 2))
            if places[found < wanted].any():
                samples.append(window)
                found += places
            if found.min() >= wanted or len(samples) == 4 * _SAMPLED_WINDOWS:
                break
        return samples

    def _masks(self, places: Places) -> np.ndarray:
        masks, origin = self._variables["masks"], []
        for axis, wanted in zip(("mask_row", "mask_column"), places, strict=True):
            # A table that never repeats may be larger than memory.
            spans = masks.sizes[axis] >= wanted.stop
            masks = masks.isel({axis: wanted}) if spans else masks
            origin.append(0 if spans else wanted.start)
        rows, columns = (axis.stop - axis.start for axis in places)
        entries = table.fit_table(masks.values, rows, columns, (origin[0], origin[1]))
        return entries if self._mask_unit == 1 else entries / np.float32(self._mask_unit)

    def _noise(self, places: Places, readings: np.ndarray) -> np.ndarray:
        given = self._variables.get("noise_std")
        if self.noise_std is not None:
            return self.noise_std
        if given is None:
            return np.zeros((self.bands, 1, 1, 1), np.float32)
        if given.ndim == 1:
            return given.values.reshape(-1, 1, 1, 1)
        noise_std = np.asarray(self.over("noise_std", places))
        if (unknown := np.isnan(noise_std)).any() and (unknown & np.isfinite(readings)).any():
            raise InputError(
                f"{self.source}: `noise_std` is NaN where there is a reading. "
                "Give every reading its noise."
            )
        return noise_std


def _typical_entry(masks: np.ndarray) -> float:
    """Return the size of the entries that carry the light: 1 for masks of 0 and 1, or -1 and 1."""
    squares = np.square(masks, dtype=np.float64)
    return float(np.sqrt(np.square(squares).sum() / squares.sum())) if squares.any() else 1.0


def _without_hopeless(readings: np.ndarray, noise_std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lose the readings that a huge noise disowns; it would swamp the band's typical noise."""
    samples = noise_std.reshape(len(noise_std), -1)[:, :: noise_std[0].size // 1000 | 1]
    typical = [np.median(row[row > 0]) if (row > 0).any() else np.inf for row in samples]
    hopeless = noise_std > _HOPELESS_NOISE * np.array(typical, np.float32).reshape(-1, 1, 1, 1)
    if not hopeless.any():
        return readings, noise_std
    return np.where(hopeless, np.nan, readings), np.where(hopeless, np.nan, noise_std)


def trial_window(samples: list[Observation], pixels: int = _TRIAL_PIXELS) -> Observation:
    """Return the small window with the most readings; of equals, a central one."""
    size = max(
        pixels // samples[0].side,
        _TRIAL_PLACES,
        math.isqrt(_TRIAL_READINGS // samples[0].masks.shape[2]),
    )

    def candidates() -> Iterator[tuple[float, Observation, Places]]:
        for sample in samples:
            for row in _starts(sample.places[0], size):
                for column in _starts(sample.places[1], size):
                    places = Places(slice(row, row + size), slice(column, column + size))
                    yield float((1 - sample.lost_share[:, *places]).sum()), sample, places

    _, sample, places = max(candidates(), key=lambda candidate: candidate[0])
    return sample.crop(*places)


def _starts(count: int, size: int) -> list[int]:
    last = max(count - size, 0)
    return [last // 2, *range(0, last, size), last]
