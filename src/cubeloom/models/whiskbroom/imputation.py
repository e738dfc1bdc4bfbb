"""Readings that only some bands lost, as when a cloud saturates them, are inferred from the rest.

The bands of a group then share one operator. A reading that all of them lost stays lost.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from cubeloom.models.whiskbroom.filters import BandedFilter
from cubeloom.models.whiskbroom.observation import Observation
from cubeloom.models.whiskbroom.spectrum import BandGroup
from cubeloom.operators import table

_ROUNDS = 3
_ENTRIES_AT_ONCE = 2**22


def impute(observation: Observation, group: BandGroup) -> Observation:
    """Fill in each such reading's conditional mean, given the other bands and the surroundings."""
    valid = observation.valid
    where = np.nonzero(valid.any(axis=0) & ~valid.all(axis=0))
    if not len(where[0]):
        return observation
    flat = observation.optics.flat_response(observation.masks)
    flat = table.expand_table(np.moveaxis(flat, 0, -1), *observation.places)[where]
    analysis = group.analysis / observation.optics.gain
    precision = analysis.T / (1 + group.noise / observation.side**2) @ analysis
    affected: tuple[Any, ...] = (slice(None), *where)
    lost, known = ~valid[affected].T, observation.readings[affected].T
    box, readings = BandedFilter.box(3, observation.places), observation.readings.copy()
    for _ in range(_ROUNDS):
        levels = replace(observation, readings=readings).levels.level
        expected = flat * np.stack([box(level)[where[:2]] for level in levels], axis=1)
        surprise = _conditional_mean(np.where(lost, 0, known - expected), lost, precision)
        readings[affected] = np.where(lost, expected + surprise, known).T
    return replace(observation, readings=readings)


def _conditional_mean(values: np.ndarray, lost: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Complete (sample, band) zero-mean Gaussian vectors, which hold zero where they are lost."""
    pull, counts = -values @ precision, lost.sum(axis=1)
    for count in np.unique(counts):
        alike = np.flatnonzero(counts == count)
        for samples in np.array_split(alike, 1 + len(alike) * count**2 // _ENTRIES_AT_ONCE):
            bands = np.nonzero(lost[samples])[1].reshape(-1, count)
            blocks = precision[bands[:, :, None], bands[:, None, :]]
            solution = np.linalg.solve(blocks, pull[samples[:, None], bands, None])
            values[samples[:, None], bands] = solution[..., 0]
    return values
