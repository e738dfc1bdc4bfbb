"""A granule's counts in zarr, with the state of each packet that should carry them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from cubeloom.instrument.acquisition import Acquisition
from cubeloom.instrument.packets import CLOUD_STEPS, from_slots, slot_numbers, to_slots

if TYPE_CHECKING:
    import zarr
    from zarr.storage import StoreLike

BLOCK_READINGS = 2**24  # merged in memory at a time
CHUNK_READINGS = 2**19
MAX_ASK_AGAIN = 1000


class Slot(IntEnum):
    """What is known of a packet. It only ever rises, so the order of arrival cannot matter."""

    MISSING = 0
    RECEIVED = 1
    CONFLICT = 2


class GranuleSummary(BaseModel):
    model_config = ConfigDict(frozen=True)

    acquisition: Acquisition
    digest: str
    completeness: float
    packets_expected: int
    packets_missing: int
    packets_in_conflict: int
    hot_spots: int
    cloud_fraction: float | None
    ask_again: list[str]


@dataclass(frozen=True, eq=False)
class Granule:
    """Counts as they came down, zero where there are none.

    Attributes
    ----------
    counts : (row, column, exposure, band) zarr array
    states, cloud : (row, slot) arrays
        Each packet's `Slot`, and the cloud field that it carried.
    hot_spots : (n, 2) array
        Rows and columns of the alarms.
    """

    summary: GranuleSummary
    counts: "zarr.Array[Any]"
    states: np.ndarray
    cloud: np.ndarray
    hot_spots: np.ndarray

    @property
    def acquisition(self) -> Acquisition:
        return self.summary.acquisition

    def received(self, rows: slice = slice(None), columns: slice = slice(None)) -> np.ndarray:
        """The `Slot` of each (row, column, exposure)."""
        scan = self.acquisition
        first = np.arange(scan.columns)[columns, None] * scan.exposures
        return np.asarray(self.states[rows][:, (first + np.arange(scan.exposures)) // scan.span])


def open_granule(store: "StoreLike") -> Granule:
    import zarr

    group: Any = zarr.open_group(store, mode="r")
    summary = GranuleSummary.model_validate(group.attrs["summary"])
    small = (group[name][...] for name in ("states", "cloud", "hot_spots"))
    return Granule(summary, group["counts"], *small)


def write_granule(
    store: Path,
    acquisition: Acquisition,
    packets_of: Callable[[range], Iterable[np.ndarray]],
    hot_spots: np.ndarray,
    earlier: Granule | None,
) -> tuple[Granule, Counter[str]]:
    """Write `earlier` joined with new packets; also count those accepted, duplicate, in conflict.

    `packets_of` gives batches of the science packets that belong to a range of rows.
    """
    import zarr

    scan, fates, content = acquisition, Counter[str](), hashlib.sha256(acquisition.pack())
    group = zarr.create_group(store)
    place = scan.exposures * scan.bands
    across = 1 << max(0, (CHUNK_READINGS // place).bit_length() - 1) // 2
    down = min(across, BLOCK_READINGS // (scan.columns * place), scan.rows)
    counts = _create(
        group,
        "counts",
        {"row": scan.rows, "column": scan.columns, "exposure": scan.exposures, "band": scan.bands},
        np.uint16,
        chunks=(down, min(across, scan.columns), scan.exposures, scan.bands),
    )
    states = earlier.states.copy() if earlier else np.zeros((scan.rows, scan.slots), np.uint8)
    cloud = earlier.cloud.copy() if earlier else np.zeros(states.shape, np.uint16)
    for top in range(0, scan.rows, down):
        rows = slice(top, min(top + down, scan.rows))
        block = _Block(scan, top, states[rows].reshape(-1), cloud[rows].reshape(-1))
        if earlier and block.states.any():
            block.counts = to_slots(np.asarray(earlier.counts[rows]), scan)
        fates += block.join(packets_of(range(rows.start, rows.stop)))
        if (block.states == Slot.RECEIVED).any():
            counts[rows] = from_slots(block.counts, scan)
            content.update(block.counts.astype("<u2", copy=False).data)

    hot_spots = np.unique(
        np.vstack([hot_spots, earlier.hot_spots]) if earlier else hot_spots, axis=0
    )
    for name, axes, values in (
        ("states", ("row", "slot"), states),
        ("cloud", ("row", "slot"), cloud),
        ("hot_spots", ("hot_spot", "row_and_column"), hot_spots.astype(np.uint16)),
    ):
        _create(group, name, dict(zip(axes, values.shape, strict=True)), values.dtype)[...] = values
        content.update(values.astype("<u2").tobytes())
    summary = _summarise(scan, states, cloud, len(hot_spots), content.hexdigest())
    group.attrs["summary"] = summary.model_dump(mode="json")
    return Granule(summary, counts, states, cloud, hot_spots), fates


class _Block:
    """Some scan lines, one entry a packet; `states` and `cloud` are updated in place."""

    def __init__(self, scan: Acquisition, top: int, states: np.ndarray, cloud: np.ndarray) -> None:
        self.scan, self.first, self.states, self.cloud = scan, top * scan.slots, states, cloud
        self.counts = np.zeros((len(states), scan.span, scan.bands), np.uint16)

    def join(self, batches: Iterable[np.ndarray]) -> Counter[str]:
        scan, was_missing = self.scan, self.states == Slot.MISSING
        copies = np.zeros(len(self.states), int)
        fill_from = scan.columns * scan.exposures - (scan.slots - 1) * scan.span
        for packets in batches:
            slots = slot_numbers(packets, scan) - self.first
            counts, cloud = packets["counts"].astype(np.uint16), packets["cloud"]
            counts[slots % scan.slots == scan.slots - 1, fill_from:] = 0
            new = self.states[slots] == Slot.MISSING
            self.counts[slots[new]], self.cloud[slots[new]] = counts[new], cloud[new]
            self.states[slots[new]] = Slot.RECEIVED
            differs = (self.counts[slots] != counts).any(axis=(1, 2)) | (self.cloud[slots] != cloud)
            self.states[slots[differs]] = Slot.CONFLICT
            copies += np.bincount(slots, minlength=len(copies))
        disputed = self.states == Slot.CONFLICT
        self.counts[disputed], self.cloud[disputed] = 0, 0
        accepted = int(np.sum(was_missing & (self.states == Slot.RECEIVED)))
        duplicate = int(copies[~disputed].sum()) - accepted
        return Counter(accepted=accepted, duplicate=duplicate, conflict=int(copies[disputed].sum()))


def _create(
    group: "zarr.Group", name: str, sizes: dict[str, int], dtype: Any, chunks: tuple[int, ...] = ()
) -> "zarr.Array[Any]":
    from zarr.codecs import BloscCodec, Crc32cCodec

    return group.create_array(
        name,
        shape=tuple(sizes.values()),
        chunks=chunks or tuple(max(1, size) for size in sizes.values()),
        dtype=dtype,
        dimension_names=tuple(sizes),
        compressors=[BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()],
        config={"write_empty_chunks": True},
    )


def _summarise(
    scan: Acquisition, states: np.ndarray, cloud: np.ndarray, hot_spots: int, digest: str
) -> GranuleSummary:
    received, line = states == Slot.RECEIVED, scan.columns * scan.exposures
    exposures = (line - np.arange(scan.slots) * scan.span).clip(max=scan.span)
    screened = cloud[received & (cloud <= CLOUD_STEPS)]
    return GranuleSummary(
        acquisition=scan,
        digest=digest,
        completeness=int(received.sum(axis=0) @ exposures) / (scan.rows * line),
        packets_expected=states.size,
        packets_missing=int(np.sum(states == Slot.MISSING)),
        packets_in_conflict=int(np.sum(states == Slot.CONFLICT)),
        hot_spots=hot_spots,
        cloud_fraction=float(screened.mean()) / CLOUD_STEPS if screened.size else None,
        ask_again=_ask_again(scan, states == Slot.MISSING),
    )


def _ask_again(scan: Acquisition, missing: np.ndarray) -> list[str]:
    """Name each run of missing packets by its macro-pixels. A replay cannot settle a conflict."""
    runs = np.flatnonzero(np.diff(missing.ravel(), prepend=False, append=False)).reshape(-1, 2)
    names = []
    for start, stop in runs[:MAX_ASK_AGAIN]:
        (top, first), (bottom, last) = divmod(start, scan.slots), divmod(stop - 1, scan.slots)
        left = first * scan.span // scan.exposures
        right = min(((last + 1) * scan.span - 1) // scan.exposures, scan.columns - 1)
        if (first, last) == (0, scan.slots - 1):
            names.append(f"row {top}" if top == bottom else f"rows {top}-{bottom}")
        elif top == bottom:
            names.append(f"row {top} columns {left}-{right}")
        else:
            names.append(f"row {top} column {left} to row {bottom} column {right}")
    if len(runs) > MAX_ASK_AGAIN:
        names.append(f"everything from row {runs[MAX_ASK_AGAIN, 0] // scan.slots} on")
    return names
