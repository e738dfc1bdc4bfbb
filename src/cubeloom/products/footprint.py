"""A cube's outline on the Earth, as GeoJSON."""

from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from cubeloom.formats.geolocation import Floats, Pointing

_POINTS_A_SIDE = 16


def footprint(cube: xr.Dataset) -> dict[str, Any]:
    """Return `geometry` and `bbox`; a cube without pointing, or wholly in space, has no place."""
    pointing = Pointing.from_attrs(cube.attrs)
    ring = None if pointing is None else _outline(pointing, cube.sizes["y"], cube.sizes["x"])
    if ring is None:
        return {"geometry": None}
    ring[:, 0] -= (ring[:, 0].min() + 180) // 360 * 360
    (west, south), (east, north) = ring.min(axis=0), ring.max(axis=0)
    geometry: dict[str, Any] = {"type": "Polygon", "coordinates": [ring.round(6).tolist()]}
    if east > 180:  # GeoJSON cuts a shape in two at the antimeridian
        halves = [_half(ring, side=-1), _half(ring, side=1) - [360, 0]]
        geometry = {"type": "MultiPolygon", "coordinates": [[h.round(6).tolist()] for h in halves]}
        east -= 360
    return {"geometry": geometry, "bbox": np.round([west, south, east, north], 6).tolist()}


def _outline(pointing: Pointing, height: int, width: int) -> Floats | None:
    """Walk round the scan anticlockwise; the points in space are drawn in to the limb."""
    north_west = np.array([pointing.scan_west_edge_rad, pointing.scan_north_edge_rad])
    offsets = np.array([(0, 0), (0, -height), (width, -height), (width, 0), (0, 0)])
    corners = north_west + pointing.micro_pixel_rad * offsets
    sides = [np.linspace(a, b, _POINTS_A_SIDE, endpoint=False) for a, b in pairwise(corners)]
    border = np.concatenate([*sides, corners[:1]])

    def on_earth(angles: Floats) -> Any:
        return np.isfinite(pointing.locate(angles[..., 0], angles[..., 1])[0])

    grid = np.stack(np.meshgrid(*np.linspace(corners[0], corners[2], 65).T), axis=-1)
    seen = grid[on_earth(grid)]
    if len(seen) < 3:
        return None
    # The visible part is convex, so each ray from its middle leaves it once: bisect along them.
    inside, outside = np.broadcast_to(seen.mean(axis=0), border.shape), border
    for _ in range(40):
        middle = (inside + outside) / 2
        hit = on_earth(middle)[:, None]
        inside, outside = np.where(hit, middle, inside), np.where(hit, outside, middle)
    return np.stack(pointing.locate(inside[:, 0], inside[:, 1]), axis=1)


def _half(ring: Floats, side: int) -> Floats:
    """The part of a closed ring that lies west (-1) or east (1) of 180 degrees."""
    kept = []
    for a, b in pairwise(ring):
        if side * (a[0] - 180) >= 0:
            kept.append(a)
        if (a[0] - 180) * (b[0] - 180) < 0:
            kept.append(a + (b - a) * (180 - a[0]) / (b[0] - a[0]))
    return np.array([*kept, kept[0]])
