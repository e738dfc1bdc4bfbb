"""Compiled inner loops. Each runs along the scan line, so that it vectorises for any S and m."""

import numpy as np

from cubeloom.compiled import compiled


@compiled
def transpose_lines(entries: np.ndarray, columns: int) -> np.ndarray:
    """Map (line, table_column, item) to (line, item, column), in strips that stay in the cache."""
    lines, period, items = entries.shape
    out = np.empty((lines, items, columns), np.float32)
    for line in range(lines):
        for first in range(0, items, 16):
            for column in range(columns):
                entry = entries[line, column % period]
                for item in range(first, min(first + 16, items)):
                    out[line, item, column] = entry[item]
    return out


@compiled
def _read_line(
    plane: np.ndarray, row: int, masks: np.ndarray, pixels: np.ndarray, readings: np.ndarray
) -> None:
    """Read one scan line through (reading, S, S, column) masks; `pixels` is scratch space."""
    count, side, _, columns = masks.shape
    readings[:] = 0
    for i in range(side):
        source = plane[row * side + i].reshape(columns, side)
        for j in range(side):
            for c in range(columns):
                pixels[c] = source[c, j]
            for k in range(count):
                for c in range(columns):
                    readings[k, c] += masks[k, i, j, c] * pixels[c]


@compiled
def read_places(plane: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Apply (table_row, reading, S, S, column) masks; return (row, reading, column)."""
    period, count, side, _, columns = masks.shape
    readings = np.empty((len(plane) // side, count, columns), np.float32)
    pixels = np.empty(columns, np.float32)
    for row in range(len(readings)):
        _read_line(plane, row, masks[row % period], pixels, readings[row])
    return readings


@compiled
def _spread_line(
    readings: np.ndarray, masks: np.ndarray, pixels: np.ndarray, plane: np.ndarray, row: int
) -> None:
    """Add the transpose of `_read_line` to one scan line."""
    count, side, _, columns = masks.shape
    for i in range(side):
        target = plane[row * side + i].reshape(columns, side)
        for j in range(side):
            for c in range(columns):
                pixels[c] = masks[0, i, j, c] * readings[0, c]
            for k in range(1, count):
                for c in range(columns):
                    pixels[c] += masks[k, i, j, c] * readings[k, c]
            for c in range(columns):
                target[c, j] += pixels[c]


@compiled
def fit_places(
    planes: np.ndarray,
    out: np.ndarray,
    masks: np.ndarray,
    readings: np.ndarray,
    gains: np.ndarray,
    multiplier: np.ndarray,
    relaxation: float,
) -> None:
    """Add to `out` the back-projection of the multiplier's change, and remember that change.

    change = gains (readings - masks planes + multiplier) - multiplier. With out = planes and a
    relaxation of zero, which leaves the multiplier at zero, this is the exact data step.
    """
    period, count, _, _, columns = masks.shape
    change = np.empty((count, columns), np.float32)
    pixels = np.empty(columns, np.float32)
    pace = np.float32(relaxation)
    for row in range(readings.shape[1]):
        for p in range(len(planes)):
            gain, target, remembered = gains[p, row % period], readings[p, row], multiplier[p, row]
            _read_line(planes[p], row, masks[row % period], pixels, change)
            for k in range(count):
                for c in range(columns):
                    old = remembered[k, c]
                    change[k, c] = gain[k, c] * (target[k, c] - change[k, c] + old) - old
                    remembered[k, c] = old + pace * change[k, c]
            _spread_line(change, masks[row % period], pixels, out[p], row)


@compiled
def apply_correction(
    correction: np.ndarray, plane: np.ndarray, push: np.ndarray, relaxation: float, used: np.ndarray
) -> None:
    """Add a correction to a plane and to the running sum `push`, and clear `used`, in one pass."""
    pace = np.float32(relaxation)
    for y in range(len(plane)):
        for x in range(plane.shape[1]):
            plane[y, x] += correction[y, x]
            push[y, x] += pace * correction[y, x]
            used[y, x] = 0


@compiled
def apply_banded(
    plane: np.ndarray, vertical: np.ndarray, horizontal: np.ndarray, out: np.ndarray
) -> None:
    """Set out = sum_t V[t] @ plane @ H[t].T, for matrices given as (term, diagonal, row)."""
    height, width = plane.shape
    reach_y, reach_x = vertical.shape[1] // 2, horizontal.shape[1] // 2
    padded = np.zeros(width + 2 * reach_x, np.float32)
    line = padded[reach_x : reach_x + width]
    for y in range(height):
        target = out[y]
        target[:] = 0
        for term in range(len(vertical)):
            line[:] = 0
            for source in range(max(y - reach_y, 0), min(y + reach_y + 1, height)):
                weight, above = vertical[term, source - y + reach_y, y], plane[source]
                for x in range(width):
                    line[x] += weight * above[x]
            for tap in range(2 * reach_x + 1):
                weights, shifted = horizontal[term, tap], padded[tap : tap + width]
                for x in range(width):
                    target[x] += weights[x] * shifted[x]


@compiled
def _laplacian_line(
    above: np.ndarray, line: np.ndarray, below: np.ndarray, out: np.ndarray
) -> None:
    last = len(line) - 1
    left, centre, right, inner = line[:-2], line[1:-1], line[2:], out[1:-1]
    up, down = above[1:-1], below[1:-1]
    for x in range(last - 1):
        inner[x] = np.float32(4) * centre[x] - left[x] - right[x] - up[x] - down[x]
    out[0] = 3 * line[0] - line[min(1, last)] - above[0] - below[0]
    out[last] = 3 * line[last] - line[max(last - 1, 0)] - above[last] - below[last]


@compiled
def squared_laplacian(plane: np.ndarray, scale: float) -> np.ndarray:
    """Return (scale L plane)^2, with mirrored borders."""
    out, factor = np.empty_like(plane), np.float32(scale)
    for y, line in enumerate(out):
        _laplacian_line(plane[max(y - 1, 0)], plane[y], plane[min(y + 1, len(plane) - 1)], line)
        for x in range(len(line)):
            line[x] = (factor * line[x]) ** 2
    return out


@compiled
def descend_smoothness(
    plane: np.ndarray, previous: np.ndarray, first: float, second: float, momentum: float
) -> None:
    """Overwrite `previous` with a heavy-ball step from `plane` on first L + second L^2.

    L is the Laplacian with mirrored borders, taken positive.
    """
    height, width = plane.shape
    ring = np.empty((3, width), np.float32)
    twice = np.empty(width, np.float32)
    a, b, c = np.float32(first), np.float32(second), np.float32(momentum)
    _laplacian_line(plane[0], plane[0], plane[min(1, height - 1)], ring[0])
    for y in range(height):
        below = min(y + 1, height - 1)
        _laplacian_line(
            plane[max(below - 1, 0)],
            plane[below],
            plane[min(below + 1, height - 1)],
            ring[below % 3],
        )
        once, line, out = ring[y % 3], plane[y], previous[y]
        _laplacian_line(ring[max(y - 1, 0) % 3], once, ring[below % 3], twice)
        for x in range(width):
            out[x] = line[x] + c * (line[x] - out[x]) - a * once[x] - b * twice[x]


@compiled
def interpolate_levels(levels: np.ndarray, side: int, out: np.ndarray) -> None:
    """Spread (row, column) values over (y, x), linearly between macro-pixel centres."""
    rows, columns = levels.shape
    wide = np.empty((rows, columns * side), np.float32)
    for x in range(columns * side):
        at = min(max((x + 0.5) / side - 0.5, 0.0), columns - 1.0)
        left, right, share = int(at), min(int(at) + 1, columns - 1), np.float32(at - int(at))
        for row in range(rows):
            wide[row, x] = levels[row, left] + share * (levels[row, right] - levels[row, left])
    for y in range(rows * side):
        at = min(max((y + 0.5) / side - 0.5, 0.0), rows - 1.0)
        upper, lower, share = (
            wide[int(at)],
            wide[min(int(at) + 1, rows - 1)],
            np.float32(at - int(at)),
        )
        for x in range(columns * side):
            out[y, x] = upper[x] + share * (lower[x] - upper[x])
