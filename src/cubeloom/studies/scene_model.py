"""What a mask table would learn about some scenes, in closed form.

The scenes are modelled as stationary Gaussian fields with their own power spectra P. A table that
repeats every T micro-pixels couples only the T^2 frequencies that alias onto one another, so the
error of the best linear estimate over an endless scan is a mean over small matrices,

    error = trace(P - P B^H (B P B^H + noise)^-1 B P) / T^2,    B = masks @ waves

with blur, noise and every neighbouring macro-pixel taken into account.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from scipy import fft

from cubeloom.errors import InputError
from cubeloom.instrument.calibration import nominal_calibration
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.detector import reading_noise_std
from cubeloom.instrument.optics import compose
from cubeloom.instrument.scene import to_radiance

_OFFSETS = 4  # sets of aliases along each axis: the model sees this many periods of the table
_GRADES = 3  # spectral components are pooled into so many grades of signal-to-noise ratio


@dataclass(frozen=True, eq=False)
class SceneModel:
    """Scenes and an instrument, in units of the noise of a half-lit reading.

    A case is one grade of spectral component at one set of aliased frequencies.

    Attributes
    ----------
    power : (case, alias) array
    weight : (case,) array
        Makes the error relative to each band's detail, so that every band and scene counts alike.
    waves : (place, case, S * S, alias) complex array
        Each alias after the optics, at the micro-pixels of each place of the table.
    points : (case, alias, T * T) complex array
        The aliases of a point of light in each micro-pixel.
    alpha, beta : float
    noise_floor, noise_slope : float
        A reading's variance is floor + slope * (its mirrors' mean transmission).
    """

    power: np.ndarray
    weight: np.ndarray
    waves: np.ndarray
    points: np.ndarray
    alpha: float
    beta: float
    noise_floor: float
    noise_slope: float

    @classmethod
    def fit(cls, scenes: Sequence[xr.DataArray], instrument: Instrument, period: int) -> Self:
        """Model tables of `period` x `period` places. The bands' optics are averaged."""
        side, calibration = instrument.side, nominal_calibration(instrument)
        alpha, beta = float(np.mean(calibration.alpha)), float(np.mean(calibration.beta))
        gain, dark = np.array([calibration.gain, calibration.dark])
        thermal = np.array([band.is_thermal for band in instrument.bands])
        spectra, weights, variances = [], [], []
        for scene in scenes:
            _check_size(scene, side * period * _OFFSETS // 2)
            radiance = to_radiance(scene, instrument)[0]
            signal = gain * side**2 * radiance.mean(axis=(1, 2))
            transmission = np.array([[0], [(alpha + beta) / 2], [1]])
            noise = reading_noise_std(dark + signal * transmission, calibration)
            variances.append(np.mean((noise / noise[1]) ** 2, axis=1))
            radiance /= noise[1][:, None, None]
            for group in (radiance[thermal], radiance[~thermal]):
                for spectrum, weight in _components(group, side, side * period * _OFFSETS // 2):
                    spectra.append(spectrum)
                    weights.append(weight)
        if not spectra:
            raise InputError(
                f"{scenes[0].attrs.get('source', 'the scene')}: has no detail within a "
                "macro-pixel to design masks for. Give a real scene."
            )
        power, weight = zip(*_graded(np.array(spectra), np.array(weights)), strict=True)
        psf, throughput = compose(calibration.optics, len(gain), side)
        waves = _waves(psf.mean(axis=0), throughput.mean(axis=0), period)
        unblurred = _waves(np.ones((1, 1)), np.ones((side, side)), period)
        points = _adjoint(np.hstack(list(unblurred)))
        floor, _, full = np.mean(variances, axis=0)
        return cls(
            np.concatenate([_by_aliases(_mirrored(spectrum)) for spectrum in power]),
            np.repeat(weight, waves.shape[1]) / waves[0, :, 0].size / sum(weight),
            np.tile(waves, (1, len(power), 1, 1)),
            np.tile(points, (len(power), 1, 1)),
            *(alpha, beta, float(floor), float(full - floor)),
        )

    def transmission(self, masks: np.ndarray) -> np.ndarray:
        return np.asarray(self.alpha + (self.beta - self.alpha) * masks)

    def noise(self, mean_transmission: np.ndarray) -> np.ndarray:
        return np.asarray(self.noise_floor + self.noise_slope * mean_transmission)

    def error(self, table: np.ndarray) -> float:
        """The mean squared error that (place, exposure, S * S) masks leave."""
        explained = self._whitened(table) * self.power[:, None]
        return float(self.weight @ (self.power - np.sum(abs(explained) ** 2, axis=1)).sum(axis=1))

    def point_scores(self, table: np.ndarray) -> np.ndarray:
        """A matched filter's score for a point of light, such as a fire, in each micro-pixel."""
        evidence = np.sum(abs(self._whitened(table) @ self.points) ** 2, axis=1)
        strongest_grade = evidence[-(_OFFSETS**2) // 2 :]
        return np.asarray(np.sqrt(strongest_grade.mean(axis=0)))

    def prospects(
        self, table: np.ndarray, kept: np.ndarray, place: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (case, S * S, S * S) matrices G and V, given the masks that are `kept`.

        One more mask of transmission a at `place` lowers the error by sum a'Ga / (a'Va + noise).
        """
        explained, waves = self._whitened(table, kept) * self.power[:, None], self.waves[place]
        cross = waves * self.power[:, None] - (waves @ _adjoint(explained)) @ explained
        gain = self.weight[:, None, None] * (cross @ _adjoint(cross)).real
        return gain, np.ascontiguousarray((cross @ _adjoint(waves)).real)

    def _whitened(self, table: np.ndarray, kept: np.ndarray | None = None) -> np.ndarray:
        """Return B, recombined so that its readings are independent and of unit variance."""
        places = table if kept is None else [m[k] for m, k in zip(table, kept, strict=True)]
        rows = [self.transmission(masks) for masks in places]
        sensing = np.concatenate([a @ w for a, w in zip(rows, self.waves, strict=True)], axis=1)
        noise = np.diag(self.noise(np.concatenate(rows).mean(axis=1)))
        factor = np.linalg.cholesky(sensing * self.power[:, None] @ _adjoint(sensing) + noise)
        return np.asarray(np.linalg.inv(factor) @ sensing)


def _adjoint(matrices: np.ndarray) -> np.ndarray:
    return matrices.conj().swapaxes(-1, -2)


def _check_size(scene: xr.DataArray, least: int) -> None:
    if min(scene.sizes["y"], scene.sizes["x"]) < least:
        raise InputError(
            f"{scene.attrs.get('source', 'the scene')}: is {scene.sizes['y']} x "
            f"{scene.sizes['x']}, too small to design these masks for. "
            f"Give a scene of at least {least} x {least}."
        )


def _components(bands: np.ndarray, side: int, bins: int) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each principal component's power, in bins up to Nyquist, and its weight."""
    if not len(bands):
        return
    cosines = fft.dctn(bands - bands.mean(axis=(1, 2), keepdims=True), axes=(1, 2), norm="ortho")
    fy, fx = (np.arange(size) / size for size in bands.shape[1:])
    detail = cosines[:, np.maximum(fy[:, None], fx) >= min(1 / side, 0.5)].astype(float)
    covariance = detail @ detail.T / detail.shape[1]
    strengths, axes = np.linalg.eigh(covariance)
    weights = (axes**2).T @ (1 / np.diag(covariance).clip(1e-6))
    down, across = ((f * bins).astype(int) == np.arange(bins)[:, None] for f in (fy, fx))
    counts = np.outer(down.sum(axis=1), across.sum(axis=1))
    for axis, weight in zip(axes.T[strengths > 1e-6], weights[strengths > 1e-6], strict=True):
        yield down @ np.tensordot(axis, cosines, 1) ** 2 @ across.T / counts, float(weight)


def _graded(spectra: np.ndarray, weights: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Pool components of like strength into grades that hold equal shares of the detail."""
    # The median follows the fine detail; it is zero for a pure pattern, such as stripes.
    strength = np.maximum(np.median(spectra, axis=(1, 2)), 1e-6 * spectra.mean(axis=(1, 2)))
    order = np.argsort(strength)
    shares = (weights * strength)[order]
    grades = (_GRADES * (np.cumsum(shares) - shares / 2) / shares.sum()).astype(int)
    for grade in np.unique(grades):
        members = order[grades == grade]
        level = np.exp(np.average(np.log(strength[members]), weights=shares[grades == grade]))
        total = np.tensordot(weights[members], spectra[members], 1)
        weight = shares[grades == grade].sum() / level
        yield total / weight, float(weight)


def _mirrored(spectrum: np.ndarray) -> np.ndarray:
    return np.pad(spectrum, (0, len(spectrum)), "symmetric")


def _by_aliases(grid: np.ndarray) -> np.ndarray:
    """Map (..., fy, fx) to (..., offset, alias). Half the offsets serve: the rest are conjugate."""
    *lead, size, _ = grid.shape
    split = grid.reshape(*lead, size // _OFFSETS, _OFFSETS, size // _OFFSETS, _OFFSETS)
    sets = np.moveaxis(split, (-3, -1), (-4, -3))[..., : _OFFSETS // 2, :, :, :]
    return sets.reshape(*lead, _OFFSETS**2 // 2, -1)


def _waves(psf: np.ndarray, throughput: np.ndarray, period: int) -> np.ndarray:
    side = len(throughput)
    tile = side * period
    frequency = (np.arange(tile * _OFFSETS) + 0.5) / (tile * _OFFSETS)

    def phases(positions: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(2j * np.pi * positions[..., None] * frequency))

    down, across = (phases(size // 2 - np.arange(size)) for size in psf.shape)
    along = phases(np.arange(tile).reshape(period, side))
    grid = np.einsum("ryf,cxg,yx,fg->rcyxfg", along, along, throughput, down.T @ psf @ across)
    return _by_aliases(grid.reshape(period**2, side**2, *grid.shape[-2:]) / tile).swapaxes(1, 2)
