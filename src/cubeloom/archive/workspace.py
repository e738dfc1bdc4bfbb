"""Locks and scratch folders on this machine. The kernel frees both when a process dies."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workspace:
    """A folder that holds nothing of value: it may be deleted whenever nothing is running."""

    root: Path

    @contextmanager
    def lock(self, name: str, *, shared: bool = False) -> Iterator[None]:
        """Wait for the lock. Locks only save work; publication alone keeps the archive right."""
        with _flock(self._lock_file(name), fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
            yield

    @contextmanager
    def claim(self, name: str) -> Iterator[bool]:
        """Take a piece of work unless a live process has it."""
        path = self._lock_file(name)
        with _flock(path, fcntl.LOCK_EX | fcntl.LOCK_NB) as claimed:
            try:
                yield claimed
            finally:
                if claimed:
                    path.unlink(missing_ok=True)

    def was_interrupted(self, name: str) -> bool:
        """Whether a process took this work and has not given it back: it is busy, or died."""
        return (self.root / "locks" / name).exists()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Lend an empty folder, and clear those that dead processes left behind."""
        parent = self._folder("scratch")
        with ExitStack() as held:
            with self.lock("scratch"):
                for other in parent.iterdir():
                    with _flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB) as abandoned:
                        if abandoned:
                            shutil.rmtree(other, ignore_errors=True)
                folder = Path(tempfile.mkdtemp(dir=parent))
                held.enter_context(_flock(folder, fcntl.LOCK_EX))
            held.callback(shutil.rmtree, folder, ignore_errors=True)
            yield folder

    def _folder(self, name: str) -> Path:
        (self.root / name).mkdir(parents=True, exist_ok=True)
        return self.root / name

    def _lock_file(self, name: str) -> Path:
        path = self._folder("locks") / name
        path.touch()
        return path


@contextmanager
def _flock(path: Path, operation: int) -> Iterator[bool]:
    """Yield whether the lock was taken. A vanished or forbidden path is someone else's."""
    with ExitStack() as opened:
        try:
            descriptor = os.open(path, os.O_RDONLY)
            opened.callback(os.close, descriptor)
            fcntl.flock(descriptor, operation)
            taken = True
        except (BlockingIOError, FileNotFoundError, PermissionError):
            taken = False
        yield taken
