"""How much a file or a header may claim. Each limit is far above real use."""

from collections.abc import Mapping

from cubeloom.errors import InputError

MAX_BANDS = 1024
MAX_EXPOSURES = 8192
MAX_SIDE = 64  # micro-pixels along a macro-pixel
MAX_PIXELS_ACROSS = 32768  # micro-pixels along either axis of a cube
MAX_PSF_SIDE = 255
MAX_SAMPLES = 2**33  # in a cube, or in an array that is read piece by piece
MAX_LOADED_SAMPLES = 2**30  # in an array that has to be read whole

_AXIS_LIMITS = {
    "band": MAX_BANDS,
    "exposure": MAX_EXPOSURES,
    "shot": MAX_EXPOSURES,
    "micro_y": MAX_SIDE,
    "micro_x": MAX_SIDE,
    "psf_y": MAX_PSF_SIDE,
    "psf_x": MAX_PSF_SIDE,
}


def check_limit(source: object, what: str, claimed: int, limit: int) -> None:
    """Refuse a claim above its limit."""
    if claimed > limit:
        raise InputError(
            f"{source}: claims {claimed:,} {what}, and the limit is {limit:,}. "
            "Check that the file is intact, or split it into smaller ones."
        )


def check_axes(source: object, sizes: Mapping[str, int]) -> None:
    """Refuse an axis that is longer than its limit."""
    for axis, size in sizes.items():
        check_limit(
            source, f"entries along {axis}", size, _AXIS_LIMITS.get(axis, MAX_PIXELS_ACROSS)
        )


def check_cube_size(source: object, bands: int, height: int, width: int) -> None:
    """Refuse a cube that is too large along an axis or in all."""
    check_axes(source, {"band": bands, "y": height, "x": width})
    check_limit(source, "samples in its cube", bands * height * width, MAX_SAMPLES)
