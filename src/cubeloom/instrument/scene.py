"""Any scene as radiance in the instrument's bands, with notes on what had to be assumed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from cubeloom.errors import InputError
from cubeloom.formats.limits import check_cube_size
from cubeloom.formats.planck import RADIANCE_UNITS, THERMAL_FROM_NM, standard_units
from cubeloom.instrument.description import HEADROOM, TYPICAL_TEMPERATURE_K, Band, Instrument

TEXTURE_K = 3.0
BRIGHTEST_SHARE = 0.9  # of full scale, for the brightest macro-pixel of a scaled scene


@dataclass(frozen=True)
class Fire:
    """A black body that fills a `fraction` of the micro-pixel at (y, x)."""

    y: int
    x: int
    temperature_k: float = 800.0
    fraction: float = 0.002

    def __post_init__(self) -> None:
        if not (0 < self.fraction <= 1 and 0 < self.temperature_k <= 3000):
            raise InputError(
                f"fire at {self.y},{self.x}: {self.temperature_k:g} K over a fraction of "
                f"{self.fraction:g} is no fire. Give up to 3000 K, and a fraction from 0 to 1."
            )

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `Y,X`, `Y,X,KELVIN` or `Y,X,KELVIN,FRACTION`."""
        try:
            y, x, *rest = text.split(",")
            return cls(int(y), int(x), *map(float, rest))
        except InputError:
            raise
        except (ValueError, TypeError) as error:
            raise InputError(
                f"fire {text!r}: not understood. Write Y,X,KELVIN,FRACTION, as in 40,12,800,0.002."
            ) from error


def to_radiance(
    scene: xr.DataArray, instrument: Instrument, fires: Sequence[Fire] = ()
) -> tuple[np.ndarray, list[str]]:
    """Return (band, y, x) float32 radiance over whole macro-pixels, and the notes."""
    source, side = scene.attrs.get("source", "the scene"), instrument.side
    if "wavelength_nm" not in scene.coords:
        raise InputError(f"{source}: has no wavelengths. Save `wavelength_nm` with the cube.")
    height, width = scene.sizes["y"], scene.sizes["x"]
    shape = (len(instrument.bands), height + -height % side, width + -width % side)
    check_cube_size(source, *shape)
    cube, notes = _filled(scene.transpose("band", "y", "x").values, source)
    if shape[1:] != (height, width):
        cube = np.pad(cube, [(0, 0), (0, shape[1] - height), (0, shape[2] - width)], "symmetric")
        notes.append(f"the scene is mirrored out to whole macro-pixels, {shape[1]} x {shape[2]}")

    radiance, scene_nm = np.empty(shape, np.float32), scene["wavelength_nm"].values
    is_radiance = standard_units(scene.attrs.get("units")) == RADIANCE_UNITS
    solar = sum(not band.is_thermal for band in instrument.bands)
    for name, group in (("VIS-NIR", slice(solar)), ("MWIR", slice(solar, None))):
        bands, usable = instrument.bands[group], (scene_nm >= THERMAL_FROM_NM) == (name == "MWIR")
        if not bands:
            continue
        if usable.any():
            notes += _resample(cube, scene_nm, usable, bands, is_radiance, radiance[group])
            if not is_radiance:
                notes.append(
                    f"the scene is not in {RADIANCE_UNITS}: "
                    f"its {name} bands are scaled to a typical Earth scene's radiance"
                )
                _scale(radiance[group], bands, side)
        elif name == "MWIR":
            notes.append(
                "the scene has no MWIR: the thermal field is synthetic, "
                f"{TYPICAL_TEMPERATURE_K:g} K with {TEXTURE_K:g} K of the scene's texture"
            )
            _synthesise_thermal(cube.mean(axis=0), bands, radiance[group])
        else:
            raise InputError(
                f"{source}: has no band below {THERMAL_FROM_NM:g} nm for the instrument's VIS-NIR "
                "bands. Check the unit of its wavelengths, or use another scene."
            )

    for fire in fires:
        if not (0 <= fire.y < height and 0 <= fire.x < width):
            raise InputError(
                f"{source}: is {height} x {width}, so a fire at {fire.y},{fire.x} lies outside it. "
                "Give the row and column of a micro-pixel, from 0."
            )
        radiance[solar:, fire.y, fire.x] *= 1 - fire.fraction
        glow = np.array([band.black_body(fire.temperature_k) for band in instrument.bands])
        radiance[:, fire.y, fire.x] += fire.fraction * glow
    return radiance, notes


