"""Mask sets by name or file, and what can be said of one without a scene."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import xarray as xr

from cubeloom.errors import InputError
from cubeloom.instrument.description import Instrument, Masks
from cubeloom.instrument.masks import MaskSet, instrument_masks, load_masks
from cubeloom.studies.mask_design import optimise_masks
from cubeloom.studies.variants import binning_masks, typical_snr, variant, without_mirrors

BINNING, OPTIMISED = "binning", "optimised"
KINDS = ("random", "blue-noise", "walsh", "earth", OPTIMISED, BINNING)


@dataclass(frozen=True, eq=False)
class Design:
    """An instrument and the masks that it flies, under the name that tables give them.

    `snr` is that of the instrument with its mirrors, so binning is filed under the same figure.
    """

    name: str
    instrument: Instrument
    masks: MaskSet
    snr: int


def make_design(
    name: str, instrument: Instrument, scenes: Sequence[xr.DataArray] = (), seed: int = 0
) -> Design:
    """Take one of `KINDS` at the instrument's S and m, or a file at its own."""
    snr = round(typical_snr(instrument))
    if name == BINNING:
        masks = binning_masks(instrument.side, instrument.exposures)
        instrument = without_mirrors(instrument)
    elif name == OPTIMISED:
        masks = optimise_masks(scenes, instrument, seed=seed)
    elif name in KINDS:
        choice = Masks.model_validate({"kind": name, "seed": seed})
        masks = instrument_masks(instrument.model_copy(update={"masks": choice}))
    else:
        masks = read_set(name)
        instrument = variant(instrument, masks.side, masks.exposures)
    return Design(name, instrument, masks, snr)


def read_set(name: str) -> MaskSet:
    if not Path(name).exists():
        raise InputError(
            f"{name}: is neither a file nor a kind of mask set. "
            f"Give an .npz, or one of {', '.join(KINDS)}."
        )
    return load_masks(Path(name))


@dataclass(frozen=True)
class MaskFacts:
    """Shares are of the whole table; `rank` and `condition` are those of its worst place."""

    digest: str
    side: int
    exposures: int
    period: tuple[int, int]
    lit: float
    never_lit: float
    all_on: bool
    rank: int
    condition: float | None

    @classmethod
    def of(cls, masks: MaskSet) -> Self:
        places = masks.table.reshape(-1, masks.exposures, masks.side**2)
        values = np.linalg.svd(places.astype(float), compute_uv=False)
        rank = int(np.sum(values > 1e-9 * values[:, :1], axis=1).min())
        full = rank == values.shape[1]
        return cls(
            digest=masks.digest,
            side=masks.side,
            exposures=masks.exposures,
            period=(masks.table.shape[0], masks.table.shape[1]),
            lit=float(places.mean()),
            never_lit=float(1 - places.any(axis=1).mean()),
            all_on=bool(places.min(axis=2).max(axis=1).all()),
            rank=rank,
            condition=float(np.max(values[:, 0] / values[:, -1])) if full else None,
        )
