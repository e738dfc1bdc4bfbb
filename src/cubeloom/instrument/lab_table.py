"""A laboratory's table, by band or against wavelength, laid over a calibration set."""

from pathlib import Path

import numpy as np

from cubeloom.errors import InputError
from cubeloom.formats.wavelengths import in_nanometres
from cubeloom.instrument.calibration import PER_BAND_KEYS, Calibration
from cubeloom.instrument.description import Band, Instrument
from cubeloom.instrument.lab_csv import Sheet, read_sheet

SPECTRAL = ("alpha", "beta")
MAX_WAVELENGTH_RATIO = 1.5  # between a band and the nearest row of a spectrum


def apply_lab_table(
    path: Path, instrument: Instrument, base: Calibration
) -> tuple[Calibration, list[str]]:
    """Return `base` with the table's quantities in place of its own, and notes for the user."""
    sheet = read_sheet(path)
    given = [key for key in PER_BAND_KEYS if key in sheet.columns]
    _check_values(sheet, instrument)
    weights, how = _band_weights(sheet, instrument.bands)
    # Rounded, so that neither the order of the rows nor the machine can change the set's digest.
    values = {
        name: [float(f"{value:.8g}") for value in weights @ column]
        for name, column in sheet.columns.items()
    }
    numbers = base.model_dump(exclude_none=True)
    numbers.update({key: values[key] for key in given})
    for band in np.flatnonzero(np.greater_equal(numbers["alpha"], numbers["beta"])):
        raise sheet.error(
            int(weights[band].argmax()),
            f"band #{band + 1} would have alpha {numbers['alpha'][band]:g} and beta "
            f"{numbers['beta'][band]:g}, but alpha must be below beta. Give both columns",
        )
    stds = {key: std for key, std in numbers.pop("uncertainty", {}).items() if key not in given}
    stds |= {key: values[f"{key}_std"] for key in given if f"{key}_std" in values}
    taken = f"{', '.join(given)} {how}; the rest is from set {base.digest}"
    calibration = Calibration.model_validate(numbers | {"note": taken, "uncertainty": stds or None})
    return calibration, [taken, *(f"column {name!r} is not used" for name in sheet.unused)]


def _check_values(sheet: Sheet, instrument: Instrument) -> None:
    columns, top = sheet.columns, instrument.detector.max_count
    for name, column in columns.items():
        for row in np.flatnonzero(column <= 0 if name == "gain" else column < 0):
            raise sheet.error(row, f"{name} is {column[row]:g}, which is too low. Correct it")
        for row in np.flatnonzero((column > 1) & (name.removesuffix("_std") in SPECTRAL)):
            raise sheet.error(
                row,
                f"{name} is {column[row]:g}, but must be a share from 0 to 1. "
                f"If it is a percentage, head the column `{name} (%)`",
            )
    for row in np.flatnonzero(columns.get("dark", np.zeros(0)) >= top):
        raise sheet.error(row, f"dark reaches the ADC's limit of {top}. Give it in counts")
    if "alpha" in columns and "beta" in columns:
        alpha, beta = columns["alpha"], columns["beta"]
        for row in np.flatnonzero(alpha >= beta):
            raise sheet.error(
                row,
                f"alpha is {alpha[row]:g} and beta {beta[row]:g}, but alpha (mirror off) must be "
                "below beta (mirror on). Check that they are not swapped",
            )


