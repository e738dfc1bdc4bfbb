"""Ground work for screening: the tables that the flight software is given."""

import numpy as np

from cubeloom.formats.planck import planck_slope
from cubeloom.instrument.calibration import Calibration
from cubeloom.instrument.description import TYPICAL_TEMPERATURE_K, Instrument
from cubeloom.instrument.detector import reading_noise_std
from cubeloom.instrument.matched_filter import ScreeningTables
from cubeloom.instrument.optics import compose

BACKGROUND_K = 3.0
CORRELATION_MICRO_PIXELS = 4.0
UNKNOWN_LEVEL_K = 300.0  # the background's mean is not known, so the filters must ignore it
LARGEST_SIDE_WITH_NEIGHBOURS = 8


def screening_tables(instrument: Instrument, calibration: Calibration) -> ScreeningTables:
    side, bands = instrument.side, instrument.bands
    psf, throughput = compose(calibration.optics, len(bands), side)
    thermal = np.array([band.is_thermal for band in bands])
    unit = np.where(
        thermal,
        planck_slope(instrument.wavelength_nm, TYPICAL_TEMPERATURE_K),
        [band.white_radiance for band in bands],
    )
    gain, dark = np.array(calibration.gain), np.array(calibration.dark)
    half_lit = np.array([band.black_body(TYPICAL_TEMPERATURE_K) for band in bands]) * side**2 / 2
    noise = reading_noise_std(dark + gain * half_lit, calibration) / unit

    # The window's micro-pixels, place by place, and the offsets between them.
    reach = int(side <= LARGEST_SIDE_WITH_NEIGHBOURS)
    place_y, place_x, y, x = np.indices((2 * reach + 1,) * 2 + (side,) * 2).reshape(4, -1)
    y, x = y + side * place_y, x + side * place_x
    centre = (place_y == reach) & (place_x == reach)
    far = y.max() + max(psf.shape[1:])
    lags = np.fft.ifftshift(np.arange(-far, far + 1))
    spectrum = np.fft.rfft2(np.exp(-np.hypot(lags[:, None], lags) / CORRELATION_MICRO_PIXELS))
    points = np.zeros((thermal.sum(), len(lags), len(lags)))
    taps_y, taps_x = (np.arange(size) - size // 2 for size in psf.shape[1:])
    points[:, taps_y[:, None], taps_x] = psf[thermal]
    blurred = np.fft.irfft2(spectrum * np.abs(np.fft.rfft2(points)) ** 2, points.shape[1:])
    dy, dx = y[:, None] - y, x[:, None] - x

    return ScreeningTables(
        dark=dark.astype(np.float32),
        scale=(1 / (gain * unit)).astype(np.float32),
        alpha=np.array(calibration.alpha, np.float32),
        beta=np.array(calibration.beta, np.float32),
        throughput=throughput.reshape(len(bands), -1).astype(np.float32),
        background=BACKGROUND_K**2 * blurred[:, dy, dx] + UNKNOWN_LEVEL_K**2,
        templates=points[:, dy[:, centre], dx[:, centre]],
        noise_variance=noise[thermal] ** 2,
        reach=reach,
        max_count=instrument.detector.max_count,
        hot_spot_score=instrument.screening.hot_spot_score,
        cloud_reflectance=instrument.screening.cloud_reflectance,
    )
