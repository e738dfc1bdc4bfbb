"""Flight software: hot spots and cloud from raw counts, one scan line at a time.

NumPy only, and nothing is reconstructed. The state is three lines of readings and of scores, and
a matched filter for each entry of the mask table.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cubeloom.instrument.matched_filter import ScreeningTables, matched_filters

SATURATED_SCORE = 1000.0
FILTERS_AT_ONCE = 32
# Masks that never recur need a filter for each place. With this many exposures a fire shows in the
# place's own readings, as a scatter of half the threshold or more, and the others can be skipped.
EXPOSURES_TO_PRESELECT = 8
SUSPECT_SHARE = 0.5
OUTSIDE = -1


class HotSpot(NamedTuple):
    row: int
    column: int
    score: float


class _Pattern(NamedTuple):
    """A line's masks, and what follows from them alone."""

    phase: int | None
    masks: np.ndarray  # (entry, exposure, S * S); the last is NaN, for places outside the granule
    entries: np.ndarray  # (column + 2,)
    uniform: np.ndarray  # (column, exposure, band): the readings of a scene of ones
    level_weights: np.ndarray  # likewise: least squares for the level of a uniform scene


class _Line(NamedTuple):
    pattern: _Pattern
    readings: np.ndarray  # (column + 2, thermal band * exposure)
    suspects: np.ndarray
    saturated: np.ndarray  # (column,): how many readings are


