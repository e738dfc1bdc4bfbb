"""What decides a cube besides its measurements. This module imports nothing heavy."""

import hashlib
from pathlib import Path

from cubeloom.models.networks.shipped import NETWORK_METHODS, shipped_model

ALGORITHM_VERSION = 2
"""Raised whenever a cube's numbers move, so that `reprocess` finds the old products."""

METHODS = ("auto", *NETWORK_METHODS, "tv", "deep-prior")
DEVICES = ("auto", "cpu", "cuda")


def model_path(method: str, model: Path | None) -> Path | None:
    """Return the model file that a method would use, if it uses one."""
    if method == "auto":
        return model or shipped_model(NETWORK_METHODS[0])
    return model or shipped_model(method) if method in NETWORK_METHODS else None


def model_digest(method: str, model: Path | None) -> str:
    """Return the SHA-256 of that file; empty if there is none or it cannot be read."""
    path = model_path(method, model)
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest() if path else ""
    except OSError:
        return ""
