"""The calibration sequence: what source and mirrors show at each exposure, and its simulation.

A *setting* is one state of the source and the mirrors. Every scan line runs through the same
settings, so the lines are repeats and a lost packet costs only precision.
"""

import hashlib
import zlib
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from math import prod
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from cubeloom.errors import InputError
from cubeloom.formats.outputs import staged_output
from cubeloom.instrument.acquisition import Acquisition, new_acquisition
from cubeloom.instrument.calibration import Calibration, nominal_calibration
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.detector import digitise
from cubeloom.instrument.optics import MAX_KERNEL_SIDE, compose
from cubeloom.instrument.packets import Packetiser
from cubeloom.operators.optics import Blur

VERSION = 1
LINES = 16
MIN_RASTER_SIDE = 21
DIM = 0.8  # of full scale: no setting at this level saturates a detector of nominal gain
FLAT_LEVELS = DIM * np.arange(1, 9) ** 2 / 64
# The second saturates the blur's core to show its wings; any brighter, and the leak would too.
POINT_LEVELS = np.array([0.6, 7])
# Shone on the detector beside the point, so that a kernel's negative lobes are not clipped.
BIAS_LIGHT = 0.06
SCAN_LEAK = 0.08  # the alpha that the bright scan leaves room for


class Parts(NamedTuple):
    """Something for each setting. In `switch`, 0 is all mirrors off and 1 is the part's mask.

    Attributes
    ----------
    dark : (1,) array
        Shutter closed.
    flat : (level, switch) array
        The flat source, all mirrors on.
    scan : (level, switch, S, S) array
        The flat source, one mirror on.
    point : (level, switch, y, x) array
        The central mirror on, and a point source moved so that it samples the blur at (y, x).
    """

    dark: np.ndarray
    flat: np.ndarray
    scan: np.ndarray
    point: np.ndarray


_COPIES_IN_A_LINE = (64, 16, 4, 4)


@dataclass(frozen=True)
class SequencePlan:
    """The sequence for one instrument; the point is moved over a square of `raster_side`."""

    side: int
    raster_side: int
    full_scale: tuple[float, ...]

    @classmethod
    def of(cls, instrument: Instrument, raster_side: int | None = None) -> Self:
        """By default the raster has room for a blur twice as wide as the designed one."""
        psf, _ = compose(instrument.optics, len(instrument.bands), instrument.side)
        roomy = int(np.clip(2 * max(psf.shape[1:]) + 1, MIN_RASTER_SIDE, MAX_KERNEL_SIDE))
        full_scale = tuple(float(f"{band.full_scale:.6g}") for band in instrument.bands)
        return cls(instrument.side, raster_side or roomy, full_scale)

    @classmethod
    def flown_in(cls, acquisition: Acquisition, instrument: Instrument) -> Self:
        """The plan that a sequence followed; InputError if it is not this instrument's."""
        plan = cls.of(instrument, round(acquisition.exposures**0.5))
        flown = (acquisition.mask_digest, acquisition.bands, acquisition.side)
        size = (acquisition.rows, acquisition.columns, acquisition.exposures)
        planned = (plan.digest, len(plan.full_scale), plan.side)
        if flown != planned or size != (LINES, *plan.line.shape):
            raise InputError(
                "it was planned for other bands, source levels or S than the archive's "
                "instrument.toml gives. Use that instrument's archive"
            )
        return plan

    @property
    def digest(self) -> str:
        """Travels in the packets where a scene's mask digest does."""
        plan = (VERSION, self.side, self.raster_side, self.full_scale)
        return hashlib.sha256(repr(plan).encode()).hexdigest()[:16]

    @property
    def levels(self) -> Parts:
        """The source's radiance, in units of each band's `full_scale`."""
        mirrors = self.side**2
        bright_scan = mirrors / (1 + SCAN_LEAK * (mirrors - 1))
        return Parts(
            dark=np.zeros(1),
            flat=FLAT_LEVELS,
            scan=DIM * np.array([1, bright_scan]),
            point=POINT_LEVELS * mirrors,
        )

    @cached_property
    def settings(self) -> Parts:
        """The number of each setting."""
        across = (self.side, self.raster_side)
        shapes = [(1,), (len(FLAT_LEVELS), 2), *((2, 2, size, size) for size in across)]
        ends = np.cumsum([prod(shape) for shape in shapes])
        return Parts(*map(np.reshape, np.split(np.arange(ends[-1]), ends[:-1]), shapes))

    @cached_property
    def line(self) -> np.ndarray:
        """The setting of each (column, exposure) of a scan line. Darks fill the last column."""
        order = np.concatenate(list(map(np.tile, map(np.ravel, self.settings), _COPIES_IN_A_LINE)))
        exposures = self.raster_side**2
        return np.pad(order, (0, -len(order) % exposures)).reshape(-1, exposures)


