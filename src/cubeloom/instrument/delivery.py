"""One file from a ground station, read once and then merged granule by granule."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np

from cubeloom.errors import InputError
from cubeloom.instrument.account import MISPLACED, ByteAccount
from cubeloom.instrument.acquisition import Acquisition, Alarm
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.framing import Framer
from cubeloom.instrument.granule import Granule, write_granule
from cubeloom.instrument.packets import ALARM, decode_alarm, science_layout, slot_numbers
from cubeloom.instrument.space_packets import COUNT_MODULUS, counts_skipped
from cubeloom.instrument.stations import PIECE_BYTES, read_pieces


@dataclass
class _Part:
    """What the delivery holds of one granule. Science packets wait in the spool."""

    runs: list[tuple[int, np.ndarray]] = field(default_factory=list)  # offset, each packet's row
    alarms: Counter[Alarm] = field(default_factory=Counter)
    science: Counter[str] = field(default_factory=Counter)
    alarms_known: int = 0
    last_count: int | None = None


class Delivery:
    """The packets of one file; see `read_delivery`."""

    def __init__(self, spool: IO[bytes], account: ByteAccount) -> None:
        self._spool, self._account = spool, account
        self._parts: dict[Acquisition, _Part] = defaultdict(_Part)

    @property
    def acquisitions(self) -> list[Acquisition]:
        """The granules that the file has packets of, be they only alarms; oldest first."""
        return sorted(self._parts, key=lambda acquisition: acquisition.id)

    @property
    def alarms(self) -> list[Alarm]:
        return [alarm for key in self.acquisitions for alarm in self._parts[key].alarms]

    @property
    def account(self) -> ByteAccount:
        """Science packets count as accepted until `merge` has compared them."""
        account = self._account.model_copy(deep=True)
        for acquisition, part in self._parts.items():
            for fate, packets in part.science.items():
                account.add(fate, packets, acquisition.packet_bytes)
            fresh = len(part.alarms) - part.alarms_known
            account.add("accepted", fresh, ALARM.itemsize)
            account.add("duplicate", part.alarms.total() - fresh, ALARM.itemsize)
        return account

    def merge(
        self, acquisition: Acquisition, store: Path, earlier: Granule | None = None
    ) -> Granule:
        """Write a new granule at `store`: `earlier` joined with this file's packets."""
        part = self._parts[acquisition]
        spots = [(alarm.row, alarm.column) for alarm in part.alarms if alarm.kind == "hot_spot"]
        granule, part.science = write_granule(
            store,
            acquisition,
            lambda rows: self._science(acquisition, rows),
            np.array(spots, np.uint16).reshape(-1, 2),
            earlier,
        )
        known = set(map(tuple, earlier.hot_spots.tolist())) if earlier else set()
        part.alarms_known = sum(spot in known for spot in spots)
        return granule

    def add(self, acquisition: Acquisition, packets: np.ndarray) -> None:
        """Take a batch from the framer."""
        if packets.dtype == ALARM:
            alarms = [alarm for packet in packets if (alarm := decode_alarm(packet, acquisition))]
            self._account.reject(MISPLACED, (len(packets) - len(alarms)) * packets.itemsize)
            if alarms:
                self._parts[acquisition].alarms.update(alarms)
            return
        placed = slot_numbers(packets, acquisition) >= 0
        if not placed.all():
            self._account.reject(MISPLACED, int(np.sum(~placed)) * packets.itemsize)
            if not len(packets := packets[placed]):
                return
        part = self._parts[acquisition]
        counts = (packets["sequence"] % COUNT_MODULUS).tolist()
        previous = counts[0] if part.last_count is None else part.last_count
        self._account.counts_skipped += sum(map(counts_skipped, [previous, *counts], counts))
        part.last_count = counts[-1]
        part.science["accepted"] += len(packets)
        if (np.diff(packets["row"].astype(int)) < 0).any():
            packets = packets[np.argsort(packets["row"], kind="stable")]
        part.runs.append((self._spool.tell(), packets["row"].astype(np.uint16)))
        self._spool.write(packets.view(np.uint8).data)

    def _science(self, acquisition: Acquisition, rows: range) -> Iterator[np.ndarray]:
        layout = science_layout(acquisition)
        for offset, packet_rows in self._parts[acquisition].runs:
            first, stop = np.searchsorted(packet_rows, [rows.start, rows.stop]).tolist()
            if stop > first:
                self._spool.seek(offset + first * layout.itemsize)
                yield np.frombuffer(self._spool.read((stop - first) * layout.itemsize), layout)


@contextmanager
def read_delivery(
    path: Path, instrument: Instrument, prefix_bytes: int | None = None, name: str | None = None
) -> Iterator[Delivery]:
    """Frame a file in one pass and in bounded memory; its packets wait in a temporary file.

    Raises InputError if the file holds no packet at all, of this instrument or another.
    """
    name, account = name or str(path), ByteAccount()
    prefix_bytes = instrument.packets.prefix_bytes if prefix_bytes is None else prefix_bytes
    pieces = read_pieces(path, name, prefix_bytes, account.notes)
    with tempfile.SpooledTemporaryFile(8 * PIECE_BYTES) as spool:
        delivery = Delivery(spool, account)
        for acquisition, packets in Framer(instrument, prefix_bytes, account).frame(pieces):
            delivery.add(acquisition, packets)
        mostly_packets = account.bytes.total() > account.total_bytes / 2
        if not delivery.acquisitions and not mostly_packets:
            found = account.describe() if account.total_bytes or account.notes else "it is empty"
            raise InputError(
                f"{name}: holds no usable packet of this instrument ({found}). "
                "Look at it with `cubeloom inspect`, and ask the station for it again."
            )
        yield delivery
