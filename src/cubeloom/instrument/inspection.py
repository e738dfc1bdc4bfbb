"""A summary of any mission's packet file."""

from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from cubeloom.instrument.space_packets import PacketFinder, counts_skipped
from cubeloom.instrument.stations import read_pieces


@dataclass
class ApidSummary:
    first_count: int
    last_count: int
    bytes_min: int
    bytes_max: int
    packets: int = 0
    counts_skipped: int = 0


@dataclass
class Inspection:
    packets: int = 0
    total_bytes: int = 0
    unparsed_bytes: int = 0
    apids: dict[int, ApidSummary] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def inspect_packets(path: Path, prefix_bytes: int = 0) -> Inspection:
    """Count packets and skipped sequence counts by APID. Not every mission has a CRC to check."""
    result, finder, data, parsed_bytes = Inspection(), PacketFinder(prefix_bytes), b"", 0
    for piece in chain(read_pieces(path, str(path), prefix_bytes, result.notes), [None]):
        data += piece or b""
        result.total_bytes += len(piece or b"")
        done = len(data) if piece is None else max(0, len(data) - finder.lookahead)
        for at, header in finder.walk(data, 0, done, len(data)):
            count, size = header.sequence_count, header.size
            if (apid := result.apids.get(header.apid)) is None:
                apid = result.apids[header.apid] = ApidSummary(count, count, size, size)
            apid.packets += 1
            apid.counts_skipped += counts_skipped(apid.last_count, count)
            apid.last_count = count
            apid.bytes_min, apid.bytes_max = min(apid.bytes_min, size), max(apid.bytes_max, size)
            parsed_bytes += prefix_bytes + size
            done = max(done, at + size)
        data = data[done:]
    result.apids = dict(sorted(result.apids.items()))
    result.packets = sum(apid.packets for apid in result.apids.values())
    result.unparsed_bytes = result.total_bytes - parsed_bytes
    return result
