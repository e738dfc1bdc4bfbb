"""Flight software: hot spots and cloud from raw counts, one scan line at a time.

NumPy only. The state is three lines of readings and of scores, and a filter for each entry of the
mask table. Nothing is reconstructed.

A fire is a point of light on a textured background. With y the readings of a macro-pixel and its
eight neighbours, K their covariance without a fire, and t the readings of a unit fire in one of
the centre's micro-pixels, the matched filter's score is  t' K^-1 y / sqrt(t' K^-1 t).
"""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

SATURATED_SCORE = 1000.0
SUSPECT_SHARE = 0.25  # of the threshold: under keyed masks only such places get the full filter
FILTERS_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class ScreeningTables:
    """What the ground uploads. The last `len(templates)` bands are thermal.

    Attributes
    ----------
    dark, scale, alpha, beta : (band,) arrays
        (counts - dark) * scale sums reflectance, or kelvin at the background's slope.
    throughput : (band, S * S) array
    background : (thermal band, pixel, pixel) array
        Covariance of the blurred background over the window's micro-pixels, place by place.
    templates : (thermal band, pixel, S * S) array
        A blurred point in each micro-pixel of the window's centre.
    noise_variance : (thermal band,) array
    reach : int
        Macro-pixels on each side of the window's centre: 1, or 0 where they are large.
    """

    dark: np.ndarray
    scale: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray
    throughput: np.ndarray
    background: np.ndarray
    templates: np.ndarray
    noise_variance: np.ndarray
    reach: int
    max_count: int
    hot_spot_score: float
    cloud_reflectance: float


class HotSpot(NamedTuple):
    row: int
    column: int
    score: float


class _Line(NamedTuple):
    """With a dark place beyond each end."""

    readings: np.ndarray  # (column, thermal band, exposure)
    masks: np.ndarray  # (entry, exposure, S * S); the last entry is beyond the granule
    entries: np.ndarray  # (column,)
    suspect: np.ndarray  # (column,), without the ends
    saturated: np.ndarray  # likewise
    phase: int | None


