"""A delivery's contents, packets or a measurement file, as additions to granules."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from cubeloom.archive.archive import Archive
from cubeloom.archive.bundles import Collection
from cubeloom.archive.records import COUNTS_STORE, MEASUREMENTS_STORE, Delivery, StoredGranule
from cubeloom.archive.storage import Draft
from cubeloom.archive.times import parse_time
from cubeloom.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

    from cubeloom.instrument.account import ByteAccount
    from cubeloom.instrument.acquisition import Acquisition, Alarm
    from cubeloom.instrument.delivery import Delivery as Packets

MAX_ID_BYTES = 120
TELEMETRY_ID = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{8}")


class Source(Protocol):
    """What one delivery holds of one granule."""

    @property
    def granule_id(self) -> str: ...

    @property
    def is_sequence(self) -> bool: ...

    def merge(
        self,
        shelf: Collection[StoredGranule],
        earlier: StoredGranule | None,
        revision: int,
        draft: Draft,
    ) -> StoredGranule:
        """Write into the draft what the granule is with this delivery added to `earlier`."""


@dataclass(frozen=True)
class Contents:
    """`account` is asked after the merges, which tell the duplicates from the new packets."""

    sources: Sequence[Source]
    alarms: Sequence["Alarm"] = ()
    account: Callable[[], "ByteAccount | None"] = lambda: None


@contextmanager
def open_sources(
    archive: Archive, path: Path, sha256: str, delivery: Delivery
) -> Iterator[Contents]:
    """Read a delivery's file; InputError if nothing in it can be used."""
    from cubeloom.formats.containers import file_kind
    from cubeloom.formats.measurements import read_measurements
    from cubeloom.instrument.delivery import read_delivery

    if file_kind(path):
        try:
            measurements = read_measurements(path)
        except InputError as error:
            raise InputError(str(error).replace(str(path), delivery.file_name)) from error
        with measurements:
            yield Contents([_MeasurementFile(measurements, sha256, delivery)])
    else:
        instrument, prefix_bytes = archive.instrument, delivery.prefix_bytes
        with read_delivery(path, instrument, prefix_bytes, delivery.file_name) as packets:
            sources = [_Packets(packets, each, sha256, delivery) for each in packets.acquisitions]
            yield Contents(sources, packets.alarms, lambda: packets.account)


@dataclass(frozen=True)
class _Packets:
    packets: "Packets"
    acquisition: "Acquisition"
    sha256: str
    delivery: Delivery

    @property
    def granule_id(self) -> str:
        return self.acquisition.id

    @property
    def is_sequence(self) -> bool:
        return self.acquisition.kind == "calibration"

    def merge(
        self,
        shelf: Collection[StoredGranule],
        earlier: StoredGranule | None,
        revision: int,
        draft: Draft,
    ) -> StoredGranule:
        from cubeloom.instrument.granule import open_granule

        with ExitStack() as opened:
            base = None
            if earlier:
                base = open_granule(opened.enter_context(shelf.open(earlier.name)) / COUNTS_STORE)
            summary = self.packets.merge(self.acquisition, draft.path / COUNTS_STORE, base).summary
        return StoredGranule(
            granule_id=self.granule_id,
            revision=revision,
            start=self.acquisition.start,
            completeness=summary.completeness,
            kind="packets",
            digest=summary.digest,
            deliveries=[*(earlier.deliveries if earlier else ()), self.sha256],
            received=self.delivery.received,
            mask_digest=self.acquisition.mask_digest,
            key_id=self.acquisition.key_id,
            clock_problem=self.acquisition.clock_problem,
            packets_expected=summary.packets_expected,
            packets_missing=summary.packets_missing,
            packets_in_conflict=summary.packets_in_conflict,
            ask_again=tuple(summary.ask_again),
        )


class _MeasurementFile:
    """A whole granule, named by its `granule_id` attribute, or else by the file and its time.

    A later file of the same granule takes the earlier one's place, as the next revision.
    """

    is_sequence = False

    def __init__(self, measurements: "xr.Dataset", sha256: str, delivery: Delivery) -> None:
        self.measurements, self.sha256, self.delivery = measurements, sha256, delivery
        stated = measurements.attrs.get("time_coverage_start")
        self.start = parse_time(
            str(stated or delivery.received), f"{delivery.file_name}: time_coverage_start"
        )
        # A bench that writes scan.mat every day makes a granule a day.
        when = f"{self.start:%Y%m%dT%H%M%SZ}_" if stated else ""
        name = str(measurements.attrs.get("granule_id") or when + Path(delivery.file_name).stem)
        safe = re.sub(r"[^\w.+-]", "_", name).lstrip(".-").encode()[:MAX_ID_BYTES]
        self.granule_id = safe.decode(errors="ignore") or sha256[:16]
        if TELEMETRY_ID.fullmatch(self.granule_id):
            self.granule_id += "-file"

    def merge(
        self,
        shelf: Collection[StoredGranule],
        earlier: StoredGranule | None,
        revision: int,
        draft: Draft,
    ) -> StoredGranule:
        from cubeloom.formats.containers import reading
        from cubeloom.formats.measurements import write_measurements

        with reading(self.delivery.file_name):
            write_measurements(self.measurements, draft.path / MEASUREMENTS_STORE)
        return StoredGranule(
            granule_id=self.granule_id,
            revision=revision,
            start=self.start,
            completeness=1,
            kind="cassi" if "frames" in self.measurements else "macro-pixel",
            digest=self.sha256,
            deliveries=[*(earlier.deliveries if earlier else ()), self.sha256],
            received=self.delivery.received,
        )
