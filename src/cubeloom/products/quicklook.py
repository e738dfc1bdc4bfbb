"""Small pictures of a cube: what it shows, where it has gaps, and how far it can be trusted."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from PIL import Image

from cubeloom.formats.cubes import QualityFlag
from cubeloom.formats.planck import THERMAL_FROM_NM
from cubeloom.threads import parallel_map

Kind = Literal["radiance", "coverage", "uncertainty"]
Array = NDArray[Any]

FILE_NAMES: dict[Kind, str] = {
    "radiance": "quicklook.png",
    "coverage": "coverage.png",
    "uncertainty": "uncertainty.png",
}
GOOD_COLOUR = "#dcebe3"
# Where a pixel has several flags, the later colour shows.
FLAG_COLOURS = {
    QualityFlag.MISSING: "#56b4e9",
    QualityFlag.FILLED: "#0072b2",
    QualityFlag.POOR_FIT: "#cc79a7",
    QualityFlag.SATURATED: "#e69f00",
    QualityFlag.NO_DATA: "#30343c",
    QualityFlag.ALARM: "#e0201b",
}
# One logarithmic scale for every cube, so that maps compare: shares of the mean radiance.
UNCERTAINTY_RANGE = (0.003, 0.3)
UNCERTAINTY_COLOURS = ("#10143c", "#5a2a82", "#b93a74", "#f4843c", "#fcf3b0")

_RED_GREEN_BLUE_NM = (630, 545, 465)
_STRIP_ROWS = 1024


def write_quicklook(cube: xr.Dataset, path: Path, kind: Kind = "radiance", size: int = 512) -> None:
    """Write one picture as a PNG."""
    render(cube, kind, size).save(path, format="PNG", compress_level=1)


def write_quicklooks(cube: xr.Dataset, folder: Path) -> None:
    """Write all three pictures, under FILE_NAMES."""
    parallel_map(lambda kind: write_quicklook(cube, folder / FILE_NAMES[kind], kind), FILE_NAMES)


def render(cube: xr.Dataset, kind: Kind = "radiance", size: int = 512) -> Image.Image:
    """Draw a picture whose longer side is at most `size`, and more than half of it."""
    longest = max(cube["radiance"].shape[1:])
    draw = {
        "radiance": _draw_radiance,
        "coverage": _draw_coverage,
        "uncertainty": _draw_uncertainty,
    }
    picture = Image.fromarray(draw[kind](cube, -(-longest // size)))
    zoom = max(size // longest, 1)
    return picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)


def _channels(cube: xr.Dataset) -> list[list[int]]:
    """The bands behind red, green and blue, or behind one grey channel."""
    usable = np.broadcast_to(cube.get("completeness", 1), cube.sizes["band"]) > 0
    bands = np.flatnonzero(usable | ~usable.any())
    if "wavelength_nm" in cube.coords:
        wavelength_nm = cube["wavelength_nm"].values[bands]
        offsets = abs(wavelength_nm - np.array(_RED_GREEN_BLUE_NM)[:, None])
        if offsets.min(axis=1).max() < 50 and len(set(offsets.argmin(axis=1))) == 3:
            # Narrow bands are noisy one by one, so close neighbours join the nearest.
            return [
                [bands[b] for b in row.argsort()[:3] if row[b] <= row.min() + 12] for row in offsets
            ]
        bands = bands[wavelength_nm.argsort()][: np.sum(wavelength_nm < THERMAL_FROM_NM) or None]
    if len(bands) < 3:
        return [[bands[0]]]
    return [[bands[-1]], [bands[len(bands) // 2]], [bands[0]]]


def _blocks(layer: xr.DataArray, band: int, factor: int) -> Iterator[Array]:
    """Yield a band strip by strip, as (y, factor, x, factor) blocks with the edge repeated."""
    rows = -(-_STRIP_ROWS // factor) * factor
    for top in range(0, layer.shape[1], rows):
        strip = layer.variable[int(band), top : top + rows].values
        strip = np.pad(strip, [(0, -length % factor) for length in strip.shape], "edge")
        yield strip.reshape(-1, factor, strip.shape[1] // factor, factor)


def _overview(layer: xr.DataArray, bands: list[int], factor: int) -> Array:
    """Average over bands and blocks; a block with any NaN in it is NaN, so gaps stay visible."""
    shrunk = [
        np.concatenate([strip.mean(axis=1).mean(axis=2) for strip in _blocks(layer, band, factor)])
        for band in bands
    ]
    return np.asarray(np.mean(shrunk, axis=0))


def _draw_radiance(cube: xr.Dataset, factor: int) -> Array:
    planes = np.stack([_overview(cube["radiance"], bands, factor) for bands in _channels(cube)])
    valid = np.isfinite(planes).all(axis=0)
    shades = np.zeros_like(planes)
    if valid.any():
        sample = planes.reshape(len(planes), -1)[
            :, np.flatnonzero(valid)[:: valid.sum() // 20_000 | 1]
        ]
        low, middle, high = np.percentile(sample, [0.3, 50, 99.7], axis=1)
        # Halfway between one stretch for all channels, which keeps hues, and a white balance.
        span = np.sqrt((high - low) * (high - low).max())
        low, span = np.where(span > 0, low, low - 0.5), np.where(span > 0, span, 1)
        median = np.clip(np.mean((middle - low) / span), 0.01, 0.99)
        gamma = float(np.clip(np.log(0.42) / np.log(median), 0.5, 1))
        for shade, plane, black, scale in zip(shades, planes, low, span, strict=True):
            shade[:] = np.where(valid, (plane - float(black)) / float(scale), 0).clip(0, 1) ** gamma
    pixels = np.empty((*valid.shape, 3), np.uint8)
    pixels[:] = np.moveaxis(shades * 255 + 0.5, 0, -1)
    pixels[~valid] = _rgb(FLAG_COLOURS[QualityFlag.NO_DATA])
    return pixels


def _draw_coverage(cube: xr.Dataset, factor: int) -> Array:
    def flags(band: int) -> Array:
        strips = _blocks(cube["quality_flags"], band, factor)
        either = np.bitwise_or.reduce
        return np.concatenate([either(either(strip, axis=1), axis=2) for strip in strips])

    combined = flags(0)
    for band in range(1, cube.sizes["band"]):
        combined |= flags(band)
    palette = np.tile(_rgb(GOOD_COLOUR), (256, 1))
    for flag, colour in FLAG_COLOURS.items():
        palette[np.arange(256) & int(flag) > 0] = _rgb(colour)
    return np.asarray(palette.take(combined, axis=0))


def _draw_uncertainty(cube: xr.Dataset, factor: int) -> Array:
    channels = _channels(cube)
    bands = channels[len(channels) // 2][:1]
    sigma = _overview(cube["radiance_uncertainty"], bands, factor)
    radiance = abs(_overview(cube["radiance"], bands, factor))
    valid = np.isfinite(sigma) & np.isfinite(radiance)
    level = float(radiance[valid].mean()) if valid.any() else 0
    low, high = UNCERTAINTY_RANGE
    share = np.where(valid, sigma / (level or 1), low).clip(low, high)
    steps = (255 * np.log(share / low) / np.log(high / low)).round().astype(np.uint8)
    anchors = np.array([_rgb(colour) for colour in UNCERTAINTY_COLOURS])
    at = np.linspace(0, 255, len(anchors))
    palette = np.stack([np.interp(range(256), at, channel) for channel in anchors.T], axis=1)
    pixels = palette.astype(np.uint8).take(steps, axis=0)
    pixels[~valid] = _rgb(FLAG_COLOURS[QualityFlag.NO_DATA])
    return np.asarray(pixels)


def _rgb(colour: str) -> NDArray[np.uint8]:
    return np.frombuffer(bytes.fromhex(colour[1:]), np.uint8)
