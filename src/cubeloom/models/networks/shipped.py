"""Where the shipped weights lie. This module imports nothing heavy."""

from pathlib import Path

WEIGHTS = Path(__file__).parents[2] / "data" / "weights"
NETWORK_METHODS = ("ista-cube", "ista-net-plus")
"""Best first."""


def shipped_model(method: str) -> Path:
    """Return the ONNX file. Beside it lie its card (`.json`) and its torch weights (`.pt`)."""
    return WEIGHTS / f"{method}.onnx"
