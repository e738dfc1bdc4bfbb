"""Bundles: immutable folders whose manifest holds a record and the checksum of every file."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter

from cubeloom.archive.storage import MANIFEST, Draft, Storage
from cubeloom.errors import CubeloomError
from cubeloom.formats.digests import file_sha256


class DamageError(CubeloomError):
    """Something stored no longer matches its checksum."""

    def __init__(self, url: str, fault: str) -> None:
        super().__init__(url, fault)
        self.url, self.fault = url, fault

    def __str__(self) -> str:
        return f"{self.url}: {self.fault}. Run `cubeloom verify --repair` on the archive."


class Record(BaseModel):
    """What a bundle says about itself. `folder`, set on publication, is where its files lie."""

    model_config = ConfigDict(frozen=True)

    folder: str = ""


R = TypeVar("R", bound=Record)


class Collection(Generic[R]):
    """All bundles of one kind, side by side in one folder.

    The manifests are the truth. The index only spares reading each of them: it is compared with
    the folder's listing on every use, and rebuilt when it is missing or damaged.
    """

    def __init__(self, storage: Storage, folder: str, record_type: type[R]) -> None:
        self.storage = storage
        self.folder = folder
        self._record_type = record_type
        self.index_path = f"index/{folder}.json.gz"

    def names(self) -> list[str]:
        """The bundles' names, sorted. An object store also lists uploads still under way."""
        return sorted(name for name in self.storage.names(self.folder) if name[0] != ".")

    def get(self, name: str) -> R | None:
        """The record of one bundle, if it is published."""
        manifest = self._manifest(name)
        return self._record_type.model_validate(manifest["record"]) if manifest else None

    def all(self) -> dict[str, R]:
        """Every record, by name and in the names' order."""
        indexed = self.indexed()
        known = indexed or {}
        found = {
            name: record for name in self.names() if (record := known.get(name) or self.get(name))
        }
        if self.storage.saves_indexes and (indexed is None or found.keys() != indexed.keys()):
            with suppress(OSError):  # A full disk costs only time here.
                self._save_index(found)
        return found

    def indexed(self) -> dict[str, R] | None:
        """The records as the index has them; None if it is damaged."""
        try:
            return self._codec.validate_json(gzip.decompress(self.storage.read(self.index_path)))
        except FileNotFoundError:
            return {}
        except (OSError, EOFError, ValueError, zlib.error):
            return None

    @cached_property
    def _codec(self) -> TypeAdapter[dict[str, R]]:
        return TypeAdapter(dict[str, self._record_type])  # type: ignore[name-defined]

    def publish(self, name: str, record: R, draft: Draft | None = None) -> R | None:
        """Publish the record with the draft's files; None if another writer has the name."""
        if draft is None:
            with self.storage.draft() as empty:
                return self.publish(name, record, empty)
        record = record.model_copy(update={"folder": self.folder_of(name, draft)})
        body = {
            "record": record.model_dump(mode="json"),
            "files": {
                path.relative_to(draft.path).as_posix(): file_sha256(path)
                for path in sorted(draft.path.rglob("*"))
                if path.is_file() and path != draft.path / MANIFEST
            },
        }
        manifest = _seal(body)
        return record if self.storage.publish(f"{self.folder}/{name}", draft, manifest) else None

    def folder_of(self, name: str, draft: Draft) -> str:
        """Where the draft's files will lie, relative to the archive."""
        return f"{self.folder}/{name}/{draft.subfolder}".rstrip("/")

    def remove(self, *names: str) -> None:
        """Unpublish and delete bundles.

        The listing cannot tell the index: the name may be published again, and an object store
        may go on listing it. So it is told first, in case of a kill, and last, in case of a reader.
        """
        self._forget(names)
        for name in names:
            self.storage.remove(f"{self.folder}/{name}")
        self._forget(names)

    @contextmanager
    def open(self, name: str) -> Iterator[Path]:
        """Lend a bundle's folder on this machine, after checking every byte.

        Nothing is built on unchecked files: a zarr chunk that has gone missing reads as data.
        """
        manifest = self._manifest(name)
        if manifest is None:
            raise self._damage(name, "it is missing")
        with self.storage.local(manifest["record"]["folder"]) as folder:
            for file, expected in manifest["files"].items():
                if not (folder / file).is_file():
                    raise self._damage(name, f"{file} is missing")
                if file_sha256(folder / file) != expected:
                    raise self._damage(name, f"{file} is altered")
            yield folder

    def read(self, name: str, file: str) -> bytes:
        """One small file of a bundle, checked."""
        with self.open(name) as folder:
            return (folder / file).read_bytes()

    def fault(self, name: str) -> str:
        """What is wrong with a published bundle; empty if nothing."""
        try:
            if self._manifest(name):
                with self.open(name):
                    pass
        except DamageError as damage:
            # A bundle that was pruned while it was being read is not damaged.
            bundle = f"{self.folder}/{name}"
            if self.storage.exists(f"{bundle}/{MANIFEST}") or self.storage.has_lost_manifest(
                bundle
            ):
                return damage.fault
        return ""

    def _save_index(self, records: dict[str, R]) -> None:
        self.storage.write(self.index_path, gzip.compress(self._codec.dump_json(records), 1))

    def _forget(self, names: Sequence[str]) -> None:
        indexed = self.indexed() or {}
        if [name for name in names if indexed.pop(name, None)]:
            try:
                self._save_index(indexed)
            except OSError:  # Pruning must work on a full disk.
                self.storage.delete_file(self.index_path)

    def _manifest(self, name: str) -> dict[str, Any] | None:
        bundle = f"{self.folder}/{name}"
        try:
            stored = self.storage.read(f"{bundle}/{MANIFEST}")
        except NotADirectoryError:
            return None
        except FileNotFoundError:
            if self.storage.has_lost_manifest(bundle):
                raise self._damage(name, f"{MANIFEST} is missing") from None
            return None
        with suppress(ValueError, KeyError, TypeError):
            manifest: dict[str, Any] = json.loads(stored)
            if _seal({"record": manifest["record"], "files": manifest["files"]}) == stored:
                return manifest
        raise self._damage(name, f"{MANIFEST} is altered")

    def _damage(self, name: str, fault: str) -> DamageError:
        return DamageError(self.storage.url(f"{self.folder}/{name}"), fault)


def json_sha256(value: object) -> str:
    """The hexadecimal SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _seal(body: dict[str, Any]) -> bytes:
    return json.dumps({**body, "sha256": json_sha256(body)}, indent=1).encode()
