import gzip

import numpy as np
import pytest
import xarray as xr

from cubeloom.errors import InputError
from cubeloom.instrument import account as reasons
from cubeloom.instrument import granule as granules
from cubeloom.instrument import stations
from cubeloom.instrument.delivery import read_delivery
from cubeloom.instrument.granule import Slot, open_granule
from cubeloom.instrument.packets import crc16


def altered(packet, at=80):
    body = packet[:at] + bytes([packet[at] ^ 4]) + packet[at + 1 : -2]
    return body + crc16(body).to_bytes(2)


def test_a_granule_is_plain_zarr(downlink, ingest, tmp_path):
    granule, account = ingest(downlink.data, downlink.instrument)

    (store,) = tmp_path.glob("*.zarr")
    stored = xr.open_zarr(store, consolidated=False, chunks=None)
    np.testing.assert_array_equal(stored["counts"], downlink.counts)
    assert open_granule(store).summary == granule.summary
    assert account.bytes == {"accepted": len(downlink.data)}


@pytest.mark.parametrize("seed", range(4))
def test_any_order_split_or_repetition_gives_the_same_granule(downlink, ingest, seed, monkeypatch):
    packets = [*downlink.packets[:-1], altered(downlink.packets[2])]
    packets.append(downlink.packetiser.alarm("hot_spot", 3, 6, 20.0))
    expected, _ = ingest(b"".join(packets), downlink.instrument)
    monkeypatch.setattr(granules, "BLOCK_READINGS", 100)  # two lines a block
    monkeypatch.setattr(stations, "PIECE_BYTES", 1)
    rng, granule = np.random.default_rng(seed), None
    order = rng.permutation(np.r_[: len(packets), rng.integers(len(packets), size=6)])

    for part in np.array_split(order, 3):
        granule, _ = ingest(b"".join(packets[i] for i in part), downlink.instrument, granule)

    assert granule.summary == expected.summary
    np.testing.assert_array_equal(granule.counts, expected.counts)


def test_a_replay_is_duplicates_and_fills_the_gaps(downlink, ingest):
    kept = [downlink.packets[i] for i in (0, 6, 9)]
    partial, account = ingest(b"".join(kept), downlink.instrument)
    assert partial.summary.ask_again == [
        "row 0 column 4 to row 2 column 6",
        "row 3 column 4 to row 4 column 3",
    ]
    assert partial.summary.completeness == (4 + 4 + 3) / 35
    assert account.counts_skipped == 7

    whole, account = ingest(downlink.data, downlink.instrument, partial)

    assert account.packets == {"accepted": 7, "duplicate": 3}
    assert (whole.summary.completeness, whole.summary.ask_again) == (1, [])
    assert whole.summary.digest != partial.summary.digest


def test_neither_copy_of_a_conflict_is_used_however_often_it_comes(downlink, ingest):
    granule, account = ingest(downlink.data + altered(downlink.packets[2]), downlink.instrument)
    assert account.rejected_bytes == {reasons.CONFLICT: 2 * downlink.size}

    replayed, _ = ingest(downlink.data, downlink.instrument, granule)

    assert replayed.summary == granule.summary
    assert granule.summary.packets_in_conflict == 1
    assert (replayed.received()[1, :4] == Slot.CONFLICT).all()
    assert not replayed.counts[1, :4].any()


def test_a_packet_outside_its_granule_is_rejected(downlink, ingest):
    stray = altered(downlink.packets[0], at=70)

    granule, account = ingest(stray + downlink.data, downlink.instrument)

    assert account.rejected_bytes == {reasons.MISPLACED: downlink.size}
    assert granule.summary.completeness == 1


def test_interleaved_granules_are_told_apart(make_downlink, tmp_path):
    sent = [make_downlink(columns=7), make_downlink(columns=8)]
    pairs = zip(sent[0].packets, sent[1].packets, strict=True)
    (tmp_path / "both").write_bytes(b"".join(a + b for a, b in pairs))

    with read_delivery(tmp_path / "both", sent[0].instrument) as delivery:
        assert len(delivery.acquisitions) == 2
        for one in sent:
            granule = delivery.merge(one.acquisition, tmp_path / one.acquisition.id)
            np.testing.assert_array_equal(granule.counts, one.counts)


def test_a_macro_pixel_larger_than_a_packet_is_split(make_downlink, ingest):
    sent = make_downlink(rows=2, columns=3, side=32, exposures=1000, packets={"max_bytes": 2048})

    granule, _ = ingest(b"".join(sent.packets[:1] + sent.packets[2:]), sent.instrument)

    lost = granule.received() == Slot.MISSING
    assert sent.size <= 2048
    assert np.flatnonzero(lost).tolist() == list(range(250, 500))
    np.testing.assert_array_equal(granule.counts[...][~lost], sent.counts[~lost])
    assert granule.summary.ask_again == ["row 0 columns 0-0"]


@pytest.mark.parametrize("prefix", [b"\x01\x02\x03\x04\x05\x06", stations.FRAME_MARK])
def test_gzip_and_a_station_prefix_change_nothing(downlink, ingest, prefix):
    data = gzip.compress(b"".join(prefix + packet for packet in downlink.packets))

    granule, account = ingest(data, downlink.instrument, prefix_bytes=len(prefix))

    np.testing.assert_array_equal(granule.counts, downlink.counts)
    assert account.bytes == {"accepted": len(downlink.data), "prefix": 10 * len(prefix)}


def test_a_prefix_that_nobody_declared_costs_no_packet(downlink, ingest):
    data = b"".join(b"\x60\xf0\x60\x60" + packet for packet in downlink.packets)

    granule, account = ingest(data, downlink.instrument)

    assert (granule.summary.completeness, account.rejected_bytes.total()) == (1, 40)


def test_a_cut_gzip_file_keeps_what_came_before(make_downlink, ingest):
    sent = make_downlink(rows=200)
    packed = gzip.compress(sent.data)

    granule, account = ingest(packed[: len(packed) // 2], sent.instrument)

    assert 0.45 < granule.summary.completeness < 0.55
    assert "gzip" in account.describe()


@pytest.mark.parametrize("lead", [0, 100])
def test_transfer_frames_are_named(downlink, ingest, lead):
    zones = [downlink.data[at : at + 223] for at in range(0, len(downlink.data), 223)]
    frames = b"".join(stations.FRAME_MARK + b"\x02\xa0\x01\x01\x18\x00" + zone for zone in zones)

    with pytest.raises(InputError, match=r"transfer frames.*station must extract"):
        ingest(frames[lead:], downlink.instrument)


@pytest.mark.parametrize(
    "data",
    [b"", bytes(7000), b"Dear operator,\n" * 99, np.random.default_rng(0).bytes(200_000)],
    ids=["empty", "zeros", "text", "noise"],
)
def test_a_file_without_packets_is_refused(downlink, ingest, data):
    with pytest.raises(InputError, match="pass 7: holds no usable packet"):
        ingest(data, downlink.instrument, name="pass 7")
