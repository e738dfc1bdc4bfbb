"""Counts to measurements: what reconstruction needs, and nothing of packets or detectors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from cubeloom.errors import InputError
from cubeloom.formats.measurements import ReadingFlag
from cubeloom.formats.planck import RADIANCE_UNITS
from cubeloom.instrument.acquisition import Acquisition
from cubeloom.instrument.calibration import Calibration
from cubeloom.instrument.description import HEADROOM, Instrument
from cubeloom.instrument.detector import reading_noise_std, to_readings
from cubeloom.instrument.granule import Granule, Slot
from cubeloom.instrument.keys import MaskKey
from cubeloom.instrument.masks import AXES as MASK_AXES
from cubeloom.instrument.masks import MaskSet
from cubeloom.instrument.optics import compose

AXES = ("band", "row", "column", "exposure")
LAZY_ABOVE_READINGS = 2**24

Window = Callable[[slice, slice], np.ndarray]


def calibrate(
    granule: Granule, instrument: Instrument, calibration: Calibration, masks: MaskSet | MaskKey
) -> xr.Dataset:
    """Return measurements in radiance units. A large granule is computed as it is sliced."""
    scan = granule.acquisition
    _check_match(scan, instrument, masks)
    calibration.check_fits(instrument, f"calibration {calibration.digest}")
    psf, throughput = compose(calibration.optics, scan.bands, scan.side)
    windows = _Windows(granule, calibration, instrument.detector.max_count)
    shape = (scan.bands, scan.rows, scan.columns, scan.exposures)
    alarms = np.zeros((scan.rows, scan.columns), bool)
    alarms[tuple(granule.hot_spots.T)] = True
    measurements = xr.Dataset(
        {
            "readings": _lazy(AXES, shape, np.float32, windows.readings),
            "reading_flags": _lazy(AXES, shape, np.uint8, windows.flags),
            "noise_std": _lazy(AXES, shape, np.float32, windows.noise_std),
            "masks": (MASK_AXES, masks.table)
            if isinstance(masks, MaskSet)
            else _keyed(masks, scan),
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
            "time_coverage_start": f"{scan.start:%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z",
            "time_coverage_end": f"{scan.end(instrument):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z",
            **({"mask_key_id": scan.key_id} if scan.key_id else {"mask_digest": scan.mask_digest}),
            **scan.pointing(instrument).to_attrs(),
        },
    )
    if granule.summary.cloud_fraction is not None:
        measurements.attrs["screened_cloud_fraction"] = granule.summary.cloud_fraction
    if calibration.uncertainty:
        relative = _relative_uncertainty(calibration, instrument).astype(np.float32)
        measurements["calibration_uncertainty"] = "band", relative
    return measurements if np.prod(shape) > LAZY_ABOVE_READINGS else measurements.load()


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


class _Windows:
    """The three large variables over some rows and columns, from one read of the counts."""

    def __init__(self, granule: Granule, calibration: Calibration, max_count: int) -> None:
        self._granule, self._calibration, self._max_count = granule, calibration, max_count
        self._last: tuple[object, np.ndarray, np.ndarray] | None = None

    def _read(self, rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
        last = self._last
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

    def readings(self, rows: slice, columns: slice) -> np.ndarray:
        counts, flags = self._read(rows, columns)
        readings = to_readings(counts, self._calibration)
        readings[flags > 0] = np.nan
        return _bands_first(readings)

    def flags(self, rows: slice, columns: slice) -> np.ndarray:
        return _bands_first(self._read(rows, columns)[1])

    def noise_std(self, rows: slice, columns: slice) -> np.ndarray:
        return _bands_first(reading_noise_std(self._read(rows, columns)[0], self._calibration))


def _bands_first(values: np.ndarray) -> np.ndarray:
    return np.moveaxis(values, -1, 0).copy()


def _keyed(key: MaskKey, scan: Acquisition) -> xr.Variable:
    shape = (scan.rows, scan.columns, scan.exposures, scan.side, scan.side)

    def window(rows: slice, columns: slice) -> np.ndarray:
        lines = range(scan.rows)[rows]
        masks = np.empty((len(lines), len(range(scan.columns)[columns]), *shape[2:]), np.uint8)
        for line, row in zip(masks, lines, strict=True):
            line[:] = key.line(scan, row)[columns]
        return masks

    return _lazy(MASK_AXES, shape, np.uint8, window, row_axis=0)


def _lazy(
    axes: tuple[str, ...], shape: tuple[int, ...], dtype: Any, window: Window, row_axis: int = 1
) -> xr.Variable:
    return xr.Variable(axes, indexing.LazilyIndexedArray(_Computed(shape, dtype, window, row_axis)))


class _Computed(BackendArray):
    """An array for xarray's lazy indexing, computed for the rows and columns that are asked for."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, window: Window, row_axis: int) -> None:
        self.shape, self.dtype, self._window, self._row_axis = (
            shape,
            np.dtype(dtype),
            window,
            row_axis,
        )

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return np.asarray(indexing.explicit_indexing_adapter(key, self.shape, support, self._get))

    def _get(self, key: tuple[int | slice, ...]) -> np.ndarray:
        place, rest = [], list(key)
        for axis in (self._row_axis, self._row_axis + 1):
            index = key[axis]
            place.append(index if isinstance(index, slice) else slice(index, index + 1))
            rest[axis] = slice(None) if isinstance(index, slice) else 0
        return np.asarray(self._window(*place)[tuple(rest)])
