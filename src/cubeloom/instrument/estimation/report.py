"""The one-page report of an estimation: verdict, figures, fits, residuals and trend."""

from dataclasses import dataclass
from datetime import datetime
from importlib.resources import files

import numpy as np
from jinja2 import Environment, StrictUndefined

from cubeloom import __version__
from cubeloom.instrument.calibration import Calibration
from cubeloom.instrument.estimation.sets import Estimation


@dataclass(frozen=True)
class Provenance:
    """The sequence, and the sets before it by the time from which each was in force."""

    sequence_id: str
    start: datetime
    completeness: float
    earlier_sets: dict[datetime, Calibration]


def figures_table(estimation: Estimation) -> list[dict[str, str]]:
    """A row for each band. The brackets hold one standard deviation, in the last digits."""
    shift, width = estimation.shift_and_width
    return [
        {
            "Band": f"{estimation.instrument.wavelength_nm[index]:g} nm",
            "Alpha": _concise(*band.alpha),
            "Beta": _concise(*band.beta),
            "Dark": _concise(*band.dark),
            "Read noise": _concise(*band.read_noise),
            "Shot noise": _concise(*band.shot_noise),
            "Width y": _concise(width.value[index, 0], width.std[index, 0]),
            "Width x": _concise(width.value[index, 1], width.std[index, 1]),
            "Shift y": _concise(shift.value[index, 0], shift.std[index, 0]),
            "Shift x": _concise(shift.value[index, 1], shift.std[index, 1]),
            "Worst fit": f"{max(fit.worst for fit in band.fits.values()):.1f}",
        }
        for index, band in enumerate(estimation.bands)
    ]


def render_report(estimation: Estimation, provenance: Provenance, max_residual: float) -> str:
    """A self-contained HTML page."""
    from cubeloom.instrument.estimation.plots import Plots

    plots = Plots(estimation, max_residual)
    template = files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string(template).render(
        estimation=estimation,
        provenance=provenance,
        problems=estimation.problems(max_residual),
        max_residual=max_residual,
        rows=zip(plots.colours, figures_table(estimation), strict=True),
        worst={
            name: max(band.fits[name].worst for band in estimation.bands)
            for name in estimation.bands[0].fits
        },
        plots=plots,
        version=__version__,
    )


def _concise(value: np.ndarray, std: np.ndarray) -> str:
    """Such as 0.8280(4)."""
    places = int(np.clip(-np.floor(np.log10(max(float(std), 1e-9) / 2.5)), 0, 6))
    return f"{value:z.{places}f}({max(1, round(float(std) * 10**places))})"
