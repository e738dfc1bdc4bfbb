"""Coverage-guided fuzzing of the packet readers. It needs `pip install atheris`.

    python tests/instrument/fuzz_framing.py CORPUS_FOLDER -max_total_time=600

An input's first byte chooses the station prefix, the piece size, whether checksums are put right
first (so that mutations reach what lies behind them), and whether granules are merged too.
"""

import gzip
import sys
import tempfile
import zlib
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["cubeloom"]):
    from cubeloom.errors import InputError
    from cubeloom.instrument import stations
    from cubeloom.instrument.account import ByteAccount
    from cubeloom.instrument.acquisition import MARK, new_acquisition
    from cubeloom.instrument.delivery import read_delivery
    from cubeloom.instrument.description import Band, Instrument
    from cubeloom.instrument.framing import Framer
    from cubeloom.instrument.inspection import inspect_packets
    from cubeloom.instrument.packets import Packetiser, crc16

INSTRUMENT = Instrument(bands=[Band(wavelength_nm=500)], exposures=4, packets={"max_bytes": 128})
stations.PIECE_BYTES = 4096
SCRATCH = tempfile.TemporaryDirectory()


def resealed(data):
    data, mark = bytearray(data), 11
    while (mark := data.find(MARK, mark + 1)) >= 0 and mark + 58 <= len(data):
        data[mark + 54 : mark + 58] = zlib.crc32(data[mark : mark + 54]).to_bytes(4)
        end = mark - 5 + int.from_bytes(data[mark - 8 : mark - 6])
        if mark < end <= len(data):
            data[end - 2 : end] = crc16(data[mark - 12 : end - 2]).to_bytes(2)
    return bytes(data)


def framed(data, prefix, piece):
    account = ByteAccount()
    pieces = (data[at : at + piece] for at in range(0, len(data), piece))
    batches = Framer(INSTRUMENT, prefix, account).frame(pieces)
    found = sorted(packet.tobytes() for _, packets in batches for packet in packets)
    assert all(packet in data and crc16(packet) == 0 for packet in found)
    sizes = [*account.bytes.values(), *account.rejected_bytes.values(), *map(len, found)]
    assert sum(sizes) == len(data)
    assert min(sizes, default=0) >= 0
    return found


def check(data):
    choice, data = int.from_bytes(data[:1]), data[1:]
    prefix, data = choice % 2 * 4, resealed(data) if choice & 2 else data
    whole = framed(data, prefix, 1 << 20)
    assert framed(data, prefix, 97 + (choice >> 2)) == whole or choice & 2  # resealing can nest
    (path := Path(SCRATCH.name, "delivery")).write_bytes(data)
    with suppress(InputError):
        assert inspect_packets(path, prefix).unparsed_bytes >= 0
        with read_delivery(path, INSTRUMENT, prefix) as delivery:
            for acquisition in delivery.acquisitions[
                : choice == 254 and len(data) % 16 == 0
            ]:  # slow
                with tempfile.TemporaryDirectory() as store:
                    granule = delivery.merge(acquisition, Path(store))
                    assert 0 <= granule.summary.completeness <= 1
            account = delivery.account
            assert account.bytes.total() + account.rejected_bytes.total() == account.total_bytes


def seed(corpus):
    start = datetime(2030, 1, 1, tzinfo=UTC)
    sizes = {"rows": 2, "columns": 9, "exposures": 4}
    scan = new_acquisition(INSTRUMENT, kind="science", start=start, serial=0, **sizes)
    packetiser = Packetiser(INSTRUMENT, scan)
    lines = [packetiser.line(row, np.full((9, 4, 1), 700)) for row in range(2)]
    idle = bytes.fromhex("07ffc0000002aaaaaa")
    stream = packetiser.alarm("hot_spot", 1, 2, 30) + lines[0] + idle * 3 + lines[1]
    corpus.mkdir(exist_ok=True)
    for choice in (0, 1, 2, 3, 254):
        (corpus / f"seed-{choice}").write_bytes(bytes([choice]) + stream)
    (corpus / "seed-gzip").write_bytes(b"\0" + gzip.compress(stream))


if __name__ == "__main__":
    seed(Path(sys.argv[1]))
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
