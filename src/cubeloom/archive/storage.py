"""Where an archive's bytes live, and how a folder of them appears all at once or not at all."""

import errno
import hashlib
import os
import re
import secrets
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from cubeloom.archive.workspace import Workspace
from cubeloom.errors import InputError, require

MANIFEST = "manifest.json"
_SYNCS_AT_ONCE = 12


@dataclass(frozen=True)
class Draft:
    """A bundle being written in the local folder `path`.

    Once published, its files lie in `subfolder` of the bundle: directly in it on a disk, and
    under a name of this writer's own on an object store.
    """

    path: Path
    subfolder: str


class Storage(ABC):
    """Paths given to these methods are relative to the archive, with forward slashes."""

    location: str
    fs: AbstractFileSystem
    workspace: Workspace
    saves_indexes = True

    def url(self, path: str) -> str:
        """The absolute path or URL."""
        return f"{self.location}/{path}"

    def read(self, path: str) -> bytes:
        """A small file's contents."""
        return bytes(self.fs.cat_file(self.url(path)))

    def exists(self, path: str) -> bool:
        """Whether the file or folder is there."""
        return bool(self.fs.exists(self.url(path)))

    def delete_file(self, path: str) -> None:
        """Delete one file, if it is there."""
        with suppress(FileNotFoundError):
            self.fs.rm_file(self.url(path))

    @contextmanager
    def draft(self) -> Iterator[Draft]:
        """Lend a folder in which to write a bundle."""
        with self.workspace.scratch() as scratch:
            (scratch / "draft").mkdir()
            yield Draft(scratch / "draft", self._new_subfolder())

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """What lies directly in a folder; nothing if it does not exist."""

    @abstractmethod
    def make_folder(self, folder: str) -> None:
        """Have an empty folder exist, where folders do."""

    @abstractmethod
    def write(self, path: str, data: bytes) -> None:
        """Replace a small file in one step."""

    @abstractmethod
    def publish(self, bundle: str, draft: Draft, manifest: bytes) -> bool:
        """Make the draft durable under this name, unless the name is taken; say which."""

    @abstractmethod
    def remove(self, bundle: str) -> None:
        """Unpublish a bundle in one step, then delete its files."""

    @abstractmethod
    def local(self, path: str) -> AbstractContextManager[Path]:
        """Lend a file or folder on this machine, for reading only."""

    @abstractmethod
    def has_lost_manifest(self, bundle: str) -> bool:
        """Whether a bundle's lack of a manifest is damage, and not an upload under way."""

    @abstractmethod
    def _new_subfolder(self) -> str: ...


