"""On-board and ground pipeline for compressive spectral imagers."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cubeloom.archive.reader import open_archive
    from cubeloom.products.reconstruction import reconstruct

__version__ = "0.1.0"
__all__ = ["__version__", "open_archive", "reconstruct"]

# Prefect and ONNX Runtime report usage unless these are set before they are imported.
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_HOMES = {
    "open_archive": "cubeloom.archive.reader",
    "reconstruct": "cubeloom.products.reconstruction",
}


def __getattr__(name: str) -> Any:
    """Import the public functions on first use, so that the command line starts at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'cubeloom' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
