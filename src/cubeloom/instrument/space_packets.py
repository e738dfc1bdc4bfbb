"""Any mission's CCSDS 133.0-B space packets, found from their primary headers alone."""

import re
import struct
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from fastcrc.crc16 import ibm_3740 as crc16

MIN_PACKET_BYTES = 7
LONGEST_PACKET_BYTES = MIN_PACKET_BYTES + 0xFFFF
APID_MASK = IDLE_APID = 0x7FF
COUNT_MODULUS = 1 << 14

HOPS = 12
CONVINCING = 3

_unpack_header = struct.Struct(">3H").unpack_from


class Header(NamedTuple):
    identification: int  # version, type, secondary header flag and APID
    sequence: int
    size: int

    @property
    def apid(self) -> int:
        return self.identification & APID_MASK

    @property
    def sequence_count(self) -> int:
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
        self._segmented = False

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
            if header and self._is_packet(data, at, end, header, in_step):
                self._sizes.setdefault(header.identification, set()).add(header.size)
                yield at, header
                at, in_step = at + header.size + self._prefix, True
            else:
                at, in_step = self._next_candidate(data, at + 1, stop, end), False

    def _next_candidate(self, data: bytes, start: int, stop: int, end: int) -> int:
        """The next possible header whose length leads to the end, or to another that fits."""
        likely = _likely_header(min(0xFF, max(0, end - start) >> 8))
        for found in likely.finditer(data, start, min(end, stop + 4)):
            at = found.start()
            if at + MIN_PACKET_BYTES > end:
                break
            after = at + MIN_PACKET_BYTES + (data[at + 4] << 8 | data[at + 5])
            then = after + self._prefix
            room = end - then - MIN_PACKET_BYTES
            if after == end or (room >= 0 and data[then] < 0x20 and data[then + 4] << 8 <= room):
                return at
        return stop

    def _is_packet(self, data: bytes, at: int, end: int, header: Header, in_step: bool) -> bool:
        sizes = self._sizes.get(header.identification, ())
        evidence = in_step + bool(sizes) + (header.size in sizes)
        chain, after = {header.identification}, at + header.size
        if after > end or evidence >= CONVINCING:
            return after <= end
        links = [(at, after)]
        for hop in range(1, HOPS + 1):
            evidence += 2 * (after == end)
            following = read_header(data, after + self._prefix, end)
            if not following or evidence >= CONVINCING:
                break
            repeats = following.identification in chain or following.identification in self._sizes
            evidence += 2 * repeats + (hop % 6 == 0)
            chain.add(following.identification)
            after += self._prefix + following.size
            links.append((after - following.size, after))
        if evidence >= CONVINCING:
            familiar = chain | self._sizes.keys()
            if not any(_swallows(data, *link, familiar) for link in links[:-1] or links):
                return True
        return in_step and crc16(memoryview(data)[at : at + header.size]) == 0


def _swallows(data: bytes, start: int, end: int, identifications: set[int]) -> bool:
    """A false length that ends where a true packet does would borrow that packet's evidence."""
    for identification in identifications - {0}:
        at, mark = start, identification.to_bytes(2)
        while (at := data.find(mark, at + 1, end)) >= 0:
            if (inner := read_header(data, at, end)) and at + inner.size == end:
                return True
    return False


@cache
def _likely_header(top_length_byte: int) -> re.Pattern[bytes]:
    """Version 0, not zeros, and short enough to fit: the rest is passed over in C."""
    pattern = rb"[\x00-\x1f](?=...[\x00-\x%02x])(?<!\x00(?=\x00[\x00-\x3f]))" % top_length_byte
    return re.compile(pattern, re.DOTALL)