def _band_weights(sheet: Sheet, bands: list[Band]) -> tuple[np.ndarray, str]:
    """The (band, row) matrix that takes a column to the bands, and how it does so."""
    if "wavelength" in sheet.columns:
        wavelength_nm = _wavelength_nm(sheet)
        if _spans(wavelength_nm, bands):
            return _resampling(sheet, wavelength_nm, bands), "resampled to the bands"
        band_of_row = _nearest_bands(sheet, wavelength_nm, bands)
    else:
        numbers = sheet.columns.get("band", np.arange(len(sheet.lines)))
        band_of_row = numbers - (numbers.min() > 0)

    for row, band in enumerate(band_of_row):
        if band not in range(len(bands)):
            raise sheet.error(
                row, f"has no band: the instrument has {len(bands)}. Give one row for each"
            )
        if band in band_of_row[:row]:
            raise sheet.error(row, f"is a second row for band #{band + 1:g}. Give one for each")
    for missing in sorted(set(range(len(bands))) - set(band_of_row)):
        raise sheet.error(
            int(np.abs(band_of_row - missing + 0.5).argmin()),
            f"band #{missing + 1} ({bands[missing].wavelength_nm:g} nm) has no row beside it: the "
            f"table has {len(band_of_row)} rows for {len(bands)} bands. Give one for each",
        )
    return np.equal.outer(np.arange(len(bands)), band_of_row).astype(float), "taken band by band"


def _wavelength_nm(sheet: Sheet) -> np.ndarray:
    """Without a stated unit, each row is converted alone, so an odd one is named."""
    return np.concatenate(
        [
            in_nanometres(sheet.place(row), np.array([value]), _unit(sheet, value))
            for row, value in enumerate(sheet.columns["wavelength"])
        ]
    )


def _unit(sheet: Sheet, wavelength: float) -> str:
    return sheet.wavelength_unit or (
        "m" if wavelength < 1e-3 else "um" if wavelength < 100 else "nm"
    )


def _spans(wavelength_nm: np.ndarray, bands: list[Band]) -> bool:
    """A table of band centres never reaches the outer edges, so it is not taken for a spectrum."""
    edges = [band.wavelength_nm + side * band.width_nm / 2 for band in bands for side in (-1, 1)]
    return bool(wavelength_nm.min() <= min(edges) and max(edges) <= wavelength_nm.max())


def _nearest_bands(sheet: Sheet, wavelength_nm: np.ndarray, bands: list[Band]) -> np.ndarray:
    centres, widths = np.array([(band.wavelength_nm, band.width_nm) for band in bands]).T
    nearest = np.abs(wavelength_nm[:, None] - centres).argmin(axis=1)
    for row in np.flatnonzero(np.abs(wavelength_nm - centres[nearest]) > widths[nearest] / 4):
        raise sheet.error(
            row,
            f"{wavelength_nm[row]:g} nm is no band's centre (the nearest is "
            f"{centres[nearest[row]]:g} nm). Check the unit, and give one row for each band, or a "
            f"spectrum that runs from {min(centres - widths / 2):g} to "
            f"{max(centres + widths / 2):g} nm",
        )
    return np.asarray(nearest)


def _resampling(sheet: Sheet, wavelength_nm: np.ndarray, bands: list[Band]) -> np.ndarray:
    """Linear between the rows, averaged over each band's response."""
    for name in sheet.columns:
        if name.removesuffix("_std") not in ("wavelength", *SPECTRAL):
            raise InputError(
                f"{sheet.source}: is a spectrum, but {name} belongs to a band's detector. "
                f"Put it in a table of its own, with one row for each of the {len(bands)} bands."
            )
    order = np.argsort(wavelength_nm, kind="stable")
    knots = wavelength_nm[order]
    for row in order[1:][np.diff(knots) == 0]:
        raise sheet.error(row, f"{wavelength_nm[row]:g} nm is given twice. Keep one row")
    weights = np.zeros((len(bands), len(knots)))
    for band, band_weights in zip(bands, weights, strict=True):
        apart = np.abs(np.log(wavelength_nm / band.wavelength_nm))
        if apart.min() > np.log(MAX_WAVELENGTH_RATIO):
            raise sheet.error(
                int(apart.argmin()),
                f"is the nearest to the band at {band.wavelength_nm:g} nm, and too far from it. "
                "Add rows near that band",
            )
        samples, response = band.sampled_response()
        position = np.interp(samples, knots, np.arange(len(knots)))
        below = np.minimum(position.astype(int), len(knots) - 2)
        np.add.at(band_weights, order[below], response * (below + 1 - position))
        np.add.at(band_weights, order[below + 1], response * (position - below))
    return weights
