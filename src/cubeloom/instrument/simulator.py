"""A scene through optics, mirrors, detectors and flight software, to a file of packets."""

import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import xarray as xr

from cubeloom.errors import InputError
from cubeloom.formats.outputs import staged_output
from cubeloom.formats.planck import RADIANCE_UNITS
from cubeloom.instrument.acquisition import NO_DIGEST, Acquisition, Alarm, new_acquisition
from cubeloom.instrument.calibration import Calibration, nominal_calibration
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.detector import digitise
from cubeloom.instrument.keys import MaskKey
from cubeloom.instrument.masks import MaskSet, instrument_masks
from cubeloom.instrument.onboard import downlink, line_masks
from cubeloom.instrument.optics import compose
from cubeloom.instrument.packets import ALARM, decode_alarm
from cubeloom.instrument.scene import Fire, to_radiance
from cubeloom.operators.macropixel import MacroPixelCoder
from cubeloom.operators.optics import Blur

BLOCK_SAMPLES = 2**22


@dataclass(frozen=True)
class MirrorFaults:
    """Departures from the commanded masks, of which the ground knows nothing.

    Attributes
    ----------
    jitter : float
        Standard deviation of an on mirror's transmission, relative, drawn anew each exposure.
    stuck : float
        Share of the S x S mirrors that stay on or off throughout.
    """

    jitter: float = 0.0
    stuck: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.jitter <= 1 and 0 <= self.stuck <= 1):
            raise InputError(f"{self}: out of range. Give shares from 0 to 1.")


@dataclass(frozen=True)
class Simulation:
    """`reference` is the radiance that the instrument looked at; `notes` say what was assumed."""

    acquisition: Acquisition
    reference: xr.Dataset
    notes: list[str]
    packets: int
    alarms: list[Alarm]


NO_FAULTS = MirrorFaults()


def simulate(
    scene: xr.DataArray,
    instrument: Instrument,
    output: Path,
    *,
    calibration: Calibration | None = None,
    masks: MaskSet | MaskKey | None = None,
    start: datetime | None = None,
    seed: int = 0,
    fires: Sequence[Fire] = (),
    faults: MirrorFaults = NO_FAULTS,
    overwrite: bool = False,
) -> Simulation:
    """Write a new granule's packets, alarms first. `calibration` is the instrument's true state."""
    calibration = calibration or nominal_calibration(instrument)
    calibration.check_fits(instrument, "the true calibration")
    masks = masks or instrument_masks(instrument)
    if isinstance(masks, MaskSet) and masks.side != instrument.side:
        raise InputError(
            f"mask set {masks.name}: is for S = {masks.side}, but the instrument has "
            f"side = {instrument.side}. Make a set for this instrument."
        )
    if seed < 0:
        raise InputError(f"seed {seed}: is negative. Give 0 or more.")
    radiance, notes = to_radiance(scene, instrument, fires)
    # Two runs share an identity only if they would write the same packets.
    settings = f"{seed} {calibration.digest} {faults} {instrument.model_dump_json()}"
    acquisition = new_acquisition(
        instrument,
        kind="science",
        start=start or datetime.now(UTC),
        serial=zlib.crc32(radiance.data, zlib.crc32(settings.encode())),
        rows=radiance.shape[1] // instrument.side,
        columns=radiance.shape[2] // instrument.side,
        exposures=masks.exposures if isinstance(masks, MaskSet) else instrument.exposures,
        mask_digest=masks.digest if isinstance(masks, MaskSet) else NO_DIGEST,
        key_id=masks.id if isinstance(masks, MaskKey) else "",
    )

    rng = np.random.default_rng(seed)
    lines = (
        line
        for readings in observe(radiance, calibration, acquisition, masks, faults, rng)
        for line in digitise(readings, calibration, instrument, rng)
    )
    urgent = bytearray()
    with (
        staged_output(output, overwrite) as staged,
        tempfile.TemporaryFile(dir=staged.parent) as queue,
        staged.open("wb") as file,
    ):
        for alarm_packets, science_packets in downlink(lines, instrument, acquisition, masks):
            urgent += alarm_packets
            queue.write(science_packets)
        file.write(urgent)
        queue.seek(0)
        shutil.copyfileobj(queue, file)

    alarms = [a for p in np.frombuffer(urgent, ALARM) if (a := decode_alarm(p, acquisition))]
    reference = xr.Dataset(
        {"radiance": (("band", "y", "x"), radiance, {"units": RADIANCE_UNITS})},
        coords={"wavelength_nm": ("band", instrument.wavelength_nm, {"units": "nm"})},
        attrs={"granule_id": acquisition.id, "comment": "; ".join(["simulated", *notes])},
    )
    packets = acquisition.rows * acquisition.slots + len(alarms)
    return Simulation(acquisition, reference, notes, packets, alarms)


def observe(
    radiance: np.ndarray,
    calibration: Calibration,
    acquisition: Acquisition,
    masks: MaskSet | MaskKey,
    faults: MirrorFaults,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Yield noise-free (row, column, exposure, band) readings, some scan lines at a time."""
    side, columns = acquisition.side, acquisition.columns
    psf, throughput = compose(calibration.optics, acquisition.bands, side)
    blur, halo = Blur(psf), psf.shape[1] // 2
    stuck = rng.permutation(side**2)[: round(faults.stuck * side**2)]
    stuck_at = rng.integers(0, 2, len(stuck))
    step = max(
        1, BLOCK_SAMPLES // (columns * side**2 * max(acquisition.bands, acquisition.exposures))
    )
    for top in range(0, acquisition.rows, step):
        rows = range(top, min(top + step, acquisition.rows))
        first = max(0, top * side - halo)
        blurred = blur.forward(radiance[:, first : rows.stop * side + halo])
        blurred = blurred[:, top * side - first : rows.stop * side - first]
        shown = np.stack([line_masks(masks, acquisition, row)[0] for row in rows]).astype(
            np.float32
        )
        if faults.jitter:
            shown = shown.take(np.arange(columns), axis=1, mode="wrap")
            shown *= 1 + faults.jitter * rng.standard_normal(shown.shape, np.float32)
        shown[..., stuck // side, stuck % side] = stuck_at
        alpha, beta = np.array([calibration.alpha, calibration.beta])
        coder = MacroPixelCoder.from_masks(shown, alpha, beta, throughput.astype(np.float32))
        yield np.moveaxis(coder.forward(blurred), 0, -1)
