"""Counts to measurements: what reconstruction needs, and nothing of packets or detectors."""

import numpy as np
import xarray as xr

from cubeloom.errors import InputError
from cubeloom.formats.lazy import Region, lazy_if_large
from cubeloom.formats.measurements import READING_AXES, ReadingFlag
from cubeloom.formats.planck import RADIANCE_UNITS
from cubeloom.formats.times import iso_time
from cubeloom.instrument.acquisition import Acquisition
from cubeloom.instrument.calibration import Calibration
from cubeloom.instrument.description import HEADROOM, Instrument
from cubeloom.instrument.detector import reading_noise_std, to_readings
from cubeloom.instrument.granule import Granule, Slot
from cubeloom.instrument.keys import MaskKey
from cubeloom.instrument.masks import AXES as MASK_AXES
from cubeloom.instrument.masks import MaskSet
from cubeloom.instrument.optics import compose


def calibrate(
    granule: Granule, instrument: Instrument, calibration: Calibration, masks: MaskSet | MaskKey
) -> xr.Dataset:
    """Return measurements in radiance units. A large granule is computed as it is sliced."""
    scan = granule.acquisition
    _check_match(scan, instrument, masks)
    calibration.check_fits(instrument, f"calibration {calibration.digest}")
    psf, throughput = compose(calibration.optics, scan.bands, scan.side)
    regions = _Regions(granule, calibration, instrument.detector.max_count)
    shape = (scan.bands, scan.rows, scan.columns, scan.exposures)
    alarms = np.zeros((scan.rows, scan.columns), bool)
    alarms[tuple(granule.hot_spots.T)] = True
    measurements = xr.Dataset(
        {
            "readings": lazy_if_large(READING_AXES, shape, np.float32, regions.readings),
            "reading_flags": lazy_if_large(READING_AXES, shape, np.uint8, regions.reading_flags),
            "noise_std": lazy_if_large(READING_AXES, shape, np.float32, regions.noise_std),
            "masks": _mask_variable(masks, scan),
            "alpha": ("band", np.array(calibration.alpha, np.float32)),
            "beta": ("band", np.array(calibration.beta, np.float32)),
            "psf": (("band", "psf_y", "psf_x"), psf.astype(np.float32)),
            "throughput": (("band", "micro_y", "micro_x"), throughput.astype(np.float32)),
            "bandwidth_nm": ("band", [band.width_nm for band in instrument.bands]),
            "alarms": (("row", "column"), alarms),
        },
        coords={"wavelength_nm": ("band", instrument.wavelength_nm)},
        attrs={
            "source": f"granule {scan.id}",
            "units": RADIANCE_UNITS,
            "instrument": instrument.name,
            "granule_id": scan.id,
            "calibration_id": calibration.digest,
            "time_coverage_start": iso_time(scan.start, "milliseconds"),
            "time_coverage_end": iso_time(scan.end(instrument), "milliseconds"),
            **({"mask_key_id": scan.key_id} if scan.key_id else {"mask_digest": scan.mask_digest}),
            **scan.pointing(instrument).to_attrs(),
        },
    )
    if granule.summary.cloud_fraction is not None:
        measurements.attrs["screened_cloud_fraction"] = granule.summary.cloud_fraction
    if calibration.uncertainty:
        relative = _relative_uncertainty(calibration, instrument).astype(np.float32)
        measurements["calibration_uncertainty"] = "band", relative
    return measurements


def _check_match(scan: Acquisition, instrument: Instrument, masks: MaskSet | MaskKey) -> None:
    problem = scan.clock_problem
    needs = f"key {scan.key_id}" if scan.key_id else f"mask set {scan.mask_digest}"
    given = f"key {masks.id}" if isinstance(masks, MaskKey) else f"mask set {masks.digest}"
    if scan.kind != "science":
        problem = "is a calibration sequence, not a scene. Use `cubeloom calibrate`."
    elif (scan.bands, scan.side) != (len(instrument.bands), instrument.side):
        problem = (
            f"has {scan.bands} bands and S = {scan.side}, but the instrument has "
            f"{len(instrument.bands)} and S = {instrument.side}. Use that instrument's archive."
        )
    elif needs != given:
        problem = f"was acquired with {needs}, not {given}. Supply {needs}."
    elif isinstance(masks, MaskSet) and (masks.exposures, masks.side) != (
        scan.exposures,
        scan.side,
    ):
        problem = f"its exposures or S are not those of {needs}. Check the flight software's table."
    if problem:
        raise InputError(f"granule {scan.id}: {problem}")


def _relative_uncertainty(calibration: Calibration, instrument: Instrument) -> np.ndarray:
    """Of a half-lit reading of a typical scene."""
    known = calibration.uncertainty.model_dump(exclude_none=True) if calibration.uncertainty else {}
    alpha, beta, gain, dark = (np.array(known.get(k, 0)) for k in ("alpha", "beta", "gain", "dark"))
    mirrors = np.hypot(alpha, beta) / np.add(calibration.alpha, calibration.beta)
    typical_counts = instrument.detector.max_count / HEADROOM / 2
    return np.asarray(
        np.sqrt(mirrors**2 + (gain / calibration.gain) ** 2 + (dark / typical_counts) ** 2)
    )


class _Regions:
    """The three large variables over a region, from one read of its counts."""

    def __init__(self, granule: Granule, calibration: Calibration, max_count: int) -> None:
        self._granule, self._calibration, self._max_count = granule, calibration, max_count
        self._last: tuple[Region, np.ndarray, np.ndarray] | None = None

    def _read(self, region: Region) -> tuple[np.ndarray, np.ndarray]:
        last, (_, rows, columns, _) = self._last, region
        if last is None or last[0] != (rows, columns):
            counts = np.asarray(self._granule.counts[rows, columns])
            state = self._granule.received(rows, columns)
            # Either end of the ADC's range says only that the signal lay beyond it.
            clipped = (counts == 0) | (counts >= self._max_count)
            flags = clipped * np.uint8(ReadingFlag.SATURATED)
            flags[state == Slot.MISSING] = ReadingFlag.MISSING
            flags[state == Slot.CONFLICT] = ReadingFlag.CONFLICT
            last = self._last = (rows, columns), counts, flags
        return last[1:]

    def readings(self, region: Region) -> np.ndarray:
        counts, flags = self._read(region)
        readings = to_readings(counts, self._calibration)
        readings[flags > 0] = np.nan
        return _bands_first(readings, region)

    def reading_flags(self, region: Region) -> np.ndarray:
        return _bands_first(self._read(region)[1], region)

    def noise_std(self, region: Region) -> np.ndarray:
        return _bands_first(reading_noise_std(self._read(region)[0], self._calibration), region)


def _bands_first(values: np.ndarray, region: Region) -> np.ndarray:
    bands, _, _, exposures = region
    return np.moveaxis(values, -1, 0)[bands, ..., exposures].copy()


def _mask_variable(masks: MaskSet | MaskKey, scan: Acquisition) -> xr.Variable:
    if isinstance(masks, MaskSet):
        return xr.Variable(MASK_AXES, masks.table)
    shape = (scan.rows, scan.columns, scan.exposures, scan.side, scan.side)

    def read(region: Region) -> np.ndarray:
        part = np.empty(np.broadcast_to(0, shape)[region].shape, np.uint8)
        for line, row in zip(part, range(scan.rows)[region[0]], strict=True):
            line[:] = masks.line(scan, row)[region[1:]]
        return part

    return lazy_if_large(MASK_AXES, shape, np.uint8, read)
