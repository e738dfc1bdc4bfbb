"""A window of a scan: its readings, and all that is known of how they were taken."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cubeloom.models.whiskbroom.levels import Levels, fit_levels, nearest
from cubeloom.operators import table


@dataclass(frozen=True, eq=False)
class Optics:
    """What differs between bands. Every array has the band first.

    Attributes
    ----------
    alpha, beta : (band,) arrays
    psf : (band, odd, odd) array
        1 x 1 where there is no blur.
    throughput : (band, S, S) array
    """

    alpha: np.ndarray
    beta: np.ndarray
    psf: np.ndarray
    throughput: np.ndarray

    @classmethod
    def of(
        cls,
        bands: int,
        side: int,
        alpha: np.ndarray | None = None,
        beta: np.ndarray | None = None,
        psf: np.ndarray | None = None,
        throughput: np.ndarray | None = None,
    ) -> "Optics":
        """Take what is given, and ideal parts for the rest."""
        return cls(
            np.zeros(bands) if alpha is None else alpha,
            np.ones(bands) if beta is None else beta,
            np.ones((bands, 1, 1)) if psf is None else psf,
            np.ones((bands, side, side)) if throughput is None else throughput,
        )

    def select(self, bands: np.ndarray) -> "Optics":
        return Optics(self.alpha[bands], self.beta[bands], self.psf[bands], self.throughput[bands])

    @property
    def gain(self) -> np.ndarray:
        """What one mirror adds to a reading of a flat unit scene when it is switched on."""
        flux = self.psf.sum(axis=(1, 2)) * self.throughput.mean(axis=(1, 2))
        gain: np.ndarray = (self.beta - self.alpha) * flux
        return gain

    def normalised(self) -> "Optics":
        """Return the same optics at a gain of one."""
        leak = self.alpha / (self.beta - self.alpha)
        return Optics(
            leak,
            leak + 1,
            self.psf / self.psf.sum(axis=(1, 2), keepdims=True),
            self.throughput / self.throughput.mean(axis=(1, 2), keepdims=True),
        )

    def flat_response(self, masks: np.ndarray) -> np.ndarray:
        """Return the readings of a flat unit scene, (band, table_row, table_column, exposure)."""
        lit = np.tensordot(self.throughput.astype(np.float32), masks, ((1, 2), (3, 4)))
        off, on, whole, flux = (
            part.astype(np.float32).reshape(-1, 1, 1, 1)
            for part in (
                self.alpha,
                self.beta,
                self.throughput.sum(axis=(1, 2)),
                self.psf.sum(axis=(1, 2)),
            )
        )
        response: np.ndarray = flux * (off * whole + (on - off) * lit)
        return response


@dataclass(frozen=True, eq=False)
class Observation:
    """Readings with their forward model.

    Attributes
    ----------
    readings : (band, row, column, exposure) float32 array
        NaN where lost.
    masks : (table_row, table_column, exposure, S, S) float32 array
        The table's periods divide the rows and columns.
    noise_std : (band, 1, 1, 1) array, or as `readings`
        Zero for exact readings.
    """

    readings: np.ndarray
    masks: np.ndarray
    optics: Optics
    noise_std: np.ndarray

    @property
    def side(self) -> int:
        return int(self.masks.shape[-1])

    @property
    def places(self) -> tuple[int, int]:
        return self.readings.shape[1], self.readings.shape[2]

    @property
    def shape(self) -> tuple[int, int, int]:
        """The (band, y, x) shape of the scene."""
        return len(self.readings), self.places[0] * self.side, self.places[1] * self.side

    @cached_property
    def valid(self) -> np.ndarray:
        valid: np.ndarray = np.isfinite(self.readings)
        return valid

    @cached_property
    def levels(self) -> Levels:
        # Signed masks can all but cancel on a flat scene; a level would then only amplify detail.
        least = (
            0.1
            * np.square(self.masks).mean()
            * np.square(self.side * self.optics.gain, dtype=float)
        )
        return fit_levels(self.readings, self.valid, self.optics.flat_response(self.masks), least)

    @cached_property
    def lost_share(self) -> np.ndarray:
        """The share of each (band, row, column) place's readings that are lost."""
        if self.valid.all():
            return np.zeros(self.valid.shape[:3], np.float32)
        counts = np.einsum("brck->brc", self.valid.view(np.uint8), dtype=np.float32)
        share: np.ndarray = 1 - counts / self.valid.shape[3]
        return share

    @cached_property
    def gap_distance(self) -> np.ndarray:
        """How far each (band, row, column) place is from one whose brightness was measured.

        Dark masks, and signed ones that cancel, leave a gap just as lost readings do.
        """
        measured = self.levels.measured
        distance = np.zeros(measured.shape, np.float32)
        for band in np.flatnonzero(~measured.all(axis=(1, 2))):
            distance[band] = nearest(measured[band])[0]
        return distance

    def without(self, left_out: np.ndarray) -> "Observation":
        """Lose the readings marked in a (row, column, exposure) array, in every band."""
        return replace(self, readings=np.where(left_out, np.float32("nan"), self.readings))

    def select(self, bands: np.ndarray) -> "Observation":
        if len(bands) == len(self.readings):
            return self
        return Observation(
            self.readings[bands], self.masks, self.optics.select(bands), self.noise_std[bands]
        )

    def crop(self, rows: slice, columns: slice) -> "Observation":
        readings = self.readings[:, rows, columns]
        masks = table.fit_table(
            self.masks, readings.shape[1], readings.shape[2], (rows.start, columns.start)
        )
        varies = self.noise_std.shape == self.readings.shape
        noise_std = self.noise_std[:, rows, columns] if varies else self.noise_std
        return replace(self, readings=readings, masks=masks, noise_std=noise_std)
