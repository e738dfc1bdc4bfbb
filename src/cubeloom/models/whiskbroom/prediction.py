"""The full forward model, band by band on the compiled kernels."""

import numpy as np

from cubeloom.models.whiskbroom import kernels
from cubeloom.models.whiskbroom.data_step import LARGEST_FUSED_SIDE, along_scan
from cubeloom.models.whiskbroom.filters import BandedFilter
from cubeloom.models.whiskbroom.observation import Observation
from cubeloom.operators.macropixel import MacroPixelCoder
from cubeloom.threads import parallel_map


def predict(observation: Observation, scene: np.ndarray) -> np.ndarray:
    """Return the readings of a (band, y, x) scene through the full forward model."""
    optics, side, (rows, columns) = observation.optics, observation.side, observation.places
    masks = observation.masks
    lines = None
    if side <= LARGEST_FUSED_SIDE:
        if optics.alpha.any():  # one more exposure, all on, gives what leaks
            lines = along_scan(np.insert(masks, masks.shape[2], 1, axis=2), columns)
        else:
            lines = along_scan(masks, columns)
    readings = np.empty(observation.readings.shape, np.float32)

    def read_band(band: int) -> None:
        psf, throughput = optics.psf[band], optics.throughput[band].astype(np.float32)
        off, on = float(optics.alpha[band]), float(optics.beta[band])
        plane = scene[band]
        if psf.size > 1:
            plane = BandedFilter.from_psf(psf, plane.shape)(plane)
        else:
            throughput = throughput * np.float32(psf.item())
        if (throughput != 1).any():
            plane = (plane.reshape(rows, side, -1) * np.tile(throughput, columns)).reshape(
                plane.shape
            )
        if lines is None:
            coder = MacroPixelCoder.from_masks(masks, np.array(off), np.array(on))
            readings[band] = coder.forward(plane[None])[0]
        else:
            sums = kernels.read_places(plane, lines)
            readings[band] = ((on - off) * sums[:, : masks.shape[2]] + off * sums[:, -1:]).swapaxes(
                1, 2
            )

    parallel_map(read_band, range(len(scene)))
    return readings
