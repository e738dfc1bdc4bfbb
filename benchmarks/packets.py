"""CPU time and memory of reading deliveries, beside ccsdspy's fixed-length reader.

python benchmarks/packets.py [--megabytes 64] [--large-megabytes 1024]
"""

import argparse
import logging
import multiprocessing
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cubeloom.instrument.account import ByteAccount
from cubeloom.instrument.acquisition import DESCRIPTOR_BYTES, Acquisition, new_acquisition
from cubeloom.instrument.calibration import nominal_calibration
from cubeloom.instrument.delivery import read_delivery
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.framing import Framer
from cubeloom.instrument.masks import instrument_masks
from cubeloom.instrument.packets import Packetiser, slot_numbers
from cubeloom.instrument.radiometry import calibrate
from cubeloom.instrument.stations import read_pieces

INSTRUMENT = Instrument()
COLUMNS = 1024
TILE = 128


def plan(megabytes: int) -> Acquisition:
    """One granule of about that size."""
    line_bytes = 2 * COLUMNS * INSTRUMENT.exposures * len(INSTRUMENT.bands)
    return new_acquisition(
        INSTRUMENT,
        kind="science",
        start=datetime(2030, 1, 1, tzinfo=UTC),
        serial=0,
        rows=max(1, (megabytes << 20) // line_bytes),
        columns=COLUMNS,
        exposures=INSTRUMENT.exposures,
        mask_digest=instrument_masks(INSTRUMENT).digest,
    )


def lines(scan: Acquisition) -> Iterator[bytes]:
    rng, packetiser = np.random.default_rng(0), Packetiser(INSTRUMENT, scan)
    counts = rng.integers(500, 2500, (COLUMNS, scan.exposures, scan.bands), np.uint16)
    return (packetiser.line(row, np.roll(counts, row, axis=0)) for row in range(scan.rows))


def with_garbage(clean: bytes, size: int, burst: int) -> bytes:
    """Put bursts of noise, 1 % of the bytes in all, between packets and inside them."""
    rng = np.random.default_rng(1)
    cuts = np.sort(rng.integers(len(clean), size=len(clean) // 100 // burst))
    cuts[::2] -= cuts[::2] % size
    parts = np.split(np.frombuffer(clean, np.uint8), np.sort(cuts))
    return b"".join(part.tobytes() + rng.bytes(burst) for part in parts)


def decode(path: Path) -> None:
    """Frame, check every CRC, and decode places and counts to native integers."""
    account = ByteAccount()
    pieces = read_pieces(path, str(path), 0, account.notes)
    for scan, packets in Framer(INSTRUMENT, 0, account).frame(pieces):
        slot_numbers(packets, scan)
        packets["counts"].astype(np.uint16)


def reference_reader(scan: Acquisition) -> Callable[[Path], object]:
    import ccsdspy

    logging.getLogger("ccsdspy").setLevel(logging.ERROR)
    fields = [
        ccsdspy.PacketField("seconds", "uint", 32),
        ccsdspy.PacketField("subseconds", "uint", 16),
        ccsdspy.PacketArray("descriptor", "uint", 8, array_shape=DESCRIPTOR_BYTES),
        *(ccsdspy.PacketField(name, "uint", 16) for name in ("row", "column", "first", "cloud")),
        ccsdspy.PacketArray("counts", "uint", 16, array_shape=scan.span * scan.bands),
        ccsdspy.PacketField("crc", "uint", 16),
    ]
    return lambda path: ccsdspy.FixedLength(fields).load(str(path))


def rate(name: str, read: Callable[[Path], object], data: bytes, folder: Path) -> float:
    (path := folder / "delivery").write_bytes(data)
    seconds = np.inf
    for _ in range(2):
        began = time.process_time()
        read(path)
        seconds = min(seconds, time.process_time() - began)
    print(f"{name:44} {len(data) / 1e6 / seconds:7.0f} MB/s", flush=True)
    return len(data) / seconds


def peak_megabytes() -> float:
    """Linux's high-water mark, which unlike ru_maxrss is not inherited from the parent."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def ingest_and_calibrate(path: Path) -> None:
    began = time.process_time()
    with read_delivery(path, INSTRUMENT) as delivery:
        granule = delivery.merge(delivery.acquisitions[0], path.with_suffix(".zarr"))
    print(
        f"{path.stat().st_size / 1e6:,.0f} MB ingested to zarr in "
        f"{time.process_time() - began:.1f} s, peak memory {peak_megabytes():.0f} MB"
    )
    calibration, masks = nominal_calibration(INSTRUMENT), instrument_masks(INSTRUMENT)
    began, measurements = time.process_time(), calibrate(granule, INSTRUMENT, calibration, masks)
    rows = min(COLUMNS, granule.acquisition.rows)
    for row in range(0, rows, TILE):
        for column in range(0, COLUMNS, TILE):
            measurements.isel(
                row=slice(row, row + TILE), column=slice(column, column + TILE)
            ).load()
    print(
        f"12 x {4 * rows} x {4 * COLUMNS} calibrated by tiles in "
        f"{time.process_time() - began:.1f} s, peak memory {peak_megabytes():.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=64, help="of the timed deliveries")
    parser.add_argument("--large-megabytes", type=int, default=1024, help="0 skips that delivery")
    args = parser.parse_args()
    with TemporaryDirectory() as name:
        folder, scan = Path(name), plan(args.megabytes)
        clean = b"".join(lines(scan))
        reference = rate("ccsdspy FixedLength, no CRC", reference_reader(scan), clean, folder)
        ours = rate("cubeloom, clean", decode, clean, folder)
        print(f"  {ours / reference:.1f} times ccsdspy")
        for burst in (64, 1024):
            damaged = with_garbage(clean, scan.packet_bytes, burst)
            slower = rate(f"cubeloom, 1 % garbage in bursts of {burst}", decode, damaged, folder)
            print(f"  {slower / ours:.2f} of clean")
        for size in (len(clean) // 8, len(clean) // 2):
            noise = np.random.default_rng(2).bytes(size)
            rate(f"cubeloom, {size / 1e6:.0f} MB of pure noise", decode, noise, folder)
        if args.large_megabytes:
            with (folder / "large").open("wb") as file:
                file.writelines(lines(plan(args.large_megabytes)))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                fresh.submit(ingest_and_calibrate, folder / "large").result()


if __name__ == "__main__":
    main()
