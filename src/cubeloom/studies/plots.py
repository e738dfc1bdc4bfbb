"""Pictures of mask sets and of trade studies."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle
from math import ceil
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from cubeloom.errors import InputError
from cubeloom.instrument.masks import MaskSet
from cubeloom.studies.mask_sets import BINNING
from cubeloom.studies.trade import Outcome

MOST_MASKS_DRAWN = 64
_MASKS_ACROSS = 16
_SUFFIXES = (".png", ".svg", ".pdf")
_COSTS = {"bits_per_sample": "downlink (bits a sample)", "dwell_us": "dwell (µs a micro-pixel)"}
_SCORES = {"psnr_db": "PSNR (dB)", "ssim": "SSIM", "sam_deg": "SAM (degrees)"}


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: is no picture's name. End it in {', '.join(_SUFFIXES)}.")


def draw_masks(sets: Sequence[tuple[str, MaskSet]], path: Path) -> None:
    """Draw the first masks of each set's first place; a mirror that is on is white."""
    sheets = [_sheet(masks.table[0, 0, :MOST_MASKS_DRAWN]) for _, masks in sets]
    across = min(_MASKS_ACROSS, max(masks.exposures for _, masks in sets))
    width = max(3, 0.6 * across)
    heights = [0.6 * ceil(min(m.exposures, MOST_MASKS_DRAWN) / _MASKS_ACROSS) for _, m in sets]
    figure = Figure(figsize=(width, sum(heights) + 0.35 * len(sets)), layout="constrained")
    panels = figure.subplots(len(sets), squeeze=False, height_ratios=heights)[:, 0]
    colours = colormaps["gray"].with_extremes(bad="lightsteelblue")
    for axes, sheet, (name, masks) in zip(panels, sheets, sets, strict=True):
        axes.imshow(sheet, cmap=colours, vmin=0, vmax=1, interpolation="nearest")
        title = f"{name}: S = {masks.side}, m = {masks.exposures}"
        axes.set_title(title, loc="left", size="medium", parse_math=False)
        axes.set_anchor("W")
        axes.set_axis_off()
    figure.savefig(path, dpi=110)


def _sheet(masks: np.ndarray) -> np.ndarray:
    """Lay masks out in rows, with NaN between them."""
    across, gap = min(len(masks), _MASKS_ACROSS), ceil(masks.shape[-1] / 8)
    padding = [(0, -len(masks) % across), (0, gap), (0, gap)]
    framed = np.pad(masks.astype(float), padding, constant_values=np.nan)
    sheet = np.block([list(row) for row in framed.reshape(-1, across, *framed.shape[1:])])
    return np.pad(sheet, (gap, 0), constant_values=np.nan)


def draw_study(outcomes: Sequence[Outcome], path: Path) -> None:
    """Each score against each cost. Colour is the mask set, marker S, and line SNR and method."""
    palette = cycle(f"C{number}" for number in range(10))
    names = dict.fromkeys(each.masks for each in outcomes)
    colours = {name: "black" if name == BINNING else next(palette) for name in names}
    markers = dict(zip(sorted({each.side for each in outcomes}), cycle("os^Dv*PX")))
    conditions = dict.fromkeys((each.snr, each.method) for each in outcomes)
    dashes = {
        condition: (0, (5, 1.5, *(1, 1.5) * (number - 1))) if number else "-"
        for number, condition in enumerate(conditions)
    }
    curves = defaultdict(list)
    for each in sorted(outcomes, key=lambda each: each.exposures):
        curves[colours[each.masks], markers[each.side], (each.snr, each.method)].append(each)

    figure = Figure(figsize=(10, 8), layout="constrained")
    panels = figure.subplots(len(_SCORES), len(_COSTS), sharex="col", sharey="row")
    for row, (score, score_label) in zip(panels, _SCORES.items(), strict=True):
        row[0].set_ylabel(score_label)
        for axes, (cost, cost_label) in zip(row, _COSTS.items(), strict=True):
            for (colour, marker, condition), curve in curves.items():
                x, y = ([getattr(each, name) for each in curve] for name in (cost, score))
                style = {"marker": marker, "linestyle": dashes[condition], "markersize": 4}
                axes.plot(x, y, color=colour, linewidth=1.2, **style)
            axes.set(xscale="log", xlabel=cost_label)
            axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5, 7)), major_formatter="{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
            axes.grid(alpha=0.3)
            axes.label_outer()
    key = [(name, Line2D([], [], color=colour)) for name, colour in colours.items()]
    key += [(f"S = {s}", Line2D([], [], c="grey", marker=m, ls="")) for s, m in markers.items()]
    key += [(f"SNR {s}, {m}", Line2D([], [], c="grey", ls=d)) for (s, m), d in dashes.items()]
    labels, handles = zip(*key, strict=True)
    legend = figure.legend(handles, labels, loc="outside right upper", handlelength=3)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=100)