def _filled(cube: np.ndarray, source: str) -> tuple[np.ndarray, list[str]]:
    """Light is finite and never negative."""
    cube, notes = np.asarray(cube, np.float32), []
    if not (known := np.isfinite(cube)).all():
        if not known.any(axis=(1, 2)).all():
            raise InputError(f"{source}: a band holds no data at all. Leave it out of the scene.")
        cube = np.where(known, cube, cube.mean(axis=(1, 2), where=known, keepdims=True))
        notes.append(f"{np.sum(~known):,} no-data values take their band's mean")
    if cube.min() < 0:
        notes.append(f"{np.sum(cube < 0):,} negative values count as dark")
        cube = cube.clip(0)
    return cube, notes


def _resample(
    cube: np.ndarray,
    scene_nm: np.ndarray,
    usable: np.ndarray,
    bands: Sequence[Band],
    is_radiance: bool,
    out: np.ndarray,
) -> list[str]:
    """Average over each response a spectrum that is linear between bands, and flat beyond."""
    order = np.flatnonzero(usable)[np.argsort(scene_nm[usable])]
    known_nm = scene_nm[order]
    weights = np.zeros((len(bands), len(cube)), np.float32)
    for row, band in zip(weights, bands, strict=True):
        wavelength_nm, response = band.sampled_response()
        same = np.isclose(known_nm, band.wavelength_nm, rtol=1e-6)
        if is_radiance and same.any() and len(order) == len(bands):  # already in these bands
            row[order[same.argmax()]] = 1
        else:
            row[order] = [
                response @ np.interp(wavelength_nm, known_nm, hat) for hat in np.eye(len(order))
            ]
    np.matmul(weights, cube.reshape(len(cube), -1), out=out.reshape(len(bands), -1))
    beyond = [
        f"{band.wavelength_nm:g}"
        for band in bands
        if not known_nm[0] - band.width_nm <= band.wavelength_nm <= known_nm[-1] + band.width_nm
    ]
    return [f"the bands at {', '.join(beyond)} nm repeat the scene's nearest band"] * bool(beyond)


def _scale(values: np.ndarray, bands: Sequence[Band], side: int) -> None:
    """Read values as reflectance times one factor: typical on average, and nowhere saturating."""
    places = values.reshape(len(values), -1, side, values.shape[2] // side, side).mean(axis=2)
    places = places.mean(axis=-1)
    if places.any():
        factor = min(1 / HEADROOM / places.mean(dtype=float), BRIGHTEST_SHARE / places.max())
        values *= np.array([factor * band.full_scale for band in bands], np.float32)[:, None, None]


def _synthesise_thermal(brightness: np.ndarray, bands: Sequence[Band], out: np.ndarray) -> None:
    """Bright ground and cloud are cool."""
    texture = (brightness - brightness.mean(dtype=float)) / (brightness.std(dtype=float) or 1)
    temperature_k = TYPICAL_TEMPERATURE_K - TEXTURE_K * texture
    grid_k = np.linspace(max(temperature_k.min(), 100), temperature_k.max() + 1, 256)
    for plane, band in zip(out, bands, strict=True):
        plane[:] = np.interp(temperature_k, grid_k, [band.black_body(kelvin) for kelvin in grid_k])
