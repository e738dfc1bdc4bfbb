"""The report's pictures, each as an SVG data URL."""

import io
from base64 import b64encode
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from cubeloom.instrument.calibration import Calibration
from cubeloom.instrument.estimation.blur import moments
from cubeloom.instrument.estimation.fits import Fit
from cubeloom.instrument.estimation.sets import Estimation
from cubeloom.instrument.optics import compose

MAX_BANDS_DRAWN = 16
MAX_RESIDUALS_DRAWN = 150  # for each band; the worst is always among them


class Plots:
    """Dots are measurements and lines are models, in each band's colour."""

    def __init__(self, estimation: Estimation, max_residual: float) -> None:
        self._estimation, self._limit, bands = estimation, max_residual, len(estimation.bands)
        self.colours = [to_hex(c) for c in colormaps["turbo"](np.linspace(0.05, 0.95, bands))]
        worst = [max(fit.worst for fit in band.fits.values()) for band in estimation.bands]
        self._drawn = sorted(np.argsort(worst)[-MAX_BANDS_DRAWN:])

    def flat_source(self) -> str:
        figure, top, bottom = self._pair("counts over dark", "source, share of full scale")
        for colour, fit in self._fits("flat source"):
            top.plot(fit.x[1:], fit.observed[1:], ".", color=colour)
            top.plot(*(v[1:].reshape(2, -1).T for v in (fit.x, fit.model)), color=colour, lw=0.6)
            _residuals(bottom, fit.x, fit, colour)
        top.set_yscale("log")
        return _data_url(figure)

    def noise(self) -> str:
        figure, top, bottom = self._pair("variance, counts²", "counts over dark")
        for colour, fit in self._fits("noise"):
            top.plot(fit.x, fit.observed, ".", color=colour)
            top.plot(fit.x, fit.model, color=colour, lw=0.6)
            _residuals(bottom, fit.x, fit, colour)
        top.set(xscale="log", yscale="log")
        top.set_xlim(left=1)
        return _data_url(figure)

    def throughput(self) -> str:
        figure, top, bottom = self._pair("", "mirror, row by row", share_x=False)
        mean = self._estimation.measured("relative_throughput").value.mean(axis=0)
        reach = max(0.01, np.abs(mean - 1).max())
        image = top.imshow(mean, cmap="RdBu_r", vmin=1 - reach, vmax=1 + reach)
        top.set(xticks=[], yticks=[], anchor="E")
        figure.colorbar(image, cax=top.inset_axes((-0.12, 0, 0.06, 1)), location="left")
        for colour, fit in self._fits("mirror scan"):
            _residuals(bottom, np.arange(mean.size), fit, colour)
        return _data_url(figure)

    def blur(self) -> str:
        figure, top, bottom = self._pair("share of the flux", "x, micro-pixels")
        psf = self._estimation.psf
        x = np.arange(psf.shape[-1]) - psf.shape[-1] // 2
        seen = np.abs(x) <= np.abs(x[np.abs(psf).max(axis=(0, 1)) > 2e-4]).max() + 1
        for index, (colour, fit) in zip(self._drawn, self._fits("point raster"), strict=True):
            taps = self._estimation.bands[index].spot.taps.value
            top.plot(x[seen], taps.sum(axis=0)[seen], ".", color=colour)
            top.plot(x[seen], psf[index].sum(axis=0)[seen], color=colour, lw=0.6)
            _residuals(bottom, np.broadcast_to(x, taps.shape), fit, colour)
        top.set_xlim(x[seen][0] - 0.5, x[seen][-1] + 0.5)
        return _data_url(figure)

    @rc_context({"date.converter": "concise"})
    def trend(self, earlier_sets: dict[datetime, Calibration], start: datetime) -> str:
        """Of the dated sets; where there is none, from the one that this replaces."""
        estimation, figure = self._estimation, Figure((11.6, 1.7), layout="constrained")
        times: list[Any] = [*earlier_sets, start] if earlier_sets else ["set before", "this set"]
        sets = [*(earlier_sets.values() or [estimation.held]), estimation.calibration]
        bands, side = len(estimation.bands), estimation.instrument.side
        variances = [moments(compose(each.optics, bands, side)[0])[1].mean(axis=0) for each in sets]
        series = {
            "alpha": np.array([each.alpha for each in sets]),
            "beta": np.array([each.beta for each in sets]),
            "blur width": np.sqrt(np.abs(variances)),
        }
        for axes, (name, values) in zip(figure.subplots(1, 3), series.items(), strict=True):
            for index in self._drawn:
                axes.plot(times, values[:, index], ".-", color=self.colours[index], lw=0.6)
            axes.set_ylabel(name)
            axes.margins(x=0.1)
            axes.spines[["top", "right"]].set_visible(False)
        return _data_url(figure)

    def _fits(self, name: str) -> Iterable[tuple[str, Fit]]:
        return ((self.colours[i], self._estimation.bands[i].fits[name]) for i in self._drawn)

    def _pair(self, y_label: str, x_label: str, share_x: bool = True) -> tuple[Figure, Axes, Axes]:
        """A fit over its residuals, with the refusal limit dashed."""
        figure = Figure((3.1, 3.3))
        margins = {"left": 0.2, "right": 0.97, "bottom": 0.15, "top": 0.97, "hspace": 0.12}
        top, bottom = figure.subplots(2, sharex=share_x, height_ratios=(2, 1), gridspec_kw=margins)
        top.set_ylabel(y_label)
        bottom.set(xlabel=x_label, ylabel="residual")
        for level in (-self._limit, self._limit):
            bottom.axhline(level, color="0.6", lw=0.7, ls="--")
        for axes in (top, bottom):
            axes.spines[["top", "right"]].set_visible(False)
        return figure, top, bottom


def _residuals(axes: Axes, x: np.ndarray, fit: Fit, colour: str) -> None:
    residual = fit.residual.ravel()
    sample = np.random.default_rng(0).permutation(len(residual))[:MAX_RESIDUALS_DRAWN]
    shown = np.union1d(sample, np.argsort(-np.abs(residual))[:1])
    axes.plot(x.ravel()[shown], residual[shown], ".", color=colour, ms=2.5)


def _data_url(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}"
