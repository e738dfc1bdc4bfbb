"""Finding the instrument's packets in a delivery, whatever lies between them.

Our packets are found by their mark and proved by their CRC, never by following the lengths of
their neighbours, so damage costs only the packets that it hits. What lies between them is then
sorted for the account: idle packets, other APIDs, and rejected bytes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from fastcrc.crc16 import ibm_3740 as crc16

from cubeloom.errors import InputError
from cubeloom.instrument import account as reasons
from cubeloom.instrument.account import ByteAccount
from cubeloom.instrument.acquisition import DESCRIPTOR_BYTES, MARK, Acquisition
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.packets import ALARM, DESCRIPTOR_AT, WITH_SECONDARY_HEADER, science_layout
from cubeloom.instrument.space_packets import (
    IDLE_APID,
    MIN_PACKET_BYTES,
    PacketFinder,
    read_header,
)

MAX_NOTES = 20


@dataclass
class _Stream:
    """One granule's packets of one APID, which all have one layout."""

    acquisition: Acquisition
    layout: np.dtype[np.void]
    size: int
    length_field: bytes
    offsets: list[int] = field(default_factory=list)


class Framer:
    """Turns bytes into arrays of proved packets, and enters all other bytes in `account`."""

    def __init__(self, instrument: Instrument, prefix_bytes: int, account: ByteAccount) -> None:
        self._instrument, self._prefix, self._account = instrument, prefix_bytes, account
        self._science, self._alarm = (
            (WITH_SECONDARY_HEADER | apid).to_bytes(2)
            for apid in (instrument.packets.science_apid, instrument.packets.alarm_apid)
        )
        self._others = PacketFinder(prefix_bytes)

    def frame(self, pieces: Iterable[bytes]) -> Iterator[tuple[Acquisition, np.ndarray]]:
        """Yield batches of one granule's packets, in `science_layout` or `ALARM`."""
        data = b""
        for piece in chain(pieces, [None]):
            data += piece or b""
            self._account.total_bytes += len(piece or b"")
            streams, done = self._find_ours(data)
            stop = len(data) if piece is None else max(done, len(data) - self._others.lookahead)
            done = self._sort_gap(data, done, stop, len(data))
            for stream in streams:
                octets = np.frombuffer(data, np.uint8)
                windows = np.lib.stride_tricks.sliding_window_view(octets, stream.size)
                yield stream.acquisition, windows[stream.offsets].view(stream.layout)[:, 0]
            data = data[done:]

    def _find_ours(self, data: bytes) -> tuple[list[_Stream], int]:
        """Return the packets found, and the offset up to which every byte is accounted for."""
        streams: dict[bytes, _Stream] = {}
        view, done, search_from, prefix = memoryview(data), 0, DESCRIPTOR_AT, self._prefix
        while (mark := data.find(MARK, search_from)) >= 0:
            at, search_from = mark - DESCRIPTOR_AT, mark + 1
            key = data[at : at + 2] + data[mark : mark + DESCRIPTOR_BYTES]
            if not (stream := streams.get(key)):
                if not (stream := self._open_stream(key)):
                    continue
                streams[key] = stream
            end = at + stream.size
            intact = end <= len(data) and not crc16(view[at:end])
            if not intact and end + prefix + DESCRIPTOR_AT + len(MARK) > len(data):
                continue  # cut off by the end of this piece, or of the file
            if at - prefix > done:
                self._sort_gap(data, done, at - prefix, at - prefix)
            if prefix:
                self._account.bytes["prefix"] += min(prefix, at - done)
            if intact and data[at + 4 : at + 6] == stream.length_field:
                stream.offsets.append(at)
            else:
                end = self._reject_damaged(data, at, end)
            done, search_from = end, end + DESCRIPTOR_AT
        return [stream for stream in streams.values() if stream.offsets], done

    def _reject_damaged(self, data: bytes, at: int, end: int) -> int:
        """Return where the packet ends: early, if bytes were lost and the next one has begun."""
        before_mark = self._prefix + DESCRIPTOR_AT
        mark = data.find(MARK, at + DESCRIPTOR_AT + 1, end + before_mark + len(MARK))
        if mark >= 0:
            end = max(at + 1, mark - before_mark)
        self._account.reject(reasons.DAMAGED, end - at)
        self._account.packets["damaged"] += 1
        return end

    def _open_stream(self, key: bytes) -> _Stream | None:
        identification, descriptor = key[:2], key[2:]
        if identification not in (self._science, self._alarm):
            return None
        try:
            acquisition = Acquisition.unpack(descriptor, self._instrument)
        except InputError as error:
            notes = self._account.notes
            if str(error) not in notes and len(notes) < MAX_NOTES:
                notes.append(str(error))
            return None
        if not acquisition:
            return None
        layout = ALARM if identification == self._alarm else science_layout(acquisition)
        size = layout.itemsize
        return _Stream(acquisition, layout, size, (size - MIN_PACKET_BYTES).to_bytes(2))

    def _sort_gap(self, data: bytes, start: int, stop: int, end: int) -> int:
        """Account for bytes that hold no good packet of ours; return where that ended."""
        for at, header in self._others.walk(data, start, stop, end):
            self._reject(data, start, at - self._prefix)
            start = at + header.size
            if data[at : at + 2] in (self._science, self._alarm):
                self._reject(data, at - self._prefix, start)
                continue
            self._account.add("idle" if header.apid == IDLE_APID else "other_apid", 1, header.size)
            if self._prefix:
                self._account.bytes["prefix"] += self._prefix
        self._reject(data, start, stop)
        return max(start, stop)

    def _reject(self, data: bytes, start: int, end: int) -> None:
        """Enter bytes that are no packet, in parts that each hold at most one mark of ours."""
        before_mark = self._prefix + DESCRIPTOR_AT
        while start < end:
            mark = data.find(MARK, start + before_mark + 1, end)
            stop = end if mark < 0 else mark - before_mark
            reason = self._reason(data, start, stop)
            self._account.reject(reason, stop - start)
            if reason == reasons.DAMAGED:
                self._account.packets["damaged"] += 1
            start = stop

    def _reason(self, data: bytes, start: int, end: int) -> str:
        at = start + self._prefix
        marked = data.startswith(MARK, at + DESCRIPTOR_AT, end)
        if not marked and not data.startswith((self._science, self._alarm), at, end):
            return reasons.ZEROS if data.count(0, start, end) == end - start else reasons.GARBAGE
        header = read_header(data, at, len(data))
        if header and at + header.size <= end:
            if not crc16(data[at : at + header.size]):
                return reasons.REFUSED if marked else reasons.UNKNOWN_LAYOUT
        elif end == len(data):
            return reasons.CUT_OFF
        return reasons.DAMAGED
