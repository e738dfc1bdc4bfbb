import io
from datetime import UTC, datetime

import numpy as np
import pytest

from cubeloom.errors import InputError
from cubeloom.instrument.acquisition import DESCRIPTOR_BYTES
from cubeloom.instrument.packets import crc16, science_layout
from cubeloom.instrument.timecode import TICKS_PER_SECOND, to_ticks, to_utc


def test_the_crc_is_the_one_ccsds_names():
    assert crc16(b"123456789") == 0x29B1


def test_the_layout_is_frozen(downlink):
    assert downlink.packets[3].hex() == (
        "0940c003007989f436250120"
        "434c4d010089f436250000000000010005000700020003040008000000"
        "00000000000000000000000000014e32b006cc91f000001b58e02b7e04"
        "000100040000ffff"
        "1a1312303155147a0c2529810a25299f0d8a2c8e264337a1"
        "2fce12bc26b03c1329dc0019000000000000000000000000"
        "efc6"
    )


def test_an_independent_reader_finds_the_documented_fields(downlink):
    ccsdspy = pytest.importorskip("ccsdspy")
    fields = [
        ccsdspy.PacketField("seconds", "uint", 32),
        ccsdspy.PacketField("subseconds", "uint", 16),
        ccsdspy.PacketArray("descriptor", "uint", 8, array_shape=DESCRIPTOR_BYTES),
        *(ccsdspy.PacketField(name, "uint", 16) for name in ("row", "column", "first", "cloud")),
        ccsdspy.PacketArray("counts", "uint", 16, array_shape=(4, 2, 3)),
        ccsdspy.PacketField("crc", "uint", 16),
    ]

    read = ccsdspy.FixedLength(fields).load(io.BytesIO(downlink.data), include_primary_header=True)

    assert read["CCSDS_APID"].tolist() == [0x140] * 10
    assert read["CCSDS_SEQUENCE_COUNT"].tolist() == list(range(10))
    assert (read["row"][3], read["column"][3]) == (1, 4)
    np.testing.assert_array_equal(read["counts"].reshape(5, 8, 2, 3)[:, :7], downlink.counts)


@pytest.mark.parametrize(
    ("time", "tai_minus_utc"),
    [
        ("1972-03-01", 10),
        ("1999-01-01", 32),
        ("2016-12-31T23:59:59", 36),
        ("2017-01-01", 37),
        ("2093-12-31", 37),
    ],
)
def test_time_codes_count_tai_seconds_from_1958(time, tai_minus_utc):
    utc = datetime.fromisoformat(time).replace(tzinfo=UTC)

    ticks = to_ticks(utc)

    elapsed = utc - datetime(1958, 1, 1, tzinfo=UTC)
    assert ticks == (elapsed.total_seconds() + tai_minus_utc) * TICKS_PER_SECOND
    assert to_utc(ticks) == utc


def test_a_time_past_the_codes_range_is_refused():
    with pytest.raises(InputError, match="2095-01-01"):
        to_ticks(datetime(2095, 1, 1, tzinfo=UTC))


def test_2093_is_a_date_and_1958_is_a_clock_reset(make_downlink, ingest):
    late, reset = (make_downlink(start=datetime(year, 1, 2, tzinfo=UTC)) for year in (2093, 1958))

    scans = [ingest(sent.data, sent.instrument)[0].acquisition for sent in (late, reset)]

    assert (scans[0].id[:16], scans[0].clock_problem) == ("20930102T000000Z", "")
    assert "clock was reset" in scans[1].clock_problem


def test_packets_of_one_clock_tick_survive_and_16383_to_0_is_no_gap(make_downlink, ingest):
    sent = make_downlink(count=16380, scan={"exposure_s": 1e-9})
    packets = np.frombuffer(sent.data, science_layout(sent.acquisition))
    assert len(set(packets["subseconds"])) == 1
    assert (packets["sequence"][3:5] & 0x3FFF).tolist() == [16383, 0]

    granule, account = ingest(sent.data, sent.instrument)

    assert (granule.summary.completeness, account.counts_skipped) == (1, 0)
