"""Figures about a finished cube, for its record and the run's report. Read a band at a time."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from cubeloom.formats.cubes import QualityFlag, open_cube


@dataclass(frozen=True)
class BandChange:
    """How a band moved between two revisions, in per cent of its earlier mean."""

    wavelength_nm: float | None
    mean_percent: float
    rms_percent: float


def per_band(cube: xr.Dataset, name: str) -> list[float | None]:
    values = cube[name].values if name in cube.variables else [np.nan] * cube.sizes["band"]
    return [round(float(value), 3) if np.isfinite(value) else None for value in values]


def saturated_fraction(cube: xr.Dataset) -> float:
    flags = cube["quality_flags"]
    count = sum(np.count_nonzero(band.values & np.uint8(QualityFlag.SATURATED)) for band in flags)
    return float(count / flags.size)


def band_changes(old_store: Path, new_store: Path) -> tuple[BandChange, ...]:
    """Compare the pixels that both cubes have; nothing if their shapes differ."""
    old, new = open_cube(old_store), open_cube(new_store)
    if old["radiance"].shape != new["radiance"].shape:
        return ()
    changes = []
    for band, wavelength_nm in enumerate(per_band(new, "wavelength_nm")):
        before = old["radiance"][band].values
        difference = new["radiance"][band].values - before
        valid = np.isfinite(difference)
        if valid.any() and (level := abs(float(before[valid].mean()))):
            percent = 100 / level * difference[valid]
            rms = float(np.sqrt(np.mean(percent**2)))
            changes.append(BandChange(wavelength_nm, float(percent.mean()), rms))
    return tuple(changes)
