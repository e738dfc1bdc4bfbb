"""Flight software's main loop: each scan line is screened and packetised as it is read."""

from collections.abc import Iterable, Iterator

import numpy as np

from cubeloom.instrument.acquisition import Acquisition
from cubeloom.instrument.calibration import nominal_calibration
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.keys import MaskKey
from cubeloom.instrument.masks import MaskSet
from cubeloom.instrument.packets import Packetiser
from cubeloom.instrument.screening import HotSpot, Screener
from cubeloom.instrument.screening_tables import screening_tables

MAX_STORED_FILTERS = 1024  # a longer table is screened like masks that never recur


def line_masks(
    masks: MaskSet | MaskKey, acquisition: Acquisition, row: int
) -> tuple[np.ndarray, int | None]:
    """A line's (entry, exposure, S, S) masks, which repeat along it, and its row of the table."""
    if isinstance(masks, MaskKey):
        return masks.line(acquisition, row), None
    phase = row % len(masks.table)
    entries = masks.table.shape[0] * masks.table.shape[1]
    return masks.table[phase], phase if entries <= MAX_STORED_FILTERS else None


def downlink(
    lines: Iterable[np.ndarray],
    instrument: Instrument,
    acquisition: Acquisition,
    masks: MaskSet | MaskKey,
) -> Iterator[tuple[bytes, bytes]]:
    """For each line of (column, exposure, band) counts, yield alarm packets and science packets.

    The alarms join a queue that is sent first.
    """
    packetiser = Packetiser(instrument, acquisition)
    screener = Screener(screening_tables(instrument, nominal_calibration(instrument)))

    def alarms(spots: list[HotSpot]) -> bytes:
        return b"".join(packetiser.alarm("hot_spot", *spot) for spot in spots)

    cloud = 0.0
    for row, counts in enumerate(lines):
        spots, cloud_fraction = screener.push(counts, *line_masks(masks, acquisition, row))
        cloud += (cloud_fraction or 0) / acquisition.rows
        yield alarms(spots), packetiser.line(row, counts, cloud_fraction)
    yield alarms(screener.finish()), b""
    if cloud > instrument.screening.cloud_alarm_fraction:
        yield packetiser.alarm("cloud", acquisition.rows // 2, acquisition.columns // 2, cloud), b""
