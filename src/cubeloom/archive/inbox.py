"""Take files into the archive: a durable copy first, and only then the original's removal."""

import fcntl
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from cubeloom.archive.archive import INBOX, Archive
from cubeloom.archive.records import DELIVERY_FILE, Delivery, Quarantined
from cubeloom.archive.storage import DiskStorage
from cubeloom.archive.times import now
from cubeloom.formats.digests import file_sha256

UNFINISHED_SUFFIXES = (".part", ".partial", ".filepart", ".tmp", ".crdownload")
_LONGEST_STALL_S = 3600
_UNFINISHED = "it is still being written"


class LeftAloneError(Exception):
    """An inbox file is not for taking, or not yet."""


def keep(archive: Archive, path: Path, prefix_bytes: int | None = None) -> str:
    """Copy a file byte for byte into the deliveries, and return its SHA-256.

    A copy that was kept before gives way only if it is damaged.
    """
    with archive.storage.draft() as draft:
        copy = shutil.copyfile(path, draft.path / DELIVERY_FILE)
        sha256 = file_sha256(copy)
        record = Delivery(
            file_name=printable(path.name),
            size_bytes=copy.stat().st_size,
            received=now(),
            prefix_bytes=prefix_bytes,
        )
        if archive.deliveries.fault(sha256):
            archive.deliveries.remove(sha256)
        archive.deliveries.publish(sha256, record, draft)
    return sha256


def settled_inbox(archive: Archive) -> dict[str, str]:
    """Each inbox file's fingerprint, taken before the settling time and returned after it."""
    archive.storage.make_folder(INBOX)
    seen = {name: _fingerprint(archive, name) for name in archive.inbox_names()}
    _let_settle(archive, list(seen))
    return seen


def take(archive: Archive, name: str, seen: str, prefix_bytes: int | None) -> str:
    """Move an inbox file into the deliveries if it is finished; return its SHA-256."""
    storage, entry = archive.storage, f"{INBOX}/{name}"
    if storage.fs.info(storage.url(entry))["type"] != "file":
        raise LeftAloneError("it is not a plain file, and only those are taken")
    if name.lower().endswith(UNFINISHED_SUFFIXES):
        raise LeftAloneError(_UNFINISHED)
    with storage.local(entry) as path:
        if not os.access(path, os.R_OK):
            raise LeftAloneError("it was taken by another run, or this user may not read it")
        writing = _open_for_writing(path)
        if writing or _fingerprint(archive, name) != seen:
            raise LeftAloneError(_UNFINISHED)
        # Deleting a stalled upload would lose its rest; ingesting it again loses nothing.
        finished = writing is not None or time.time() - path.stat().st_mtime > _LONGEST_STALL_S
        sha256 = keep(archive, path, prefix_bytes)
    if finished and _fingerprint(archive, name) == seen:
        storage.delete_file(entry)
    return sha256


def quarantine(archive: Archive, sha256: str, delivery: Delivery, reason: str) -> None:
    """Move a delivery aside. Offering the file again gives it another try."""
    with archive.storage.draft() as draft, archive.deliveries.open(sha256) as folder:
        shutil.copyfile(folder / DELIVERY_FILE, draft.path / DELIVERY_FILE)
        archive.quarantine.publish(sha256, Quarantined(**dict(delivery), reason=reason), draft)
    archive.deliveries.remove(sha256)


def printable(name: str) -> str:
    """A file's name as valid text, whatever bytes the file system allowed in it."""
    return os.fsencode(name).decode(errors="replace")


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


def _open_for_writing(path: Path) -> bool | None:
    """Spot a stalled copy: Linux grants no read lease on a file that is open for writing.

    It grants none on another user's file either, so of that we cannot tell: None.
    """
    if sys.platform == "linux":
        with path.open("rb") as file:
            try:
                # A broken lease is signalled, and the default signal would end this process.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except PermissionError:
                return None
            except OSError as error:
                return isinstance(error, BlockingIOError)
    return False
