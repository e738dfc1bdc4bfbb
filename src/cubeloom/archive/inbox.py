"""Take files into the archive: a durable copy first, and only then the original's removal."""

import fcntl
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cubeloom.archive.archive import INBOX, Archive
from cubeloom.archive.bundles import file_sha256
from cubeloom.archive.records import DELIVERY_FILE, Delivery, Quarantined
from cubeloom.archive.storage import DiskStorage
from cubeloom.archive.times import now

UNFINISHED_SUFFIXES = (".part", ".partial", ".filepart", ".tmp", ".crdownload")


@dataclass(frozen=True)
class Arrival:
    """A file that was offered: the `sha256` it is kept under, or why it was `left` alone."""

    file_name: str
    sha256: str = ""
    left: str = ""


def keep(archive: Archive, path: Path, prefix_bytes: int | None = None) -> Arrival:
    """Copy a file byte for byte into the deliveries, under its hash; a damaged copy gives way."""
    file_name = printable(path.name)
    with archive.storage.draft() as draft:
        copy = shutil.copyfile(path, draft.path / DELIVERY_FILE)
        sha256 = file_sha256(copy)
        record = Delivery(
            file_name=file_name,
            size_bytes=copy.stat().st_size,
            received=now(),
            prefix_bytes=prefix_bytes,
        )
        if archive.deliveries.fault(sha256):
            archive.deliveries.discard(sha256)
        archive.deliveries.publish(sha256, record, draft)
    return Arrival(file_name, sha256)


def empty_inbox(archive: Archive, prefix_bytes: int | None = None) -> list[Arrival]:
    """Move every finished file of the inbox into the deliveries."""
    archive.storage.make_folder(INBOX)
    names = archive.inbox_names()
    seen = {name: _fingerprint(archive, name) for name in names}
    _let_settle(archive, names)
    return [_take(archive, name, seen[name], prefix_bytes) for name in names if seen[name]]


def quarantine(archive: Archive, sha256: str, delivery: Delivery, reason: str) -> None:
    """Move a delivery aside. Offering the file again gives it another try."""
    with archive.storage.draft() as draft, archive.deliveries.open(sha256) as folder:
        shutil.copyfile(folder / DELIVERY_FILE, draft.path / DELIVERY_FILE)
        archive.quarantine.publish(sha256, Quarantined(**dict(delivery), reason=reason), draft)
    archive.deliveries.discard(sha256)


def printable(name: str) -> str:
    """A file's name as valid text, whatever bytes the file system allowed in it."""
    return os.fsencode(name).decode(errors="replace")


def _take(archive: Archive, name: str, seen: str, prefix_bytes: int | None) -> Arrival:
    storage, entry, shown = archive.storage, f"{INBOX}/{name}", printable(name)
    busy = Arrival(shown, left="it is still being written")
    if not storage.fs.isfile(storage.url(entry)):
        return Arrival(shown, left="it is not a plain file, and only those are taken")
    if name.lower().endswith(UNFINISHED_SUFFIXES):
        return busy
    with storage.local(entry) as path:
        if not os.access(path, os.R_OK):
            return Arrival(shown, left="this user may not read it")
        if _open_for_writing(path) or _fingerprint(archive, name) != seen:
            return busy
        arrival = keep(archive, path, prefix_bytes)
    if _fingerprint(archive, name) == seen:
        storage.delete_file(entry)
    return arrival


def _fingerprint(archive: Archive, name: str) -> str:
    """Changes when the file does; empty once it is gone."""
    try:
        return str(archive.storage.fs.ukey(archive.storage.url(f"{INBOX}/{name}")))
    except FileNotFoundError:
        return ""


def _let_settle(archive: Archive, names: list[str]) -> None:
    """Wait until the youngest file could have rested for the settling time.

    Objects in a store appear whole, so they need none.
    """
    if isinstance(archive.storage, DiskStorage):
        settle_s, changed = archive.settings.inbox.settle_s, 0.0
        for name in names:
            with suppress(FileNotFoundError):
                changed = max(changed, (archive.storage.root / INBOX / name).stat().st_mtime)
        time.sleep(min(max(changed + settle_s - time.time(), 0), settle_s))


def _open_for_writing(path: Path) -> bool:
    """Spot a stalled copy: Linux grants no read lease on a file that is open for writing."""
    if sys.platform == "linux":
        with path.open("rb") as file:
            try:
                # A broken lease is signalled, and the default signal would end this process.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except OSError as error:
                return isinstance(error, BlockingIOError)
    return False
