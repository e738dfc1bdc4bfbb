"""Work out which stored axis is which, from names where there are any and from sizes otherwise."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cubeloom.errors import InputError
from cubeloom.formats.containers import Stored
from cubeloom.formats.lazy import Region

Axes = tuple[str, ...]

_ROW, _COLUMN = "y|rows?|lines?", "x|col(umn)?s?"
_ALIASES = {
    "band": "bands?|channels?|wavelengths?(_..)?|wl|lambda",
    "exposure": "exposures?|patterns?|masks?|measurements?",
    "shot": "shots?|frames?|snapshots?|exposures?",
    "row": f"(macro_?)?({_ROW})",
    "column": f"(macro_?)?({_COLUMN})",
    "mask_row": "(mask_?)?rows?",
    "mask_column": "(mask_?)?col(umn)?s?",
    "micro_y": f".*({_ROW})",
    "micro_x": f".*({_COLUMN})",
    "psf_y": f".*({_ROW})",
    "psf_x": f".*({_COLUMN})",
    "y": f"{_ROW}|lat(itude)?|northing|height",
    "x": f"{_COLUMN}|lon(gitude)?|easting|width|samples?",
    "detector_x": f".*({_COLUMN})",
}
# One band, exposure or shot is common, and so is a mask table of one entry. An image that is one
# pixel thin is rare, so a reading of the shapes that drops one of these axes comes last.
_SELDOM_ONE = {"row", "column", "y", "x", "detector_x", "psf_y", "psf_x"}
_TABLE = {"mask_row", "mask_column"}
_MICRO = {"micro_y", "micro_x"}


@dataclass(frozen=True)
class Placement:
    """`held` names each stored axis (None: a spare one of length 1); `axes` adds the dropped."""

    held: tuple[str | None, ...]
    axes: Axes

    def read(self, stored: Stored, axes: Axes, region: Region) -> NDArray[Any]:
        """Read a region and order it as `axes`, with length 1 along those that are not stored."""
        along = dict(zip(axes, region, strict=True))
        values = np.asarray(stored.read(tuple(along[a] if a else slice(None) for a in self.held)))
        held = [axis for axis in self.held if axis]
        values = values.squeeze(tuple(i for i, axis in enumerate(self.held) if not axis))
        values = values.transpose([held.index(axis) for axis in axes if axis in held])
        return np.expand_dims(values, tuple(i for i, axis in enumerate(axes) if axis not in held))


class Layout(NamedTuple):
    """One consistent reading of a container's shapes; the lowest rank is the likeliest."""

    rank: tuple[int, int]
    sizes: dict[str, int]
    placements: dict[str, Placement]


def find_layout(
    source: str, arrays: Mapping[str, Stored], forms: Mapping[str, Sequence[Axes]]
) -> Layout:
    """Give each array one of its forms, so that every axis has one length throughout."""
    layouts = [Layout((0, 0), {}, {})]
    for name, stored in arrays.items():
        extended = [new for old in layouts for new in _extend(old, name, stored, forms[name])]
        if not extended or 0 in stored.shape:
            raise InputError(_misfit(source, name, stored, forms[name][0], layouts))
        layouts = sorted(extended, key=lambda layout: layout.rank)
    best = layouts[0]
    for rival in layouts[1:]:
        if rival.rank == best.rank and rival.sizes != best.sizes:
            name = next(n for n in arrays if rival.placements[n] != best.placements[n])
            raise InputError(
                f"{source}: `{name}` has shape {arrays[name].shape}, which could be "
                f"{_spell(best.placements[name].axes, best.sizes)} or "
                f"{_spell(rival.placements[name].axes, rival.sizes)}. "
                "Save it with all its axes, those of length 1 too."
            )
    return best


def _extend(layout: Layout, name: str, stored: Stored, forms: Sequence[Axes]) -> Iterator[Layout]:
    for preference, axes in enumerate(forms):
        for held in _readings(stored, axes):
            own = dict.fromkeys(axes, 1) | {
                axis: size for axis, size in zip(held, stored.shape, strict=True) if axis
            }
            if any(layout.sizes.get(axis, size) != size for axis, size in own.items()):
                continue
            dropped = {*axes} - {*held}
            if dropped & _MICRO or own.get("micro_y") != own.get("micro_x"):
                continue
            thin = len(dropped & _SELDOM_ONE) + (len(dropped & _TABLE) == 1)
            yield Layout(
                (layout.rank[0] + thin, layout.rank[1] + preference),
                layout.sizes | own,
                layout.placements | {name: Placement(held, axes)},
            )


def _readings(stored: Stored, axes: Axes) -> Iterator[tuple[str | None, ...]]:
    """Yield each way to name the stored axes: by their own names, and the rest in order."""
    named: dict[int, str] = {}
    for exact in (True, False):
        for index, name in enumerate(stored.axes):
            for axis in axes:
                free = index not in named and axis not in named.values()
                if free and re.fullmatch(axis if exact else _ALIASES[axis], name, re.IGNORECASE):
                    named[index] = axis
    open_axes = [axis for axis in axes if axis not in named.values()]
    unnamed = [index for index in range(len(stored.shape)) if index not in named]
    if len(unnamed) > len(open_axes):
        unnamed = [index for index in unnamed if stored.shape[index] != 1]
    for chosen in combinations(open_axes, len(unnamed)):
        names = named | dict(zip(unnamed, chosen, strict=True))
        yield tuple(names.get(index) for index in range(len(stored.shape)))


def _spell(axes: Axes, sizes: Mapping[str, int]) -> str:
    return f"({', '.join(f'{a} = {sizes[a]}' if a in sizes else a for a in axes)})"


def _misfit(source: str, name: str, stored: Stored, axes: Axes, before: Sequence[Layout]) -> str:
    found = (
        _spell(stored.axes, dict(zip(stored.axes, stored.shape, strict=True)))
        if stored.axes
        else stored.shape
    )
    others = [other for other, p in before[0].placements.items() if {*p.axes} & {*axes}]
    return (
        f"{source}: `{name}` has shape {found}, but needs {_spell(axes, before[0].sizes)}"
        + (", with micro_y = micro_x" if "micro_y" in axes else "")
        + (f", to go with `{others[0]}`" if others else "")
        + ". Save it with these axes, in this order, none of them empty."
    )
