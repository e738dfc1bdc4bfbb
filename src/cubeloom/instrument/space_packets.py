"""Any mission's CCSDS 133.0-B space packets, found from their primary headers alone."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from fastcrc.crc16 import ibm_3740 as crc16

MIN_PACKET_BYTES = 7
LONGEST_PACKET_BYTES = MIN_PACKET_BYTES + 0xFFFF
APID_MASK = IDLE_APID = 0x7FF
COUNT_MODULUS = 1 << 14

HOPS = 12
CONVINCING = 3

_unpack_header = struct.Struct(">3H").unpack_from
# Version 0 and unsegmented: one place in 32 of noise, so the rest is passed over in C.
_LIKELY_HEADER = rb"[\x00-\x1f].[\xc0-\xff]"


class Header(NamedTuple):
    identification: int  # version, type, secondary header flag and APID
    sequence: int
    size: int

    @property
    def apid(self) -> int:
        return self.identification & APID_MASK

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.sequence % COUNT_MODULUS


def read_header(data: bytes, at: int, end: int) -> Header | None:
    """The header at `at`, if it could be one: a run of zeros could not."""
    if at + MIN_PACKET_BYTES > end:
        return None
    identification, sequence, length = _unpack_header(data, at)
    if identification >> 13 or not (identification or sequence >> 14):
        return None
    return Header(identification, sequence, length + MIN_PACKET_BYTES)


def counts_skipped(previous: int, count: int) -> int:
    """A step of over half the counter's range is a step back, and skips nothing."""
    step = (count - previous) % COUNT_MODULUS
    return step - 1 if 1 < step < COUNT_MODULUS // 2 else 0


class PacketFinder:
    """Walks a stream, and finds its way again after damage.

    One place in eight of noise looks like a header, so a header needs evidence: that it follows a
    packet, that its APID and length were seen before, that its length leads to further headers,
    or a valid CRC.
    """

    def __init__(self, prefix_bytes: int) -> None:
        self._prefix = prefix_bytes
        self._sizes: dict[int, set[int]] = {}
        self._search = re.compile(_LIKELY_HEADER, re.DOTALL).search

    @property
    def lookahead(self) -> int:
        """How many bytes past a header can bear on whether it is one."""
        return (HOPS + 1) * (self._prefix + LONGEST_PACKET_BYTES)

    def walk(self, data: bytes, start: int, stop: int, end: int) -> Iterator[tuple[int, Header]]:
        """Yield the offset and header of each packet whose prefix starts in [start, stop).

        A packet or the stream ends at `start`, and another starts or the stream ends at `end`.
        """
        at, in_step, stop = start + self._prefix, True, stop + self._prefix
        while at < stop:
            header = read_header(data, at, end)
            if (
                header
                and at + header.size <= end
                and self._is_packet(data, at, end, header, in_step)
            ):
                self._learn(header)
                yield at, header
                at, in_step = at + header.size + self._prefix, True
            elif found := self._search(data, at + 1, min(end, stop + 3)):
                at, in_step = found.start(), False
            else:
                return

    def _is_packet(self, data: bytes, at: int, end: int, header: Header, in_step: bool) -> bool:
        sizes = self._sizes.get(header.identification, ())
        evidence = in_step + bool(sizes) + (header.size in sizes)
        chain, after = {header.identification}, at + header.size
        for hop in range(1, HOPS + 1):
            if evidence >= CONVINCING:
                return True
            if after >= end:
                evidence += 2 * (after == end)
                break
            if not (following := read_header(data, after + self._prefix, end)):
                break
            repeats = following.identification in chain or following.identification in self._sizes
            evidence += 2 * repeats + (hop % 6 == 0)
            chain.add(following.identification)
            after += self._prefix + following.size
        if evidence >= CONVINCING:
            return True
        return evidence > 0 and crc16(memoryview(data)[at : at + header.size]) == 0

    def _learn(self, header: Header) -> None:
        self._sizes.setdefault(header.identification, set()).add(header.size)
        if header.sequence >> 14 != 3 and self._search is not _search_segmented:
            self._search = _search_segmented


# A segmented stream's headers may carry any sequence flags.
_search_segmented = re.compile(rb"[\x01-\x1f]|\x00[^\x00]|\x00\x00[\x40-\xff]").search
