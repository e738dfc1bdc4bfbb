import json
import struct
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from cubeloom.instrument import stations
from cubeloom.instrument.inspection import inspect_packets

MISSIONS = Path(__file__).parents[3] / "shared/data/packets"
needs_missions = pytest.mark.skipif(not MISSIONS.is_dir(), reason="needs real missions' packets")


def packet(apid, count, size=50):
    body = np.random.default_rng(count).bytes(size - 6)
    return struct.pack(">3H", 0x800 | apid, 0xC000 | count % 16384, size - 7) + body


@needs_missions
def test_real_missions_files_agree_with_an_independent_reader():
    for name, expected in json.loads((MISSIONS / "expected.json").read_text()).items():
        found = inspect_packets(MISSIONS / name, expected["prefix_bytes"])

        assert (found.packets, found.unparsed_bytes) == (expected["packets"], 0)
        assert list(map(str, found.apids)) == list(expected["apids"])
        for apid, summary in found.apids.items():
            assert asdict(summary).items() <= expected["apids"][str(apid)].items()


@needs_missions
@pytest.mark.parametrize(
    ("name", "size"),
    [("csa_apid400.tlm", 146), ("imap_hit_segmented.ccsds", 272), ("jpss1_geolocation.dat", 71)],
)
def test_real_files_lose_one_packet_to_a_damaged_length(name, size, tmp_path):
    data = bytearray((MISSIONS / name).read_bytes())
    for hit in (0, 100, 777):
        data[hit * size + 4] ^= 0x10
    (tmp_path / name).write_bytes(data)

    assert inspect_packets(tmp_path / name).unparsed_bytes == 3 * size


def test_garbage_zeros_and_a_cut_tail_are_unparsed(tmp_path, monkeypatch):
    monkeypatch.setattr(stations, "PIECE_BYTES", 1 << 20)
    packets = [packet(5, count, 900 + count % 7) for count in range(15000, 18000)]
    noise = np.random.default_rng(1).bytes(3000)
    parts = [noise, *packets[:1000], bytes(700), *packets[1000:2000], noise, *packets[2003:]]
    (tmp_path / "file").write_bytes(b"".join(parts) + packets[0][:30])

    found = inspect_packets(tmp_path / "file")

    assert (found.packets, found.unparsed_bytes) == (2997, 6730)
    assert found.apids[5].counts_skipped == 3


def test_the_command_prints_json_and_loads_no_heavy_library(tmp_path):
    (tmp_path / "file").write_bytes(b"".join(b"ab" + packet(9, count) for count in (1, 2, 6)))
    command = ["-X", "importtime", "-m", "cubeloom", "inspect", tmp_path / "file"]

    run = subprocess.run(
        [sys.executable, *command, "--prefix-bytes", "2", "--json"],
        capture_output=True,
        text=True,
        check=True,
    )

    found = json.loads(run.stdout)
    assert (found["packets"], found["unparsed_bytes"]) == (3, 0)
    assert found["apids"]["9"].items() >= {"packets": 3, "counts_skipped": 3}.items()
    assert not any(name in run.stderr for name in ("prefect", "numba", "onnxruntime", "xarray"))
