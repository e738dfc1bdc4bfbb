"""The ingest step: files to deliveries, and deliveries to granules."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from cubeloom.archive import inbox
from cubeloom.archive.alarms import alarm_alerts
from cubeloom.archive.archive import Archive
from cubeloom.archive.bundles import Collection, DamageError
from cubeloom.archive.records import (
    ALARMS_FILE,
    DELIVERY_FILE,
    Delivery,
    Receipt,
    StoredGranule,
)
from cubeloom.archive.survey import next_revision
from cubeloom.errors import InputError
from cubeloom.flows.failures import describe, system_errno
from cubeloom.flows.granules import Source, open_sources
from cubeloom.flows.progress import report_progress

Result = Literal["ingested", "duplicate", "quarantined", "left", "failed"]


@dataclass(frozen=True)
class Ingested:
    """What became of one file. `named` says that it was given by name, not found in the inbox."""

    file_name: str
    result: Result
    detail: str
    named: bool = False


def ingest(location: str, files: Sequence[str], prefix_bytes: int | None) -> list[Ingested]:
    """Keep the files and the inbox's, then merge them into their granules."""
    archive = Archive.open(location)
    archive.check_editable_files()
    report, kept = [], []
    with archive.storage.workspace.lock("ingest"):
        for name, named, keep in _offers(archive, files, prefix_bytes):
            try:
                kept.append((name, named, sha256 := keep()))
                _forget_if_fruitless(archive, sha256)
            except inbox.LeftAloneError as why:
                report.append(Ingested(name, "left", str(why)))
            except FileNotFoundError:
                report.append(Ingested(name, "left", "it vanished; another run may have taken it"))
            except OSError as error:
                report.append(Ingested(name, "failed", describe(error)))
        taken = ingest_pending(archive)
    for name, named, sha256 in kept:
        duplicate = Ingested(name, "duplicate", "this very file was delivered before")
        report.append(replace(taken.pop(sha256, duplicate), named=named))
    return [*taken.values(), *report]


def ingest_pending(archive: Archive) -> dict[str, Ingested]:
    """Ingest every delivery that has no receipt; the results by SHA-256."""
    pending, taken = archive.pending_deliveries(), {}
    for done, (sha256, delivery) in enumerate(pending.items()):
        report_progress("Ingesting", done, len(pending))
        taken[sha256] = Ingested(delivery.file_name, *_take(archive, sha256, delivery))
    if taken:
        archive.receipts.all()  # Saves their index now, for `status`.
    return taken


def _offers(
    archive: Archive, files: Sequence[str], prefix_bytes: int | None
) -> Iterator[tuple[str, bool, Callable[[], str]]]:
    """Each file's name, whether the user named it, and the call that keeps it."""
    for path in map(Path, files):
        yield inbox.printable(path.name), True, partial(inbox.keep, archive, path, prefix_bytes)
    for name, seen in inbox.settled_inbox(archive).items():
        yield inbox.printable(name), False, partial(inbox.take, archive, name, seen, prefix_bytes)


def _forget_if_fruitless(archive: Archive, sha256: str) -> None:
    """A file that gave no granule is read anew when offered again: the APIDs may be right now."""
    with suppress(DamageError):
        if (receipt := archive.receipts.get(sha256)) and not receipt.granules:
            archive.receipts.remove(sha256)


def _take(archive: Archive, sha256: str, delivery: Delivery) -> tuple[Result, str]:
    """Ingest one delivery. One that fails stays pending, and the others go on."""
    try:
        try:
            receipt = _merge_all(archive, sha256, delivery)
        except InputError as error:
            if system_errno(error):
                raise
            inbox.quarantine(archive, sha256, delivery, str(error))
            return "quarantined", str(error)
        if archive.quarantine.get(sha256):
            archive.quarantine.remove(sha256)
        alarms = alarm_alerts(archive.alarms(sha256), archive.instrument, sha256)
    except Exception as error:
        return "failed", describe(error)
    contents = receipt.account.describe() if receipt.account else _describe_file(receipt)
    return "ingested", "; ".join([contents, *(alert.message.rstrip(".") for alert in alarms)])


def _describe_file(receipt: Receipt) -> str:
    ((granule_id, revision),) = receipt.granules.items()
    if revision == 1:
        return "a measurement file"
    return (
        f"a measurement file that supersedes revision {revision - 1} of {granule_id} "
        "(if it is another scene, give it its own name, time or `granule_id`)"
    )


def _merge_all(archive: Archive, sha256: str, delivery: Delivery) -> Receipt:
    """The receipt comes last, and merging twice changes nothing, so any step may be repeated."""
    with (
        archive.deliveries.open(sha256) as folder,
        open_sources(archive, folder / DELIVERY_FILE, sha256, delivery) as contents,
    ):
        revisions = {each.granule_id: _merge(archive, each, sha256) for each in contents.sources}
        receipt = Receipt(
            file_name=delivery.file_name,
            received=delivery.received,
            granules=revisions,
            account=contents.account(),
            alarms=len(contents.alarms),
        )
        alarms = [alarm.model_dump(mode="json") for alarm in contents.alarms]
    with archive.storage.draft() as draft:
        (draft.path / ALARMS_FILE).write_text(json.dumps(alarms))
        archive.receipts.publish(sha256, receipt, draft)
    return receipt


def _merge(archive: Archive, source: Source, sha256: str) -> int:
    """Add a delivery's part to its granule; return the revision that holds it."""
    shelf = archive.sequences if source.is_sequence else archive.granules
    history = revisions_of(shelf, source.granule_id)
    while True:
        earlier = next((each for each in reversed(history) if sha256 not in each.deliveries), None)
        with archive.storage.draft() as draft:
            merged = source.merge(shelf, earlier, next_revision(earlier), draft)
            # A killed run may have got this far; then the merge only served to count the packets.
            if history and (history[-1] is not earlier or merged.digest == earlier.digest):
                return history[-1].revision
            shelf.publish(merged.name, merged, draft)
        # Only the newest revision counts, and another machine may have won or be further on.
        history = revisions_of(shelf, source.granule_id)
        if sha256 in history[-1].deliveries:
            return history[-1].revision


def revisions_of(shelf: Collection[StoredGranule], granule_id: str) -> list[StoredGranule]:
    """A granule's revisions, oldest first, read from their manifests."""
    pattern = re.compile(rf"{re.escape(granule_id)}\.r\d+")
    found = (shelf.get(name) for name in shelf.names() if pattern.fullmatch(name))
    return sorted(filter(None, found), key=lambda each: each.revision)
