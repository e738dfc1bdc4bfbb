"""The layout of science and alarm packets, as docs/packets.md specifies it."""

from typing import get_args

import numpy as np
from fastcrc.crc16 import ibm_3740 as crc16

from cubeloom.instrument.acquisition import DESCRIPTOR_BYTES, Acquisition, Alarm, AlarmKind
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.space_packets import COUNT_MODULUS, MIN_PACKET_BYTES
from cubeloom.instrument.timecode import TICK_LIMIT, TICKS_PER_SECOND, to_utc

WITH_SECONDARY_HEADER = 0x0800
UNSEGMENTED = 0xC000
DESCRIPTOR_AT = 12
CLOUD_STEPS = 10_000
CLOUD_UNKNOWN = 0xFFFF

_HEAD = [
    ("identification", ">u2"),
    ("sequence", ">u2"),
    ("length", ">u2"),
    ("seconds", ">u4"),
    ("subseconds", ">u2"),
    ("descriptor", f"V{DESCRIPTOR_BYTES}"),
    ("row", ">u2"),
    ("column", ">u2"),
]
ALARM = np.dtype([*_HEAD, ("kind", ">u2"), ("value", ">f4"), ("crc", ">u2")])


def science_layout(acquisition: Acquisition) -> np.dtype[np.void]:
    counts = ("counts", ">u2", (acquisition.span, acquisition.bands))
    return np.dtype([*_HEAD, ("exposure", ">u2"), ("cloud", ">u2"), counts, ("crc", ">u2")])


def slot_numbers(packets: np.ndarray, acquisition: Acquisition) -> np.ndarray:
    """Number science packets in scan order; -1 for one that has no place in the granule."""
    row, column, exposure = (packets[key].astype(int) for key in ("row", "column", "exposure"))
    slot, past = np.divmod(column * acquisition.exposures + exposure, acquisition.span)
    inside = (row < acquisition.rows) & (slot < acquisition.slots)
    aligned = (exposure < acquisition.exposures) & (past == 0)
    return np.where(inside & aligned, row * acquisition.slots + slot, -1)


def to_slots(counts: np.ndarray, acquisition: Acquisition) -> np.ndarray:
    """Cut (row, column, exposure, band) into (packet, span, band), zeros ending each line."""
    lines = counts.reshape(len(counts), -1, acquisition.bands)
    fill = acquisition.slots * acquisition.span - lines.shape[1]
    return np.pad(lines, [(0, 0), (0, fill), (0, 0)]).reshape(-1, acquisition.span, lines.shape[2])


def from_slots(slots: np.ndarray, acquisition: Acquisition) -> np.ndarray:
    """The inverse of `to_slots`."""
    columns, exposures, bands = acquisition.columns, acquisition.exposures, acquisition.bands
    lines = slots.reshape(-1, acquisition.slots * acquisition.span, bands)
    return lines[:, : columns * exposures].reshape(-1, columns, exposures, bands)


def decode_alarm(packet: np.void, acquisition: Acquisition) -> Alarm | None:
    """None for an alarm of unknown kind, or one that lies outside its granule."""
    row, column, kind = int(packet["row"]), int(packet["column"]), int(packet["kind"])
    inside = row < acquisition.rows and column < acquisition.columns
    if not inside or kind >= len(get_args(AlarmKind)) or not np.isfinite(packet["value"]):
        return None
    place_nrad = acquisition.micro_pixel_nrad * acquisition.side
    return Alarm(
        granule_id=acquisition.id,
        kind=get_args(AlarmKind)[kind],
        time=to_utc(int(packet["seconds"]) * TICKS_PER_SECOND + int(packet["subseconds"])),
        row=row,
        column=column,
        value=float(packet["value"]),
        x_rad=(acquisition.west_edge_nrad + (column + 0.5) * place_nrad) / 1e9,
        y_rad=(acquisition.north_edge_nrad - (row + 0.5) * place_nrad) / 1e9,
    )


class Packetiser:
    """Flight software: wraps one scan line, or one alarm, at a time."""

    def __init__(
        self, instrument: Instrument, acquisition: Acquisition, first_count: int = 0
    ) -> None:
        self._acquisition = acquisition
        self._descriptor = np.void(acquisition.pack())
        self._apids = instrument.packets
        self._exposure_ticks = instrument.scan.exposure_s * TICKS_PER_SECOND
        self._counts = dict.fromkeys(
            (self._apids.science_apid, self._apids.alarm_apid), first_count
        )

    def line(self, row: int, counts: np.ndarray, cloud_fraction: float | None = None) -> bytes:
        """The science packets of one scan line's (column, exposure, band) counts."""
        acquisition = self._acquisition
        packets = np.zeros(acquisition.slots, science_layout(acquisition))
        first = np.arange(acquisition.slots) * acquisition.span
        packets["row"] = row
        packets["column"], packets["exposure"] = np.divmod(first, acquisition.exposures)
        known = cloud_fraction is not None
        packets["cloud"] = round((cloud_fraction or 0) * CLOUD_STEPS) if known else CLOUD_UNKNOWN
        packets["counts"] = to_slots(counts[None], acquisition)
        return self._seal(packets, self._apids.science_apid)

    def alarm(self, kind: AlarmKind, row: int, column: int, value: float) -> bytes:
        packets = np.zeros(1, ALARM)
        packets["row"], packets["column"] = row, column
        packets["kind"], packets["value"] = get_args(AlarmKind).index(kind), value
        return self._seal(packets, self._apids.alarm_apid)

    def _seal(self, packets: np.ndarray, apid: int) -> bytes:
        acquisition, counts = self._acquisition, self._counts[apid] + np.arange(len(packets))
        self._counts[apid] += len(packets)
        place = packets["row"].astype(int) * acquisition.columns + packets["column"]
        elapsed = np.rint(place * acquisition.exposures * self._exposure_ticks).astype(int)
        ticks = (acquisition.start_ticks + elapsed) % TICK_LIMIT
        packets["identification"] = WITH_SECONDARY_HEADER | apid
        packets["sequence"] = UNSEGMENTED | counts % COUNT_MODULUS
        packets["length"] = packets.itemsize - MIN_PACKET_BYTES
        packets["seconds"], packets["subseconds"] = np.divmod(ticks, TICKS_PER_SECOND)
        packets["descriptor"] = self._descriptor
        octets = packets.view(np.uint8).reshape(len(packets), -1)
        packets["crc"] = [crc16(packet[:-2].data) for packet in octets]
        return packets.tobytes()
