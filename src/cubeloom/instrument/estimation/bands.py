"""Everything that a sequence says about one band."""

from dataclasses import dataclass

import numpy as np

from cubeloom.errors import InputError
from cubeloom.instrument.estimation.blur import Spot
from cubeloom.instrument.estimation.fits import (
    SIGNAL_TOLERANCE,
    Fit,
    Measured,
    Noise,
    fit_flats,
    fit_switching,
)
from cubeloom.instrument.estimation.repeats import Repeats
from cubeloom.instrument.sequence import SequencePlan

MIN_CONTRAST = 10  # of all on over all off, in standard deviations


@dataclass(frozen=True, eq=False)
class BandEstimate:
    """`relative_throughput` has a mean of one. `fits` are by the name that messages give them."""

    alpha: Measured
    beta: Measured
    dark: Measured
    read_noise: Measured
    shot_noise: Measured
    relative_throughput: Measured
    spot: Spot
    fits: dict[str, Fit]
    spikes: int


def estimate_band(repeats: Repeats, plan: SequencePlan, perfect_counts: float) -> BandEstimate:
    """`perfect_counts` is what the source at full scale would give through perfect mirrors.

    It is gain * sum(throughput) * radiance, and is assumed: the data hold only its products with
    alpha and beta.
    """
    settings, levels = plan.settings, plan.levels
    noise = Noise.from_repeats(repeats, settings.dark[0])
    lines, flat_fit = fit_flats(noise.means, plan)
    dark, off, on = map(Measured, *lines)
    contrast = Measured(on.value - off.value, np.hypot(on.std, off.std))
    if contrast.value < MIN_CONTRAST * contrast.std:
        raise InputError(
            "mirrors that are on pass no more light than those that are off. "
            "Check the flat source, the shutter and the mirror array's drive"
        )
    mirrors, scan_fit = fit_switching(noise.means, settings.scan, levels.scan, "mirror scan")
    raster, point_fit = fit_switching(noise.means, settings.point, levels.point, "point raster")
    summed = np.array([mirrors.value.sum()])
    allowed = np.linalg.norm([*mirrors.std.flat, contrast.std, SIGNAL_TOLERANCE * contrast.value])
    per_mirror = summed[0].clip(contrast.std) / plan.side**2
    return BandEstimate(
        alpha=Measured(off.value / perfect_counts, off.std / perfect_counts),
        beta=Measured(on.value / perfect_counts, on.std / perfect_counts),
        dark=dark,
        read_noise=noise.read,
        shot_noise=noise.shot,
        relative_throughput=Measured(mirrors.value / per_mirror, mirrors.std / per_mirror),
        spot=Spot.from_raster(raster),
        fits={
            "flat source": flat_fit,
            "noise": noise.fit,
            "mirror scan": scan_fit,
            "sum of mirrors": Fit(summed, summed, contrast.value, np.array([allowed])),
            "point raster": point_fit,
        },
        spikes=repeats.spikes,
    )
