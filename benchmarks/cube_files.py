"""Time and memory of writing, drawing, scoring and exporting a 12-band cube.

python benchmarks/cube_files.py --size 4096
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xarray as xr

from cubeloom.formats.cubes import CubeWriter, open_cube
from cubeloom.formats.measurements import READING_AXES, read_measurements
from cubeloom.products.export import export
from cubeloom.products.quicklook import write_quicklooks
from cubeloom.products.score import score

BANDS, SIDE, EXPOSURES, TILE = 12, 4, 4, 512


def measurements_for(size: int) -> xr.Dataset:
    shape = (BANDS, size // SIDE, size // SIDE, EXPOSURES)
    return xr.Dataset(
        {
            "readings": (READING_AXES, np.broadcast_to(1.0, shape)),
            "masks": (("exposure", "micro_y", "micro_x"), np.ones((EXPOSURES, SIDE, SIDE))),
            "wavelength_nm": ("band", 470 + 40.0 * np.arange(BANDS)),
        }
    )


def write(store: Path, size: int) -> None:
    """Write noise, which is the codecs' worst case."""
    radiance = 50 + np.random.default_rng(0).random((BANDS, TILE, TILE), np.float32)
    layers = {
        "radiance": radiance,
        "radiance_uncertainty": radiance / 50,
        "quality_flags": np.zeros(radiance.shape, np.uint8),
    }
    writer = CubeWriter(store, read_measurements(measurements_for(size)), TILE)
    for y0 in range(0, size, TILE):
        for x0 in range(0, size, TILE):
            writer.write(y0, x0, layers)
    writer.finish({}, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=TILE, help=f"a multiple of {TILE}")
    size = parser.parse_args().size
    with tempfile.TemporaryDirectory() as name:
        folder, store = Path(name), Path(name, "cube.zarr")
        small = measurements_for(TILE)
        np.savez(folder / "m.npz", **{key: small[key].values for key in small})
        read_measurements(folder / "m.npz")
        write(folder / "warm-up.zarr", TILE)
        steps: dict[str, Callable[[], object]] = {
            f"read an .npz for {TILE} x {TILE}": lambda: read_measurements(folder / "m.npz"),
            "write the cube": lambda: write(store, size),
            "three quicklooks": lambda: write_quicklooks(open_cube(store), folder),
            "score": lambda: score(store, store),
            "export netCDF": lambda: export(store, folder / "cube.nc"),
            "export GeoTIFF": lambda: export(store, folder / "cube.tif"),
        }
        for label, step in steps.items():
            start = time.perf_counter()
            step()
            seconds = time.perf_counter() - start
            peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{label:28} {seconds:8.3f} s   peak so far {peak_mb:5.0f} MB", flush=True)


if __name__ == "__main__":
    main()
