"""The demo: a real scene through the simulator and the whole flow, and a picture of the result."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

from cubeloom.archive.archive import Archive
from cubeloom.archive.reader import ListedProduct, open_archive
from cubeloom.errors import CubeloomError, InputError
from cubeloom.flows.launch import Execution, launch
from cubeloom.flows.progress import report_progress
from cubeloom.flows.runs import ProcessOptions
from cubeloom.formats.cubes import write_cube
from cubeloom.formats.planck import THERMAL_FROM_NM
from cubeloom.formats.scenes import read_scene
from cubeloom.instrument.description import default_instrument
from cubeloom.instrument.simulator import simulate
from cubeloom.products.comparison import draw_comparison
from cubeloom.products.score import psnr_db

SCENE = Path(__file__).parents[1] / "data" / "indian_pines.npz"
CREDIT = "AVIRIS Indian Pines: Baumgardner, Biehl and Landgrebe, Purdue University, CC BY 3.0"


@dataclass(frozen=True)
class Demo:
    """`psnr_db` is each method's mean over the VIS-NIR bands, which are the real ones."""

    cube: str
    picture: Path
    psnr_db: dict[str, float]
    notes: list[str]


def run_demo(folder: Path, direct: bool = False) -> Demo:
    """Leave packets, the truth, an archive and a picture in a new or empty folder."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: is not empty. Name a new folder, or remove this one.")
    instrument, packets = default_instrument(), folder.absolute() / "packets.bin"
    report_progress("Simulating the instrument")
    simulation = simulate(read_scene(SCENE), instrument, packets, start=datetime.now(UTC))
    write_cube(simulation.reference, folder / "truth.zarr")

    def process(location: Path, method: str, direct: bool) -> ListedProduct:
        Archive.create(str(location), instrument)
        launch(
            str(location), ProcessOptions(files=[str(packets)], method=method), Execution(direct)
        )
        if products := open_archive(location).products():
            return products[0]
        raise CubeloomError(
            f"{location}: the demo made no product. `cubeloom status {location}` says why."
        )

    product = process(folder / "archive", "auto", direct)
    with TemporaryDirectory() as scratch:
        by_tv = process(Path(scratch, "archive"), "tv", direct=True).open().load()
    truth = _real_bands(simulation.reference)
    means = truth.coarsen(y=instrument.side, x=instrument.side).mean().values
    estimates = {
        "Macro-pixel means": np.kron(
            means, np.ones((instrument.side, instrument.side), np.float32)
        ),
        "tv": _real_bands(by_tv).values,
        product.method: _real_bands(product.open()).values,
    }
    scores = {
        name: float(psnr_db(estimate, truth.values).mean()) for name, estimate in estimates.items()
    }
    panels = {f"{name}: {scores[name]:.1f} dB": estimate for name, estimate in estimates.items()}
    readings = f"{instrument.exposures} readings for {instrument.side**2} micro-pixels"
    caption = f"{readings}, with noise and blur. {CREDIT}"
    picture = folder / "comparison.png"
    draw_comparison(truth, panels, caption, picture)
    return Demo(product.url, picture, scores, simulation.notes)


def _real_bands(cube: xr.Dataset) -> xr.DataArray:
    return cube["radiance"].isel(
        band=np.flatnonzero(cube["wavelength_nm"].values < THERMAL_FROM_NM)
    )
