"""A table of small matrices that repeats over the macro-pixels of a scan.

Places that share an entry are gathered, so that applying the table is one batched product:
an image (batch, plane, y, x) becomes (batch, table_row, table_column, plane, repeat, S * S).
"""

import numpy as np

from cubeloom.operators.arrays import Array, permute


def fit_table(
    table: np.ndarray, rows: int, columns: int, origin: tuple[int, int] = (0, 0)
) -> np.ndarray:
    """Return the table for a window of places from `origin`, with periods that divide it."""
    for axis, (start, count) in enumerate(zip(origin, (rows, columns), strict=True)):
        period = table.shape[axis]
        if count % period or start % period:
            table = table.take(
                (start + np.arange(count if count % period else period)) % period, axis
            )
    return table


def expand_table(table: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Give every place its own copy of its entry."""
    lines = table.take(np.arange(rows) % len(table), 0)
    return np.asarray(lines.take(np.arange(columns) % table.shape[1], 1))


def gather_image(image: Array, period: tuple[int, int], side: int) -> Array:
    """Map (batch, plane, y, x) to (batch, table_row, table_column, plane, repeat, S * S)."""
    batch, planes, height, _ = image.shape
    split = image.reshape(
        batch, planes, height // (period[0] * side), period[0], side, -1, period[1], side
    )
    return permute(split, 0, 3, 6, 1, 2, 5, 4, 7).reshape(batch, *period, planes, -1, side * side)


def scatter_image(gathered: Array, height: int, side: int) -> Array:
    """Undo `gather_image`."""
    batch, table_rows, table_columns, planes = gathered.shape[:4]
    split = gathered.reshape(
        batch, table_rows, table_columns, planes, height // (table_rows * side), -1, side, side
    )
    return permute(split, 0, 3, 4, 1, 6, 5, 2, 7).reshape(batch, planes, height, -1)


def gather_readings(readings: np.ndarray, period: tuple[int, int]) -> np.ndarray:
    """Map (plane, row, column, reading) to (1, table_row, table_column, plane, repeat, reading)."""
    planes, rows, _, count = readings.shape
    split = readings.reshape(planes, rows // period[0], period[0], -1, period[1], count)
    return split.transpose(2, 4, 0, 1, 3, 5).reshape(1, *period, planes, -1, count)


def scatter_readings(gathered: np.ndarray, rows: int) -> np.ndarray:
    """Undo `gather_readings`."""
    _, table_rows, table_columns, planes, _, count = gathered.shape
    split = gathered.reshape(table_rows, table_columns, planes, rows // table_rows, -1, count)
    return split.transpose(2, 3, 0, 4, 1, 5).reshape(planes, rows, -1, count)


def multiply(gathered: Array, matrices: Array) -> Array:
    """Multiply each gathered row vector by its entry of (..., table_row, table_column, in, out)."""
    *leading, planes, repeats, length = gathered.shape
    product = gathered.reshape(*leading, planes * repeats, length) @ matrices
    return product.reshape(*leading, planes, repeats, matrices.shape[-1])