class Screener:
    """Give it the lines of a granule in order, then call `finish`."""

    def __init__(self, tables: ScreeningTables) -> None:
        self._tables, self._row = tables, -2
        self._solar = len(tables.dark) - len(tables.templates)
        self._lines: deque[_Line] = deque(maxlen=3)
        self._scores: deque[np.ndarray] = deque(maxlen=3)
        self._banks: dict[object, list[tuple[np.ndarray, np.ndarray]]] = {}

    def push(
        self, counts: np.ndarray, masks: np.ndarray, phase: int | None
    ) -> tuple[list[HotSpot], float | None]:
        """Return the hot spots of the line before last, and this line's cloud fraction.

        `counts` is (column, exposure, band). `masks` is (entry, exposure, S, S), and repeats along
        the line. Lines of one `phase` have the same masks; None says that they never recur.
        """
        tables, solar = self._tables, self._solar
        masks = masks.reshape(*masks.shape[:2], -1).astype(np.float32)
        entries = np.arange(len(counts)) % len(masks)
        readings = (counts - tables.dark) * tables.scale
        # What a uniform scene of 1 would read gives each place's level by least squares.
        flat = tables.alpha * tables.throughput.sum(axis=1) + (tables.beta - tables.alpha) * (
            masks @ tables.throughput.T
        )
        weights = flat / np.sum(flat**2, axis=1, keepdims=True).clip(1e-9)
        level = np.einsum("ceb,ceb->cb", readings, weights[entries])
        cloudy = level[:, :solar] > tables.cloud_reflectance
        cloud_fraction = float(cloudy.all(axis=1).mean()) if solar else None
        if not len(tables.templates):
            return [], cloud_fraction

        thermal = readings[..., solar:]
        suspect = np.ones(len(counts), bool)
        if phase is None:
            uneven = thermal - level[:, None, solar:] * flat[..., solar:]
            suspect = _is_suspect(uneven, tables)
        padded = np.zeros((len(counts) + 2, thermal.shape[2], thermal.shape[1]), np.float32)
        padded[1:-1] = thermal.swapaxes(1, 2)
        line = _Line(
            padded,
            np.concatenate([masks, np.full_like(masks[:1], np.nan)]),
            np.concatenate([[len(masks)], entries, [len(masks)]]),
            suspect,
            (counts[..., solar:] >= tables.max_count).any(axis=(1, 2)),
            phase,
        )
        if not self._lines:
            self._lines.append(_beyond(line))
            self._scores.extend([np.zeros(len(counts) + 2)] * 2)
        return self._advance(line), cloud_fraction

    def finish(self) -> list[HotSpot]:
        """Return the hot spots of the last two lines."""
        if not self._lines:
            return []
        spots = self._advance(_beyond(self._lines[-1]))
        return spots + self._peaks(np.zeros_like(self._scores[0]))

    def _advance(self, line: _Line) -> list[HotSpot]:
        self._lines.append(line)
        return self._peaks(self._score()) if len(self._lines) == 3 else []

    def _peaks(self, scores: np.ndarray) -> list[HotSpot]:
        """One alarm a fire: a place must pass the threshold and its eight neighbours."""
        self._scores.append(scores)
        self._row += 1
        above, middle, below = self._scores
        spots = []
        for at in np.flatnonzero(middle > self._tables.hot_spot_score).tolist():
            around = np.array([line[at - 1 : at + 2] for line in (above, middle, below)])
            if around.argmax() == around.size // 2:
                spots.append(HotSpot(self._row, at - 1, float(middle[at])))
        return spots

    def _score(self) -> np.ndarray:
        """The middle line's best score at each place, averaged over the thermal bands."""
        reach, middle = self._tables.reach, self._lines[1]
        lines, columns = list(self._lines)[1 - reach : 2 + reach], len(middle.suspect)
        steps = range(1 - reach, 2 + reach)
        windows = np.concatenate(
            [line.readings[step : step + columns] for line in lines for step in steps], axis=2
        )
        scores = np.zeros(columns + 2)
        if middle.phase is None:
            suspects = np.flatnonzero(middle.suspect)
            for start in range(0, len(suspects), FILTERS_AT_ONCE):
                places = suspects[start : start + FILTERS_AT_ONCE]
                found = windows[places, :, None] @ self._filters(lines, places)
                scores[places + 1] = found[:, :, 0].mean(axis=1).max(axis=1)
        else:
            for places, filters in self._bank(lines):
                scores[places + 1] = (windows[places].reshape(len(places), -1) @ filters).max(
                    axis=1
                )
        scores[1:-1][middle.saturated] = (
            SATURATED_SCORE
            + middle.readings[1:-1][middle.saturated].mean(axis=(1, 2)) / SATURATED_SCORE
        )
        return scores

    def _bank(self, lines: list[_Line]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Filters for the places that share their masks; made at a phase's first line."""
        if (key := tuple(line.phase for line in lines)) not in self._banks:
            around = np.lib.stride_tricks.sliding_window_view(self._lines[1].entries, 3)
            _, first, kinds = np.unique(around, axis=0, return_index=True, return_inverse=True)
            self._banks[key] = [
                (np.flatnonzero(kinds.ravel() == kind), np.concatenate(filters) / len(filters))
                for kind, filters in enumerate(self._filters(lines, first))
            ]
        return self._banks[key]

    def _filters(self, lines: list[_Line], places: np.ndarray) -> np.ndarray:
        reach = self._tables.reach
        steps = np.arange(1 - reach, 2 + reach)
        masks = [line.masks[line.entries[places[:, None] + steps]] for line in lines]
        return matched_filters(np.concatenate(masks, axis=1), self._tables)


def _beyond(line: _Line) -> _Line:
    """A line outside the granule: it has no masks, so the filters give it no weight."""
    return line._replace(entries=np.full_like(line.entries, len(line.masks) - 1), phase=-1)


def _is_suspect(uneven: np.ndarray, tables: ScreeningTables) -> np.ndarray:
    """Do a place's (column, exposure, band) readings stray from a uniform scene's as a fire's do?"""
    return np.asarray(
        np.sqrt(np.mean(uneven**2, axis=(1, 2))) > SUSPECT_SHARE * tables.hot_spot_score
    )


def matched_filters(masks: np.ndarray, tables: ScreeningTables) -> np.ndarray:
    """Map (window, place, exposure, S * S) masks to (window, thermal band, reading, S * S) weights.

    A place whose masks are NaN is outside the granule.
    """
    bands, (windows, places, exposures, size) = len(tables.templates), masks.shape
    alpha, beta = (level[-bands:, None, None, None] for level in (tables.alpha, tables.beta))
    throughput = tables.throughput[-bands:, None, None]
    sensing = np.nan_to_num((alpha + (beta - alpha) * masks[:, None]) * throughput).astype(float)

    def read(pixels: np.ndarray) -> np.ndarray:
        by_place = pixels.reshape(*pixels.shape[:-2], places, size, -1)
        return np.asarray((sensing @ by_place).reshape(windows, bands, places * exposures, -1))

    covariance = read(read(tables.background).swapaxes(-1, -2))
    covariance += tables.noise_variance[:, None, None] * np.eye(places * exposures)
    templates = read(tables.templates)
    weights = np.linalg.solve(covariance, templates)
    norms = np.sqrt(np.sum(weights * templates, axis=2, keepdims=True).clip(1e-30))
    return np.asarray(weights / norms, np.float32)
