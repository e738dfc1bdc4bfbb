"""Mask sets: the patterns that the mirrors show, their generators and their files."""

import hashlib
import io
import struct
import zipfile
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path

import numpy as np

from cubeloom.errors import InputError
from cubeloom.formats.limits import check_axes, check_limit
from cubeloom.instrument.description import Instrument

TILE_MICRO_PIXELS = 32  # generated tables repeat over this distance, as in Magli et al. 2021
MAX_FILE_BYTES = 256 << 20
AXES = ("mask_row", "mask_column", "exposure", "micro_y", "micro_x")
SHIPPED = Path(__file__).parents[1] / "data" / "masks"


@dataclass(frozen=True, eq=False)
class MaskSet:
    """A table of binary masks; place (r, c) shows entry (r mod mask_rows, c mod mask_columns).

    Attributes
    ----------
    table : (mask_row, mask_column, exposure, S, S) uint8 array
    """

    table: np.ndarray
    name: str = ""

    @property
    def side(self) -> int:
        return int(self.table.shape[-1])

    @property
    def exposures(self) -> int:
        return int(self.table.shape[2])

    @cached_property
    def digest(self) -> str:
        """What telemetry carries to name the table."""
        content = struct.pack(">5H", *self.table.shape) + np.packbits(self.table).tobytes()
        return hashlib.sha256(content).hexdigest()[:16]

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        np.savez_compressed(file, masks=self.table, name=self.name)
        return file.getvalue()


def shake_bits(seed: bytes, shape: tuple[int, ...]) -> np.ndarray:
    """SHAKE-256's output as bits, most significant first: a stream that no upgrade can change."""
    stream = hashlib.shake_256(seed).digest(-(-prod(shape) // 8))
    return np.unpackbits(np.frombuffer(stream, np.uint8), count=prod(shape)).reshape(shape)


def _period(side: int) -> int:
    return max(1, TILE_MICRO_PIXELS // side)


def random_masks(side: int, exposures: int, seed: int = 0) -> MaskSet:
    """Fair coin flips: the paper's masks."""
    shape = (_period(side), _period(side), exposures, side, side)
    return MaskSet(shake_bits(b"cubeloom random masks" + seed.to_bytes(4), shape), "random")


def walsh_masks(side: int, exposures: int) -> MaskSet:
    """The Walsh patterns of lowest sequency, all-on first; past S^2 they repeat, inverted in turn.

    Where S is not a power of two, the signs of the DCT's cosines stand in for Walsh functions:
    they too change sign 0, 1, 2... times, and are nearly orthogonal.
    """
    k, i = np.ogrid[:side, :side]
    if side.bit_count() == 1:
        dark = np.bitwise_count(k & i) % 2
        dark = dark[np.argsort(np.count_nonzero(np.diff(dark), axis=1))]
    else:
        dark = (k * (2 * i + 1) + side - 1) % (4 * side) >= 2 * side
    down, across = np.divmod(np.argsort(k**2 + i**2, axis=None, kind="stable"), side)
    lap, index = np.divmod(np.arange(exposures), side**2)
    inverted = (lap % 2 == 1) & (index > 0)
    table = dark[down[index], :, None] ^ dark[across[index], None, :] ^ inverted[:, None, None]
    return MaskSet((table == 0).astype(np.uint8)[None, None], "walsh")


def blue_noise_masks(side: int, exposures: int, seed: int = 0) -> MaskSet:
    """An all-on mask, then half-lit ones with little power at low frequencies.

    Each is the one among several high-passed noise patterns that adds most to those before it.
    """
    places, size, candidates = _period(side) ** 2, side**2, 8
    table = np.ones((places, exposures, size), np.uint8)
    basis, every = np.zeros((places, min(exposures, size), size)), np.arange(places)
    basis[:, 0] = 1 / side
    for exposure in range(1, exposures):
        label = b"cubeloom blue noise masks" + struct.pack(">IH", seed, exposure)
        bits = shake_bits(label, (places, candidates, side + 2, side + 2, 8))
        white = np.packbits(bits, axis=-1)[..., 0].astype(int)
        boxes = np.lib.stride_tricks.sliding_window_view(white, (3, 3), axis=(2, 3))
        blue = (9 * white[..., 1:-1, 1:-1] - boxes.sum(axis=(4, 5))).reshape(places, -1, size)
        # Half or just over, in turn: masks of equal weight span too little when S is 2.
        rank = blue.argsort(kind="stable").argsort()
        lit = rank >= size // 2 - np.arange(candidates)[:, None] % 2
        earlier = basis[:, :exposure] if exposure < size else basis[:, :0]
        news = lit - lit @ earlier.swapaxes(1, 2) @ earlier
        lengths = np.linalg.norm(news, axis=2)
        best = lengths.round(6).argmax(axis=1)
        table[:, exposure] = lit[every, best]
        if exposure < size:
            basis[:, exposure] = news[every, best] / lengths[every, best, None].clip(1e-6)
    return MaskSet(table.reshape(_period(side), -1, exposures, side, side), "blue-noise")


def parse_masks(data: bytes, source: str) -> MaskSet:
    """Read an .npz whose `masks` is a whole table, or (exposure, S, S) for every place."""
    remedy = "Make a mask set with `cubeloom masks`, or save 0 and 1 as `masks` in an .npz."
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        check_limit(source, "bytes", unpacked, MAX_FILE_BYTES)
        with np.load(io.BytesIO(data)) as arrays:
            table, name = arrays["masks"], str(arrays.get("name", Path(source).stem))
    except InputError:
        raise
    except Exception as error:  # a damaged archive fails in zipfile's, zlib's or NumPy's own way
        raise InputError(f"{source}: not a mask set ({error}). {remedy}") from error
    table = table[None, None] if table.ndim == 3 else table
    if table.ndim != 5 or table.shape[-1] != table.shape[-2] or not table.size:
        raise InputError(f"{source}: masks has shape {table.shape}, not {AXES}. {remedy}")
    check_axes(source, dict(zip(AXES, table.shape, strict=True)))
    if table.dtype.kind not in "biuf" or not ((table == 0) | (table == 1)).all():
        raise InputError(f"{source}: mirrors are on or off, but masks has other values. {remedy}")
    return MaskSet(table.astype(np.uint8), name)


def load_masks(path: Path) -> MaskSet:
    try:
        check_limit(path, "bytes", path.stat().st_size, MAX_FILE_BYTES)
        return parse_masks(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the mask file's path.") from error


def earth_masks(side: int, exposures: int) -> MaskSet:
    """The shipped set that was optimised for Earth scenes; Walsh's at sizes that have none."""
    path = SHIPPED / f"earth-{side}-{exposures}.npz"
    if not path.exists():
        return walsh_masks(side, exposures)
    return MaskSet(load_masks(path).table, "earth")


def instrument_masks(instrument: Instrument) -> MaskSet:
    """The set that the instrument file asks for."""
    side, exposures, choice = instrument.side, instrument.exposures, instrument.masks
    if choice.file:
        masks = load_masks(choice.file)
        if (masks.side, masks.exposures) != (side, exposures):
            raise InputError(
                f"{choice.file}: has S = {masks.side} and {masks.exposures} exposures, but the "
                f"instrument has side = {side} and exposures = {exposures}. Make them agree."
            )
        return masks
    if choice.kind == "earth":
        return earth_masks(side, exposures)
    if choice.kind == "walsh":
        return walsh_masks(side, exposures)
    generate = random_masks if choice.kind == "random" else blue_noise_masks
    return generate(side, exposures, choice.seed)
