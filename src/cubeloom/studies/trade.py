"""The trade study: scenes through packets and reconstruction, for each choice of instrument."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import xarray as xr

from cubeloom.instrument.calibration import nominal_calibration
from cubeloom.instrument.delivery import read_delivery
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.radiometry import calibrate
from cubeloom.instrument.simulator import simulate
from cubeloom.products.reconstruction import reconstruct
from cubeloom.products.score import Score, score
from cubeloom.studies.mask_design import check_can_optimise
from cubeloom.studies.mask_sets import BINNING, KINDS, OPTIMISED, Design, make_design
from cubeloom.studies.variants import variant

_START = datetime(2030, 1, 1, tzinfo=UTC)
COLUMNS = (
    *("side", "exposures", "masks", "snr", "method"),
    *("bits_per_sample", "dwell_us", "psnr_db", "ssim", "sam_deg", "over_binning_db"),
)


@dataclass(frozen=True)
class Outcome:
    """One design and method, averaged over the scenes.

    `bits_per_sample` counts whole science packets, over the cube's bands and micro-pixels.
    `dwell_us` is the exposure time that each micro-pixel costs.
    """

    side: int
    exposures: int
    masks: str
    snr: int
    method: str
    bits_per_sample: float
    dwell_us: float
    psnr_db: float
    ssim: float
    sam_deg: float
    scene_psnr_db: tuple[float, ...]
    notes: tuple[str, ...]


def central(scene: xr.DataArray, width: int | None) -> xr.DataArray:
    """The square at a scene's centre, or as much of it as there is."""
    if width is None:
        return scene
    top, left = (max(0, scene.sizes[axis] - width) // 2 for axis in ("y", "x"))
    return scene.isel(y=slice(top, top + width), x=slice(left, left + width))


def plan(
    instrument: Instrument,
    scenes: Sequence[xr.DataArray],
    sizes: Sequence[tuple[int, int]],
    names: Sequence[str],
    snrs: Sequence[float | None] = (None,),
    seed: int = 0,
) -> list[Design]:
    """Every kind of mask at every (S, m), every file at its own, and binning beside each."""
    files = [name for name in dict.fromkeys(names) if name not in KINDS]
    kinds = [name for name in dict.fromkeys(names) if name not in (*files, BINNING)]
    wanted = {size: [BINNING, *kinds] for size in sizes if kinds or not files}
    for name in files:
        masks = make_design(name, instrument).masks
        wanted.setdefault((masks.side, masks.exposures), [BINNING]).append(name)
    cases = [
        (name, variant(instrument, side, exposures, snr))
        for snr, (side, exposures) in product(dict.fromkeys(snrs), sorted(wanted))
        for name in wanted[side, exposures]
    ]
    for name, case in cases:  # refuse before the first search, not after it
        if name == OPTIMISED:
            check_can_optimise(scenes, case)
    return [make_design(name, case, scenes, seed) for name, case in cases]


def evaluate(
    design: Design, scenes: Sequence[xr.DataArray], methods: Sequence[str], seed: int = 0
) -> Iterator[Outcome]:
    """Yield an outcome for each method. All methods see the same readings."""
    instrument = design.instrument
    calibration = nominal_calibration(instrument)
    scores: dict[str, list[Score]] = {method: [] for method in methods}
    notes: dict[str, list[str]] = {method: [] for method in methods}
    bits = samples = 0
    for scene in scenes:
        with TemporaryDirectory() as folder:
            packets, start = Path(folder, "packets"), max(_START, instrument.packets.earliest)
            run = simulate(scene, instrument, packets, masks=design.masks, start=start, seed=seed)
            with read_delivery(packets, instrument, prefix_bytes=0) as delivery:
                granule = delivery.merge(run.acquisition, Path(folder, "counts.zarr"), None)
            measurements = calibrate(granule, instrument, calibration, design.masks).load()
        truth = run.reference["radiance"]
        bits += 8 * run.acquisition.rows * run.acquisition.slots * run.acquisition.packet_bytes
        samples += truth.size
        for method in scores:
            cube = reconstruct(measurements, method)
            scores[method].append(score(cube, truth[:, : scene.sizes["y"], : scene.sizes["x"]]))
            reason = cube.attrs.get("fallback_reason")
            said = [*run.notes, f"tv stood in for {design.name}: {reason}"] if reason else run.notes
            notes[method] += [f"{scene.attrs.get('source', 'scene')}: {note}" for note in said]
    for method, found in scores.items():
        yield Outcome(
            side=instrument.side,
            exposures=instrument.exposures,
            masks=design.name,
            snr=design.snr,
            method=method,
            bits_per_sample=bits / samples,
            dwell_us=1e6 * instrument.exposures * instrument.scan.exposure_s / instrument.side**2,
            psnr_db=float(np.mean([each.psnr_db for each in found])),
            ssim=float(np.mean([each.ssim for each in found])),
            sam_deg=float(np.mean([each.sam_deg for each in found])),
            scene_psnr_db=tuple(each.psnr_db for each in found),
            notes=tuple(notes[method]),
        )


def tabulate(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """Rows of `COLUMNS`; the last is the PSNR over binning at the same S, m, SNR and method."""

    def case(outcome: Outcome) -> tuple[object, ...]:
        return outcome.side, outcome.exposures, outcome.snr, outcome.method

    binning = {case(each): each.psnr_db for each in outcomes if each.masks == BINNING}
    return [
        {name: getattr(each, name) for name in COLUMNS[:-1]}
        | {COLUMNS[-1]: each.psnr_db - binning[case(each)]}
        for each in outcomes
    ]


def write_table(outcomes: Sequence[Outcome], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        writer.writerows(tabulate(outcomes))
