"""Files as ground stations deliver them: plain or gzip, and read a piece at a time."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from cubeloom.errors import InputError
from cubeloom.instrument.space_packets import read_header

PIECE_BYTES = 4 << 20
GZIP_MARK = b"\x1f\x8b\x08"
FRAME_MARK = bytes.fromhex("1ACFFC1D")
LONGEST_FRAME_BYTES = 8192


def read_pieces(path: Path, name: str, prefix_bytes: int, notes: list[str]) -> Iterator[bytes]:
    """Yield the file's content. Where gzip breaks off, keep what came before and add a note."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}. Check the path.") from error
    with file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(3).startswith(GZIP_MARK) else file
        first, ended = True, False
        while not ended:
            piece = bytearray()
            try:
                while len(piece) < PIECE_BYTES and not ended:
                    piece += (part := stream.read1(PIECE_BYTES))
                    ended = not part
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                notes.append(f"the gzip stream is damaged ({error}); ask for the file again")
                ended = True
            if first and _holds_frames(bytes(piece[: 4 * LONGEST_FRAME_BYTES]), prefix_bytes):
                raise InputError(
                    f"{name}: holds CCSDS transfer frames (sync marker 1ACFFC1D), not space "
                    "packets. The station must extract the packets from the frames."
                )
            first = False
            yield bytes(piece)


def _holds_frames(head: bytes, prefix_bytes: int) -> bool:
    """Does the marker open the file, or recur at a fixed stride, other than as a packet prefix?"""
    first = head.find(FRAME_MARK)
    second = head.find(FRAME_MARK, first + 1)
    recurs = second > 0 and head.startswith(FRAME_MARK, 2 * second - first)
    if first != 0 and not recurs:
        return False
    header = read_header(head, prefix_bytes, len(head))
    stride = second - first if second > 0 else len(head)
    return not (header and prefix_bytes + header.size == stride)
