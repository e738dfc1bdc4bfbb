"""What every packet says of its granule, so that any one of them can be placed alone."""

import struct
import zlib
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict

from cubeloom.errors import InputError
from cubeloom.formats import limits
from cubeloom.instrument.description import MAX_PACKET_BYTES, Instrument
from cubeloom.instrument.timecode import to_ticks, to_utc

if TYPE_CHECKING:
    from cubeloom.formats.geolocation import Pointing

Kind = Literal["science", "calibration"]
AlarmKind = Literal["hot_spot", "cloud"]

MARK = b"CLM\x01"  # the last byte is the layout's version
_FIELDS = struct.Struct(">4sB6sIHHHHBH8s8siiI")
DESCRIPTOR_BYTES = _FIELDS.size + 4
SCIENCE_OVERHEAD_BYTES = 12 + DESCRIPTOR_BYTES + 8 + 2
NO_DIGEST = "0" * 16

MAX_LINE_READINGS = 2**24
MAX_PACKETS = 2**24


class Acquisition(BaseModel):
    """One scan. Each line is cut into `slots` packets of `span` exposures, all bands together."""

    model_config = ConfigDict(frozen=True)

    kind: Kind
    start_ticks: int
    serial: int
    rows: int
    columns: int
    exposures: int
    bands: int
    side: int
    span: int
    mask_digest: str
    key_id: str
    west_edge_nrad: int
    north_edge_nrad: int
    micro_pixel_nrad: int
    clock_problem: str = ""

    @property
    def id(self) -> str:
        """The start time, and a check over all else that the descriptor says."""
        return f"{self.start:%Y%m%dT%H%M%SZ}-{self.pack()[-4:].hex()}"

    @property
    def start(self) -> datetime:
        return to_utc(self.start_ticks)

    @property
    def slots(self) -> int:
        return -(-self.columns * self.exposures // self.span)

    @property
    def packet_bytes(self) -> int:
        return SCIENCE_OVERHEAD_BYTES + 2 * self.span * self.bands

    def end(self, instrument: Instrument) -> datetime:
        exposures = self.rows * self.columns * self.exposures
        return self.start + timedelta(seconds=exposures * instrument.scan.exposure_s)

    def pointing(self, instrument: Instrument) -> "Pointing":
        from cubeloom.formats.geolocation import Pointing

        angles = (self.west_edge_nrad, self.north_edge_nrad, self.micro_pixel_nrad)
        return Pointing(instrument.scan.satellite_longitude_deg, *(a / 1e9 for a in angles))

    def check_limits(self, source: str) -> None:
        sizes = (self.rows, self.columns, self.exposures, self.bands, self.side, self.span)
        if 0 in sizes:
            raise InputError(f"{source}: describes an empty granule. Check its source.")
        limits.check_axes(source, {"exposure": self.exposures, "micro_y": self.side})
        limits.check_cube_size(source, self.bands, self.rows * self.side, self.columns * self.side)
        line = self.columns * self.exposures * self.bands
        limits.check_limit(source, "readings in a scan line", line, MAX_LINE_READINGS)
        limits.check_limit(source, "readings", self.rows * line, limits.MAX_SAMPLES)
        limits.check_limit(source, "packets", self.rows * self.slots, MAX_PACKETS)
        limits.check_limit(source, "bytes in a packet", self.packet_bytes, MAX_PACKET_BYTES)

    def pack(self) -> bytes:
        fields = _FIELDS.pack(
            MARK,
            get_args(Kind).index(self.kind),
            self.start_ticks.to_bytes(6),
            self.serial,
            *(self.rows, self.columns, self.exposures, self.bands, self.side, self.span),
            bytes.fromhex(self.mask_digest),
            bytes.fromhex(self.key_id),
            *(self.west_edge_nrad, self.north_edge_nrad, self.micro_pixel_nrad),
        )
        return fields + zlib.crc32(fields).to_bytes(4)

    @classmethod
    def unpack(cls, descriptor: bytes, instrument: Instrument) -> Self | None:
        """Decode a descriptor; None if it fails its own check, InputError if past a limit."""
        fields, check = descriptor[:-4], descriptor[-4:]
        if len(fields) != _FIELDS.size or zlib.crc32(fields).to_bytes(4) != check:
            return None
        _, kind, start, *numbers, digest, key_id, west, north, step = _FIELDS.unpack(fields)
        if kind >= len(get_args(Kind)):
            raise InputError(f"a packet: acquisition kind {kind} is unknown. Upgrade cubeloom.")
        ticks = int.from_bytes(start)
        values = (
            *(get_args(Kind)[kind], ticks, *numbers),
            *(digest.hex(), key_id.hex() if any(key_id) else ""),
            *(west, north, step, _clock_problem(ticks, instrument)),
        )
        acquisition = cls.model_validate(dict(zip(cls.model_fields, values, strict=True)))
        acquisition.check_limits("a packet")
        return acquisition


class Alarm(BaseModel):
    """What screening found: a hot spot and its score, or a granule's cloud fraction."""

    model_config = ConfigDict(frozen=True)

    granule_id: str
    kind: AlarmKind
    time: datetime
    row: int
    column: int
    value: float
    x_rad: float
    y_rad: float


def new_acquisition(
    instrument: Instrument,
    *,
    kind: Kind,
    start: datetime,
    serial: int,
    rows: int,
    columns: int,
    exposures: int,
    mask_digest: str = NO_DIGEST,
    key_id: str = "",
) -> Acquisition:
    """Plan a scan about the instrument's pointing, in equal packets that keep places whole."""
    bands, scan, ticks = len(instrument.bands), instrument.scan, to_ticks(start)
    room = max(1, (instrument.packets.max_bytes - SCIENCE_OVERHEAD_BYTES) // (2 * bands))
    if room >= exposures:
        span = exposures * _even_share(columns, room // exposures)
    else:
        span = _even_share(exposures, room)
    half_place_rad = scan.micro_pixel_rad * instrument.side / 2
    acquisition = Acquisition(
        kind=kind,
        start_ticks=ticks,
        serial=serial,
        rows=rows,
        columns=columns,
        exposures=exposures,
        bands=bands,
        side=instrument.side,
        span=span,
        mask_digest=mask_digest,
        key_id=key_id,
        west_edge_nrad=round(1e9 * (scan.centre_east_rad - columns * half_place_rad)),
        north_edge_nrad=round(1e9 * (scan.centre_north_rad + rows * half_place_rad)),
        micro_pixel_nrad=round(1e9 * scan.micro_pixel_rad),
        clock_problem=_clock_problem(ticks, instrument),
    )
    acquisition.check_limits("the scene")
    return acquisition


def _even_share(items: int, most: int) -> int:
    """The smallest share that needs no more parts than shares of `most` would."""
    parts = -(-items // most)
    return -(-items // parts)


def _clock_problem(start_ticks: int, instrument: Instrument) -> str:
    start, earliest = to_utc(start_ticks), instrument.packets.earliest
    if start >= earliest:
        return ""
    return (
        f"the on-board clock was reset: the granule is dated {start:%Y-%m-%d}, before the "
        f"instrument's packets.earliest ({earliest:%Y-%m-%d}), so no calibration can be chosen "
        "for it. Have the clock set, and the scene acquired again."
    )
