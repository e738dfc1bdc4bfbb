"""Remove superseded revisions. Deliveries, calibration sets and masks are never removed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from cubeloom.archive.archive import Archive
from cubeloom.archive.bundles import Collection
from cubeloom.archive.catalogue import update_catalogue
from cubeloom.archive.records import Revision
from cubeloom.archive.survey import newest

R = TypeVar("R", bound=Revision)


@dataclass(frozen=True)
class Superseded:
    """A bundle that can go, unless `spared` says why not."""

    collection: Collection[Any]
    name: str
    size_bytes: int
    spared: str

    @property
    def path(self) -> str:
        return f"{self.collection.folder}/{self.name}"


def find_superseded(archive: Archive, keep: int) -> list[Superseded]:
    """Products beyond each granule's newest `keep`, and what only they or nothing needed."""
    products = archive.products.all()
    found = list(_old(archive.products, products.values(), keep, set()))
    leaving = {each.name for each in found if not each.spared}
    in_use = {product.recipe.packets for name, product in products.items() if name not in leaving}
    for shelf in (archive.granules, archive.sequences):
        granules = shelf.all()
        needed = {name for name, granule in granules.items() if granule.digest in in_use}
        found += _old(shelf, granules.values(), 1, needed)
    made = {granule_id: each.revision for granule_id, each in newest(products.values()).items()}
    for name, attempt in archive.attempts.all().items():
        if attempt.revision <= made.get(attempt.granule_id, 0):
            found.append(_superseded(archive.attempts, name, ""))
    return found


def prune(archive: Archive, superseded: Sequence[Superseded]) -> None:
    update_catalogue(archive)
    with archive.storage.workspace.lock("ingest"):
        for collection in archive.collections:
            if names := [e.name for e in superseded if e.collection is collection and not e.spared]:
                collection.remove(*names)


def _old(
    collection: Collection[R], revisions: Iterable[R], keep: int, needed: set[str]
) -> Iterator[Superseded]:
    histories: defaultdict[str, list[R]] = defaultdict(list)
    for each in sorted(revisions, key=lambda each: each.revision):
        histories[each.granule_id].append(each)
    for history in histories.values():
        if old := [each.name for each in history[:-keep] if each.name not in needed]:
            fault = collection.fault(history[-1].name)
            spared = fault and f"its successor is damaged ({fault}); run `cubeloom verify --repair`"
            yield from (_superseded(collection, name, spared) for name in old)


def _superseded(collection: Collection[Any], name: str, spared: str) -> Superseded:
    storage = collection.storage
    size_bytes = storage.fs.du(storage.url(f"{collection.folder}/{name}"))
    return Superseded(collection, name, size_bytes, spared)
