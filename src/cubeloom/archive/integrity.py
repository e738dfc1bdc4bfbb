"""Check every byte of an archive, and that what its records refer to is there."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cubeloom.archive.archive import INSTRUMENT_FILE, Archive
from cubeloom.archive.bundles import Collection, DamageError
from cubeloom.archive.catalogue import CATALOGUE_FILE, linked_products, read_catalogue
from cubeloom.archive.records import revision_name
from cubeloom.archive.settings import SETTINGS_FILE
from cubeloom.archive.survey import newest
from cubeloom.errors import InputError

INDEX = "index"


@dataclass(frozen=True)
class Fault:
    """Something wrong with a bundle or file. `folder` is empty for the archive's top."""

    folder: str
    name: str
    problem: str

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}".lstrip("/")


def find_faults(archive: Archive, progress: Callable[[str, int, int], None]) -> list[Fault]:
    """Read the whole archive, and change nothing in it."""
    faults = list(_editable_files(archive))
    records: dict[str, dict[str, Any]] = {}
    # What refers to something is read before it, so that a run under way shows no false gap.
    catalogue = read_catalogue(archive)
    for collection in (archive.receipts, *archive.collections):
        if collection.folder not in records:
            records[collection.folder] = {}
            faults += _bundles(collection, records[collection.folder], progress)
    gaps = [*_gaps(archive, records), *_catalogue(archive, catalogue, records)]
    # A bundle whose record is unreadable is not missing as well.
    paths = {
        fault.path.replace(archive.sequences.folder, archive.granules.folder) for fault in faults
    }
    return faults + [gap for gap in gaps if gap.path not in paths]


def _catalogue(
    archive: Archive, stored: bytes | None, records: dict[str, dict[str, Any]]
) -> Iterator[Fault]:
    """Lagging behind a run, live or killed, is no fault."""
    linked = set() if stored is None else linked_products(stored)
    if linked is None:
        yield Fault("", CATALOGUE_FILE, "it is altered")
    for name in sorted((linked or set()) - records[archive.products.folder].keys()):
        yield Fault(archive.products.folder, name, "it is missing")


def _editable_files(archive: Archive) -> Iterator[Fault]:
    for file, attribute in ((SETTINGS_FILE, "settings"), (INSTRUMENT_FILE, "instrument")):
        try:
            getattr(archive, attribute)
        except InputError as error:
            yield Fault("", file, str(error).removeprefix(f"{archive.storage.url(file)}: "))


def _bundles(
    collection: Collection[Any], records: dict[str, Any], progress: Callable[[str, int, int], None]
) -> Iterator[Fault]:
    """Check a collection, and fill `records` with those that can be read."""
    indexed, names, damaged = collection.indexed(), collection.names(), set()
    for done, name in enumerate(names):
        progress(f"Checking {collection.folder}", done, len(names))
        if problem := collection.fault(name):
            damaged.add(name)
            yield Fault(collection.folder, name, problem)
        with suppress(DamageError):
            if record := collection.get(name):
                records[name] = record
    sound = set(names) - damaged
    if indexed is None or any(
        records.get(name) != indexed[name] for name in sound & indexed.keys()
    ):
        yield Fault(INDEX, collection.index_path.removeprefix(f"{INDEX}/"), "it is altered")


def _gaps(archive: Archive, records: dict[str, dict[str, Any]]) -> Iterator[Fault]:
    stored = [
        *records[archive.granules.folder].values(),
        *records[archive.sequences.folder].values(),
    ]
    granules, lost = newest(stored), set()
    for sha256, receipt in records[archive.receipts.folder].items():
        if sha256 not in records[archive.deliveries.folder]:
            yield Fault(archive.deliveries.folder, sha256, f"{receipt.file_name} is missing")
        for granule_id, revision in receipt.granules.items():
            if granule_id not in granules or granules[granule_id].revision < revision:
                lost.add(revision_name(granule_id, revision))
    for name in sorted(lost):
        yield Fault(archive.granules.folder, name, "it is missing")
    ledger = archive.calibrations.ledger
    numbers = {entry.number for entry in records[ledger.folder].values()}
    for number in set(range(1, max(numbers, default=1) + 1)) - numbers:
        yield Fault(ledger.folder, f"{number:06d}", "it is missing")