class Screener:
    """Give it the lines of a granule in order, then call `finish`."""

    def __init__(self, tables: ScreeningTables) -> None:
        self._tables, self._row = tables, -2
        self._solar = len(tables.dark) - len(tables.templates)
        self._lines: deque[_Line] = deque(maxlen=3)
        self._scores: deque[np.ndarray] = deque(maxlen=3)
        self._patterns: dict[int | None, _Pattern] = {}
        self._banks: dict[object, list[tuple[np.ndarray, np.ndarray]]] = {}

    def push(
        self, counts: np.ndarray, masks: np.ndarray, phase: int | None
    ) -> tuple[list[HotSpot], float | None]:
        """Return the hot spots of the line before last, and this line's cloud fraction.

        `counts` is (column, exposure, band). `masks` is (entry, exposure, S, S), and repeats along
        the line. Lines of one `phase` have the same masks; None says that they never recur.
        """
        tables, solar, (columns, exposures, _) = self._tables, self._solar, counts.shape
        if phase is None or phase not in self._patterns:
            self._patterns[phase] = _pattern(masks, phase, columns, tables)
        pattern = self._patterns[phase]
        readings = (counts - tables.dark) * tables.scale
        level = np.ones(exposures, np.float32) @ (readings * pattern.level_weights)
        # Cloud is bright in every VIS-NIR band; soil and leaves are dark in the blue.
        cloudy = (level[:, :solar] > tables.cloud_reflectance).all(axis=1)
        cloud_fraction = int(np.count_nonzero(cloudy)) / columns if solar else None
        if not len(tables.templates):
            return [], cloud_fraction

        suspects = np.arange(columns)
        if phase is None and exposures >= EXPOSURES_TO_PRESELECT:
            scatter = (readings - level[:, None] * pattern.uniform)[..., solar:]
            bar = (SUSPECT_SHARE * tables.hot_spot_score) ** 2
            suspects = suspects[np.mean(scatter**2, axis=(1, 2)) > bar]
        thermal = np.zeros((columns + 2, len(tables.templates), exposures), np.float32)
        thermal[1:-1] = readings[..., solar:].swapaxes(1, 2)
        saturated = np.zeros(columns, int)
        if counts.max() >= tables.max_count:
            saturated = np.count_nonzero(counts[..., solar:] >= tables.max_count, axis=(1, 2))
        line = _Line(pattern, thermal.reshape(columns + 2, -1), suspects, saturated)
        if not self._lines:
            self._lines.append(_outside(line))
            self._scores.extend([np.zeros(columns + 2)] * 2)
        return self._advance(line), cloud_fraction

    def finish(self) -> list[HotSpot]:
        """Return the hot spots of the last two lines."""
        if not self._lines:
            return []
        spots = self._advance(_outside(self._lines[-1]))
        return spots + self._peaks(np.zeros_like(self._scores[0]))

    def _advance(self, line: _Line) -> list[HotSpot]:
        self._lines.append(line)
        return self._peaks(self._score()) if len(self._lines) == 3 else []

    def _peaks(self, scores: np.ndarray) -> list[HotSpot]:
        """One alarm a fire: a place must pass the threshold and its eight neighbours."""
        self._scores.append(scores)
        self._row += 1
        middle, spots = self._scores[1], []
        for at in np.nonzero(middle > self._tables.hot_spot_score)[0].tolist():
            around = np.array([line[at - 1 : at + 2] for line in self._scores])
            if around.argmax() == around.size // 2:
                spots.append(HotSpot(self._row, at - 1, float(middle[at])))
        return spots

    def _score(self) -> np.ndarray:
        """The middle line's best score at each place, with a zero beyond each end."""
        reach, saturated = self._tables.reach, self._lines[1].saturated
        lines, columns = list(self._lines)[1 - reach : 2 + reach], len(saturated)
        steps = range(1 - reach, 2 + reach)
        windows = np.concatenate(
            [line.readings[step : step + columns] for line in lines for step in steps], axis=1
        )
        scores = np.zeros(columns + 2)
        inner = scores[1:-1]
        for places, filters in self._bank(lines):
            inner[places] = (filters @ windows[places].T).max(axis=0)
        if saturated.any():  # the filter is blind here, and only a fire is so hot
            inner[:] = np.where(
                saturated, SATURATED_SCORE + saturated, inner.clip(max=SATURATED_SCORE)
            )
        return scores

    def _bank(self, lines: list[_Line]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the middle line's places in groups that share their (S * S, reading) filters."""
        middle = self._lines[1]
        if middle.pattern.phase is None:
            for start in range(0, len(middle.suspects), FILTERS_AT_ONCE):
                places = middle.suspects[start : start + FILTERS_AT_ONCE]
                yield from zip(places[:, None], self._filters(lines, places), strict=True)
            return
        if (key := tuple(line.pattern.phase for line in lines)) not in self._banks:
            entries, base = middle.pattern.entries, len(middle.pattern.masks)
            around = (entries[:-2] * base + entries[1:-1]) * base + entries[2:]
            kinds, first = np.unique(around, return_index=True)
            groups = (np.flatnonzero(around == kind) for kind in kinds)
            self._banks[key] = list(zip(groups, self._filters(lines, first), strict=True))
        yield from self._banks[key]

    def _filters(self, lines: list[_Line], places: np.ndarray) -> np.ndarray:
        reach = self._tables.reach
        window = places[:, None] + np.arange(1 - reach, 2 + reach)
        masks = [line.pattern.masks[line.pattern.entries[window]] for line in lines]
        return matched_filters(np.concatenate(masks, axis=1), self._tables).swapaxes(1, 2)


def _pattern(
    masks: np.ndarray, phase: int | None, columns: int, tables: ScreeningTables
) -> _Pattern:
    masks = masks.reshape(*masks.shape[:2], -1).astype(np.float32)
    entries = np.arange(columns) % len(masks)
    leak = tables.alpha * tables.throughput.sum(axis=1)
    uniform = (leak + (tables.beta - tables.alpha) * (masks @ tables.throughput.T))[entries]
    return _Pattern(
        phase,
        np.concatenate([masks, np.full_like(masks[:1], np.nan)]),
        np.concatenate([[len(masks)], entries, [len(masks)]]),
        uniform,
        uniform / np.sum(uniform**2, axis=1, keepdims=True).clip(1e-9),
    )


def _outside(line: _Line) -> _Line:
    """A line above or below the granule."""
    entries = np.full_like(line.pattern.entries, len(line.pattern.masks) - 1)
    return line._replace(pattern=line.pattern._replace(phase=OUTSIDE, entries=entries))
