import struct
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cubeloom.instrument import account as reasons
from cubeloom.instrument.account import ByteAccount
from cubeloom.instrument.framing import Framer
from cubeloom.instrument.packets import crc16, from_slots

quick = settings(max_examples=150, derandomize=True, deadline=timedelta(seconds=20), database=None)


def frame(data, instrument, prefix=0, piece=1 << 20):
    account = ByteAccount()
    pieces = (data[at : at + piece] for at in range(0, len(data), piece))
    batches = Framer(instrument, prefix, account).frame(pieces)
    found = [packet.tobytes() for _, packets in batches for packet in packets]
    entered = account.bytes.total() + account.rejected_bytes.total()
    assert entered + sum(map(len, found)) == account.total_bytes == len(data)
    return found, account


def foreign(apid, size, count=0):
    return struct.pack(">3H", apid, 0xC000 | count, size - 7) + b"\x55" * (size - 6)


def sealed(body):
    return body + crc16(body).to_bytes(2)


@quick
@given(
    rows=st.integers(1, 4),
    columns=st.integers(1, 9),
    exposures=st.integers(1, 40),
    max_bytes=st.integers(128, 600),
    prefix=st.integers(0, 9),
    piece=st.integers(50, 3000),
)
def test_counts_survive_the_round_trip(
    make_downlink, rows, columns, exposures, max_bytes, prefix, piece
):
    sent = make_downlink(rows, columns, exposures=exposures, packets={"max_bytes": max_bytes})
    data = b"".join(b"\x07" * prefix + packet for packet in sent.packets)
    account = ByteAccount()

    pieces = (data[at : at + piece] for at in range(0, len(data), piece))
    scans, batches = zip(*Framer(sent.instrument, prefix, account).frame(pieces), strict=True)

    assert sent.size <= max_bytes
    assert set(scans) == {sent.acquisition}
    counts = np.concatenate([packets["counts"] for packets in batches])
    np.testing.assert_array_equal(from_slots(counts, sent.acquisition), sent.counts)
    assert (account.bytes["prefix"], account.rejected_bytes) == (prefix * len(sent.packets), {})


@quick
@given(data=st.data(), prefix=st.sampled_from([0, 4]), piece=st.integers(30, 2000))
def test_damage_loses_only_the_packets_that_it_hits(downlink, data, prefix, piece):
    stream, intact = b"", []
    for packet in downlink.packets:
        at = data.draw(st.integers(1, len(packet) - 3))
        hurt = data.draw(
            st.one_of(
                st.just(packet),
                st.just(packet[:at]),
                st.just(packet[at:]),
                st.integers(1, 255).map(
                    lambda bits, p=packet, i=at: p[:i] + bytes([p[i] ^ bits]) + p[i + 1 :]
                ),
            )
        )
        between = data.draw(st.binary(max_size=30) | st.integers(0, 200).map(bytes))
        stream += between + b"\xee" * prefix + hurt
        intact += [packet] * (hurt == packet)

    found, _ = frame(stream, downlink.instrument, prefix, piece)

    # Bytes after a cut may by chance be the very ones that were cut.
    assert found == [packet for packet in downlink.packets if packet in stream]
    assert set(intact) <= set(found)


def test_every_byte_is_given_its_reason(downlink):
    p, size = downlink.packets, downlink.size
    long = p[3][:4] + b"\xff\xff" + p[3][6:]
    flipped = p[5][:90] + bytes([p[5][90] ^ 1]) + p[5][91:]
    newer = sealed(p[7][:15] + b"\x02" + p[7][16:-2])
    parts = [p[0], foreign(0x7FF, 40), foreign(77, 300), p[1], bytes(700), p[2], long, p[4]]
    parts += [flipped, p[6], newer, p[8], b"\xfe" * 11, p[0], p[9][:-20]]

    found, account = frame(b"".join(parts), downlink.instrument)

    assert found == [p[0], p[1], p[2], p[4], p[6], p[8], p[0]]
    assert account.bytes == {"idle": 40, "other_apid": 300}
    assert account.packets["damaged"] == 2
    assert account.rejected_bytes == {
        reasons.ZEROS: 700,
        reasons.DAMAGED: 2 * size,
        reasons.UNKNOWN_LAYOUT: size,
        reasons.GARBAGE: 11,
        reasons.CUT_OFF: size - 20,
    }


def test_a_long_stream_of_another_apid_is_followed_across_pieces_and_garbage(downlink):
    others = [foreign(77, 1000, count) for count in range(3000)]
    data = b"".join([*others[:1500], b"\xff" * 13, *others[1500:], downlink.data])

    found, account = frame(data, downlink.instrument, piece=700_001)

    assert found == downlink.packets
    assert (account.packets["other_apid"], account.rejected_bytes.total()) == (3000, 13)


@pytest.mark.parametrize(
    "claim", [{"rows": 65535}, {"bands": 60000}, {"exposures": 65535}, {"span": 0}]
)
def test_a_header_past_the_limits_is_refused(downlink, claim):
    descriptor = downlink.acquisition.model_copy(update=claim).pack()
    packet = downlink.packets[0]

    found, account = frame(sealed(packet[:12] + descriptor + packet[70:-2]), downlink.instrument)

    assert not found
    assert account.rejected_bytes == {reasons.REFUSED: len(packet)}
    assert "limit" in account.notes[0] or "empty" in account.notes[0]


def test_a_descriptor_that_slips_past_the_crc_makes_no_phantom_granule(downlink):
    packet = downlink.packets[0]

    found, _ = frame(sealed(packet[:28] + b"\x63" + packet[29:-2]), downlink.instrument)

    assert not found
