"""One band's counts, reduced to the mean and scatter of each setting's repeats."""

from dataclasses import dataclass

import numpy as np

SPIKE_RATIO = 6  # of a reading's distance from the median to the next largest
MIN_REPEATS_TO_JUDGE = 8


@dataclass(frozen=True, eq=False)
class Repeats:
    """By setting, in counts. `mean` is NaN where all repeats were lost or any was clipped."""

    count: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    spikes: int


def reduce_repeats(
    counts: np.ndarray, received: np.ndarray, line: np.ndarray, max_count: int
) -> Repeats:
    """Pool (row, exposure) counts by the setting that `line` gives for each exposure."""
    spikes = _spikes(counts, received)
    kept = received & ~spikes
    setting, values = np.broadcast_to(line, counts.shape)[kept], counts[kept]

    def total(weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(setting, weights, minlength=line.max() + 1)

    count = total()
    # The repeats that escaped clipping are a biased sample, so the whole setting goes.
    count[total((values == 0) | (values >= max_count)) > 0] = 0
    mean = total(values) / np.where(count > 0, count, np.nan)
    variance = total((values - mean[setting]) ** 2) / np.where(count > 1, count - 1, np.nan)
    return Repeats(count, mean, variance, int(spikes.sum()))


def _spikes(counts: np.ndarray, received: np.ndarray) -> np.ndarray:
    """Single readings far from their repeats in the other lines, as a particle hit leaves."""
    repeats = received.sum(axis=0)
    ranked = np.sort(np.where(received, counts, np.inf), axis=0)
    median = np.take_along_axis(ranked, repeats[None] // 2, axis=0)
    distance = np.where(received, np.abs(counts - median), 0)
    next_largest = np.sort(distance, axis=0)[-2] + 1  # so that rounding alone makes no spike
    return np.asarray((distance > SPIKE_RATIO * next_largest) & (repeats >= MIN_REPEATS_TO_JUDGE))