class DiskStorage(Storage):
    """A POSIX folder: write aside, fsync, rename."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.location = str(self.root)
        self.fs = LocalFileSystem()
        self.workspace = Workspace(self.root / ".work")

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.root / folder)  # noqa: PTH208 (ten times faster than iterdir)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def make_folder(self, folder: str) -> None:
        (self.root / folder).mkdir(exist_ok=True)

    def write(self, path: str, data: bytes) -> None:
        with self.workspace.scratch() as scratch:
            (scratch / "file").write_bytes(data)
            _sync(scratch / "file")
            self._move_in(scratch / "file", self.root / path)

    def publish(self, bundle: str, draft: Draft, manifest: bytes) -> bool:
        (draft.path / MANIFEST).write_bytes(manifest)
        # Syncs that wait together share one commit of the file system's journal.
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
            list(pool.map(_sync, [*draft.path.rglob("*"), draft.path]))
        try:
            self._move_in(draft.path, self.root / bundle)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                return False
            raise
        return True

    def remove(self, bundle: str) -> None:
        with self.workspace.scratch() as scratch, suppress(FileNotFoundError):
            (self.root / bundle).rename(scratch / "removed")

    def local(self, path: str) -> AbstractContextManager[Path]:
        return nullcontext(self.root / path)

    def has_lost_manifest(self, bundle: str) -> bool:
        names = self.names(bundle)
        return bool(names) and MANIFEST not in names

    def _new_subfolder(self) -> str:
        return ""

    def _move_in(self, source: Path, target: Path) -> None:
        if not target.parent.exists():
            target.parent.mkdir(exist_ok=True)
            _sync(self.root)
        source.replace(target)
        _sync(target.parent)


class S3Storage(Storage):
    """An object store has no rename: upload under a fresh name, then put the manifest if absent."""

    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")
        if not re.fullmatch(r"s3://[^*?\[\]/][^*?\[\]]*", self.location):
            raise InputError(f"{url}: give s3://BUCKET/PREFIX, without any of * ? [ ].")
        s3fs = require("s3fs", "s3", f"The archive {url}")
        self.fs = s3fs.S3FileSystem(use_listings_cache=False)
        name = hashlib.sha256(f"{os.getuid()} {self.location}".encode()).hexdigest()[:16]
        self.workspace = Workspace(Path(tempfile.gettempdir(), f"cubeloom-{name}"))
        self.workspace.root.mkdir(mode=0o700, exist_ok=True)
        self.workspace.root.chmod(0o700)  # Fails if another user has planted the folder.

    def read(self, path: str) -> bytes:
        with self._reaching():
            return super().read(path)

    def names(self, folder: str) -> list[str]:
        try:
            with self._reaching():
                found = self.fs.ls(self.url(folder), detail=False)
        except FileNotFoundError:
            return []
        return [name for path in found if (name := path.rpartition("/")[2])]

    def make_folder(self, folder: str) -> None:
        pass

    def write(self, path: str, data: bytes) -> None:
        try:
            self.fs.pipe_file(self.url(path), data)
        except FileNotFoundError as error:
            raise InputError(f"{self.location}: {error}. Create the bucket first.") from error

    def publish(self, bundle: str, draft: Draft, manifest: bytes) -> bool:
        upload = self.url(f"{bundle}/{draft.subfolder}")
        if files := [path for path in draft.path.rglob("*") if path.is_file()]:
            targets = [f"{upload}/{path.relative_to(draft.path).as_posix()}" for path in files]
            self.fs.put([str(path) for path in files], targets)
        try:
            self.fs.pipe_file(self.url(f"{bundle}/{MANIFEST}"), manifest, mode="create")
        except OSError:  # Servers word the refusal in their own ways.
            if not self.exists(f"{bundle}/{MANIFEST}"):
                raise
            # The client repeats a put whose answer was lost, so the winner may be this writer.
            if self.read(f"{bundle}/{MANIFEST}") != manifest:
                self._delete(f"{bundle}/{draft.subfolder}")
                return False
        for beaten in set(self.names(bundle)) - {MANIFEST, draft.subfolder}:
            self._delete(f"{bundle}/{beaten}")
        return True

    def remove(self, bundle: str) -> None:
        # Listed first, so that a bundle published afresh under this name is not hit.
        contents = set(self.names(bundle)) - {MANIFEST}
        for name in (MANIFEST, *contents):
            self._delete(f"{bundle}/{name}")

    @contextmanager
    def local(self, path: str) -> Iterator[Path]:
        source = self.url(path)
        with self.workspace.scratch() as scratch:
            copy = scratch / path.rpartition("/")[2]
            if self.fs.isfile(source):
                self.fs.get_file(source, str(copy))
            elif keys := self._files_under(source):
                prefix = source.removeprefix("s3://")
                self.fs.get(keys, [f"{copy}{key.removeprefix(prefix)}" for key in keys])
            yield copy

    def has_lost_manifest(self, bundle: str) -> bool:
        return False

    def _new_subfolder(self) -> str:
        return secrets.token_hex(6)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError

        try:
            yield
        except (BotoCoreError, PermissionError) as error:
            raise ConnectionError(
                f"{self.location}: {error}. Check AWS_ENDPOINT_URL and the AWS credentials."
            ) from error

    def _files_under(self, url: str) -> list[str]:
        """Some servers keep empty folders, and list them."""
        found = self.fs.find(url, detail=True)
        return [key for key, info in found.items() if info["type"] == "file" and key[-1] != "/"]

    def _delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm(self.url(path), recursive=True)


def open_storage(location: str | Path) -> Storage:
    """The storage behind a folder's path or an s3:// URL."""
    text = str(location)
    if text.startswith("s3://"):
        return S3Storage(text)
    if "://" in text:
        raise InputError(f"{text}: this kind of URL is not supported. Give a folder or s3:// URL.")
    return DiskStorage(Path(text))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
