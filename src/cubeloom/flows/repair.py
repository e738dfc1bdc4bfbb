"""Remake damaged derived data from the deliveries. Nothing goes that cannot be made again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cubeloom.archive.archive import Archive
from cubeloom.archive.bundles import Collection, DamageError, R
from cubeloom.archive.catalogue import update_catalogue
from cubeloom.archive.integrity import INDEX, Fault
from cubeloom.archive.planning import Choices, Order, Planner
from cubeloom.archive.records import Product
from cubeloom.archive.survey import newest
from cubeloom.errors import CubeloomError
from cubeloom.flows.failures import describe
from cubeloom.flows.ingest import ingest_pending
from cubeloom.flows.product import make_product, write_product
from cubeloom.flows.progress import report_progress

_FROM_BACKUP = "Restore it from a backup"
_REMEDIES = {
    "deliveries": f"{_FROM_BACKUP}, or give the same file to `cubeloom process` again",
    "masks": f"{_FROM_BACKUP}, or add the same set again",
    "calibration": _FROM_BACKUP,
    "estimates": f"{_FROM_BACKUP}, or delete it and run `cubeloom calibrate --sequence ID`",
    "quarantine": f"{_FROM_BACKUP}, or delete it",
    "alerts": f"{_FROM_BACKUP}, or delete it",
}


def repair(archive: Archive, faults: Sequence[Fault]) -> dict[Fault, str]:
    """Repair what can be; return the reason, or the remedy, for each fault that was left."""
    archive.check_editable_files()
    left = {fault: _REMEDIES[fault.folder] for fault in faults if fault.folder in _REMEDIES}
    steps = {
        INDEX: lambda archive, name: archive.storage.delete_file(f"{INDEX}/{name}"),
        archive.attempts.folder: lambda archive, name: archive.attempts.remove(name),
        archive.receipts.folder: _remake_receipt,
        archive.sequences.folder: _remake_granule,
        archive.granules.folder: _remake_granule,
        archive.products.folder: _remake_product,
    }
    ordered = [fault for folder in steps for fault in faults if fault.folder == folder]
    with archive.storage.workspace.lock("ingest"):
        _drop_unreadable(archive, ordered)
        for done, fault in enumerate(ordered):
            report_progress("Repairing", done, len(ordered))
            try:
                steps[fault.folder](archive, fault.name)
            except Exception as error:
                left[fault] = describe(error)
    with suppress(DamageError):
        update_catalogue(archive)
    return left


def _drop_unreadable(archive: Archive, faults: Sequence[Fault]) -> None:
    """Receipts and products with no record left would stop every survey; both are made again."""
    collections: list[Collection[Any]] = [archive.receipts, archive.products]
    for collection in collections:
        for fault in faults:
            if fault.folder == collection.folder and not _record(collection, fault.name):
                collection.remove(fault.name)


def _record(collection: Collection[R], name: str) -> R | None:
    """The index is checksummed too, so it stands in for a damaged manifest."""
    try:
        return collection.get(name)
    except DamageError:
        return (collection.indexed() or {}).get(name)


def _remake_receipt(archive: Archive, sha256: str) -> None:
    _replay(archive, [sha256], [])


def _remake_granule(archive: Archive, name: str) -> None:
    """Replay the granule's deliveries, from the damaged revision on."""
    granule_id, revision = _split(name)
    doomed = [
        (shelf, other)
        for shelf in (archive.granules, archive.sequences)
        for other in reversed(shelf.names())
        if _split(other)[0] == granule_id and _split(other)[1] >= revision
    ]
    receipts = archive.receipts.all()
    _replay(archive, [sha for sha, each in receipts.items() if granule_id in each.granules], doomed)
    for attempt_name, attempt in archive.attempts.all().items():
        if attempt.granule_id == granule_id:
            archive.attempts.remove(attempt_name)


def _replay(
    archive: Archive, deliveries: list[str], doomed: list[tuple[Collection[Any], str]]
) -> None:
    for sha256 in deliveries:
        with archive.deliveries.open(sha256):
            pass
    # Receipts go first: whenever this is cut short, the next run finds the deliveries pending.
    for sha256 in deliveries:
        archive.receipts.remove(sha256)
    for shelf, name in doomed:
        shelf.remove(name)
    ingest_pending(archive)


def _remake_product(archive: Archive, name: str) -> None:
    """Make the same revision again; if today's software would differ, make a new one instead."""
    planner, granule_id = Planner(archive, Choices()), _split(name)[0]
    if (damaged := _record(archive.products, name)) is None:
        for due in planner.new_data().orders:
            if due.granule.granule_id == granule_id:
                make_product(archive.location, due)
        return
    order = _order_like(archive, planner, damaged)
    with archive.storage.draft() as draft:
        product = write_product(archive, order, draft)
        if order.name == name:
            archive.products.remove(name)
        archive.products.publish(order.name, product, draft)
    if order.name != name:
        archive.products.remove(name)


def _order_like(archive: Archive, planner: Planner, damaged: Product) -> Order:
    old, activations = damaged.recipe, archive.calibrations.timeline().activations
    granule = next((g for g in archive.granules.all().values() if g.digest == old.packets), None)
    calibration = next((e for e in activations if e.calibration_id == old.calibration_id), None)
    is_newest = newest(archive.products.all().values())[damaged.granule_id].name == damaged.name
    order = granule and planner.order(granule, calibration, damaged)
    if order and order.recipe == old:
        return replace(order, revision=damaged.revision)
    if order and is_newest:
        return order
    raise CubeloomError(
        "This old revision cannot be made again with today's model and settings. "
        f"{_FROM_BACKUP}, or remove it with `cubeloom prune`"
    )


def _split(name: str) -> tuple[str, int]:
    granule_id, _, revision = name.rpartition(".r")
    return granule_id, int(revision) if revision.isdecimal() else 0