def true_readings(plan: SequencePlan, truth: Calibration) -> np.ndarray:
    """The noise-free (setting, band) readings of an instrument in this state."""
    bands, side, centre = len(plan.full_scale), plan.side, plan.side // 2
    psf, throughput = compose(truth.optics, bands, side)
    alpha, beta = np.array([truth.alpha, truth.beta])
    leak = alpha * throughput.sum(axis=(1, 2))
    switched = np.moveaxis(throughput, 0, -1) * (beta - alpha)

    canvas = np.zeros((bands, *[plan.raster_side + side - 1] * 2))
    canvas[:, plan.raster_side // 2 + centre, plan.raster_side // 2 + centre] = 1
    margin = max(psf.shape[1:])  # keeps the blur's mirrored borders out of view
    spot = Blur(psf).forward(np.pad(canvas, [(0, 0), (margin, margin), (margin, margin)]))
    spot = spot[:, margin:-margin, margin:-margin]
    views = np.lib.stride_tricks.sliding_window_view(spot, (side, side), axis=(1, 2))
    point_leak = alpha * np.einsum("byxij,bij->yxb", views, throughput)
    point_switched = np.moveaxis(views[..., centre, centre], 0, -1) * switched[centre, centre]

    def off_and_on(off: np.ndarray, added: np.ndarray) -> np.ndarray:
        return np.stack(np.broadcast_arrays(off, off + added))

    at_unit_radiance = Parts(
        dark=np.zeros(bands),
        flat=off_and_on(leak, switched.sum(axis=(0, 1))),
        scan=off_and_on(leak, switched),
        point=off_and_on(point_leak, point_switched),
    )
    parts = map(np.multiply.outer, plan.levels, at_unit_radiance)
    readings = np.concatenate([part.reshape(-1, bands) for part in parts])
    readings[plan.settings.point] += BIAS_LIGHT * side**2
    return np.asarray(readings * plan.full_scale)


def simulate_sequence(
    instrument: Instrument,
    output: Path,
    *,
    truth: Calibration | None,
    start: datetime,
    seed: int,
    overwrite: bool = False,
) -> Acquisition:
    """Write a calibration sequence's packets. Without `truth` the instrument is as designed."""
    truth, plan = truth or nominal_calibration(instrument), SequencePlan.of(instrument)
    acquisition = new_acquisition(
        instrument,
        kind="calibration",
        start=start,
        serial=zlib.crc32(f"{seed} {truth.digest} {instrument.model_dump_json()}".encode()),
        rows=LINES,
        columns=plan.line.shape[0],
        exposures=plan.line.shape[1],
        mask_digest=plan.digest,
    )
    readings, rng = true_readings(plan, truth)[plan.line], np.random.default_rng(seed)
    packetiser = Packetiser(instrument, acquisition)
    with staged_output(output, overwrite) as staged, staged.open("wb") as file:
        for row in range(LINES):
            file.write(packetiser.line(row, digitise(readings, truth, instrument, rng)))
    return acquisition
