"""Keyed masks: drawn from SHAKE-256 under a secret, never the same at two places or times.

This hides fine detail only. The readings' means still show the scene at macro-pixel resolution.
"""

import hashlib
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cubeloom.errors import InputError
from cubeloom.instrument.acquisition import Acquisition
from cubeloom.instrument.masks import shake_bits

KEY_BYTES = 32


@dataclass(frozen=True)
class MaskKey:
    """A secret that shows only as its identifier."""

    secret: bytes = field(repr=False)

    @property
    def id(self) -> str:
        return hashlib.shake_256(b"cubeloom key id" + self.secret).hexdigest(8)

    def line(self, acquisition: Acquisition, row: int) -> np.ndarray:
        """The masks of one scan line, as (column, exposure, S, S)."""
        seed = b"cubeloom keyed masks" + self.secret + acquisition.pack() + row.to_bytes(2)
        side = acquisition.side
        return shake_bits(seed, (acquisition.columns, acquisition.exposures, side, side))


def write_new_key(path: Path) -> MaskKey:
    """Make a key, in a file that only its owner can read."""
    if path.suffix != ".key":
        raise InputError(f"{path}: keys are looked for by their suffix. End the name in .key.")
    key = MaskKey(secrets.token_bytes(KEY_BYTES))
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError as error:
        raise InputError(
            f"{path}: exists, and granules may depend on it. Choose another name."
        ) from error
    with os.fdopen(descriptor, "w") as file:
        print(key.secret.hex(), file=file, flush=True)
        os.fsync(file)
    return key


def load_key(path: Path) -> MaskKey:
    try:
        with path.open(encoding="utf-8-sig") as file:
            secret = bytes.fromhex(file.read(1024))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the key file's path.") from None
    except ValueError:  # not chained, since a decoding error holds the file's bytes
        secret = b""
    if len(secret) != KEY_BYTES:
        raise InputError(
            f"{path}: not a mask key. Give a text file of {2 * KEY_BYTES} hexadecimal digits."
        )
    return MaskKey(secret)


def find_key(key_id: str, folder: Path | None) -> MaskKey | None:
    """The key with this identifier among the folder's `*.key` files.

    A file that is not a key is an error only where it may be the one that is missing.
    """
    unreadable = None
    for path in sorted(folder.glob("*.key")) if folder else []:
        try:
            if (key := load_key(path)).id == key_id:
                return key
        except InputError as error:
            unreadable = error
    if unreadable:
        raise unreadable
    return None
