"""The mask tables that an archive's granules may name."""

from datetime import datetime
from typing import TYPE_CHECKING

from cubeloom.archive.bundles import Collection, Record
from cubeloom.archive.storage import Storage
from cubeloom.archive.times import now

if TYPE_CHECKING:
    from cubeloom.instrument.description import Instrument
    from cubeloom.instrument.masks import MaskSet

MASKS_FILE = "masks.npz"


class StoredMasks(Record):
    """A mask set. Its bundle is named by the digest that the packets carry."""

    name: str
    added: datetime


class MaskStore:
    def __init__(self, storage: Storage) -> None:
        self.sets = Collection(storage, "masks", StoredMasks)

    def add(self, masks: "MaskSet") -> bool:
        """Keep a set; False if it was there already. A damaged copy gives way."""
        if self.sets.fault(masks.digest):
            self.sets.remove(masks.digest)
        with self.sets.storage.draft() as draft:
            (draft.path / MASKS_FILE).write_bytes(masks.to_bytes())
            record = StoredMasks(name=masks.name, added=now())
            return self.sets.publish(masks.digest, record, draft) is not None

    def load(self, digest: str) -> "MaskSet":
        from cubeloom.instrument.masks import parse_masks

        return parse_masks(self.sets.read(digest, MASKS_FILE), f"mask set {digest}")

    def flown_by(self, instrument: "Instrument") -> "MaskSet":
        """The instrument's own set. If its file is elsewhere now, the copy from `init` serves."""
        from cubeloom.instrument.masks import instrument_masks

        stored = self.sets.all()
        if stored and instrument.masks.file and not instrument.masks.file.exists():
            return self.load(min(stored, key=lambda digest: stored[digest].added))
        return instrument_masks(instrument)


def missing_masks(digest: str) -> str:
    return (
        f"its mask digest {digest} matches no mask set in the archive. "
        "Add that set with `cubeloom masks add`."
    )
