"""One band's fits: the noise, the flat source's lines, and what switching one mirror adds."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cubeloom.errors import InputError
from cubeloom.instrument.detector import ROUNDING_VARIANCE
from cubeloom.instrument.estimation.repeats import Repeats
from cubeloom.instrument.sequence import SequencePlan

# Sixteen repeats resolve departures that no product would notice; this much is forgiven.
SIGNAL_TOLERANCE = 1e-3
VARIANCE_TOLERANCE = 0.03
MIN_BIN_FREEDOM = 100


class Measured(NamedTuple):
    """Values, each with one standard deviation."""

    value: np.ndarray
    std: np.ndarray


@dataclass(frozen=True, eq=False)
class Fit:
    """Observations at `x` beside the model, and how far apart chance and tolerance put them."""

    x: np.ndarray
    observed: np.ndarray
    model: np.ndarray
    allowed: np.ndarray

    @property
    def residual(self) -> np.ndarray:
        return np.asarray((self.observed - self.model) / self.allowed)

    @property
    def worst(self) -> float:
        return float(np.nan_to_num(np.abs(self.residual)).max(initial=0))


@dataclass(frozen=True, eq=False)
class Noise:
    """variance = read^2 + 1/12 + shot * signal, and the `means` of the settings that follow."""

    read: Measured
    shot: Measured
    means: Measured
    fit: Fit

    @classmethod
    def from_repeats(cls, repeats: Repeats, dark_setting: int) -> Self:
        signal = (repeats.mean - repeats.mean[dark_setting]).clip(0)
        used = np.isfinite(signal + repeats.variance)
        variance, freedom = repeats.variance[used], repeats.count[used] - 1
        design = np.stack([np.ones(used.sum()), signal[used]], axis=1)
        model = 1 + signal[used]
        for _ in range(4):  # a variance's own error grows with it, so the weights follow the fit
            line = _least_squares(design, variance, model * np.sqrt(2 / freedom), "noise")
            floor, shot = np.maximum(line.value, [ROUNDING_VARIANCE, 0])
            model = floor + shot * signal[used]

        octave = np.log2(1 + signal[used]).astype(int)
        in_bin = np.bincount(octave, freedom)
        full = in_bin >= MIN_BIN_FREEDOM
        x, observed, expected = (
            np.bincount(octave, freedom * values)[full] / in_bin[full]
            for values in (signal[used], variance, model)
        )
        allowed = expected * np.sqrt(2 / in_bin[full] + VARIANCE_TOLERANCE**2)
        # With little noise to dither it, the ADC rounds every repeat alike: no mean removes that.
        analogue = floor - ROUNDING_VARIANCE + shot * signal
        rounding = ROUNDING_VARIANCE * np.exp(-4 * np.pi**2 * analogue)
        mean_variance = (floor + shot * signal) / repeats.count.clip(1) + rounding
        floor_std = np.hypot(line.std[0], rounding[dark_setting])
        return cls(
            read=square_root(Measured(floor - ROUNDING_VARIANCE, floor_std)),
            shot=Measured(shot, line.std[1]),
            means=Measured(repeats.mean, np.sqrt(mean_variance)),
            fit=Fit(x, observed, expected, allowed + ROUNDING_VARIANCE),
        )


def square_root(squared: Measured) -> Measured:
    """Also where the value is about zero, and the usual derivative fails."""
    root = np.sqrt(np.maximum(squared.value, 0))
    return Measured(root, squared.std / np.maximum(2 * root, np.sqrt(squared.std)))


def fit_flats(means: Measured, plan: SequencePlan) -> tuple[Measured, Fit]:
    """Dark, and the counts that the source adds at full scale with all mirrors off and all on."""
    settings = np.concatenate([plan.settings.dark, *plan.settings.flat.T])
    slopes = np.kron(np.eye(2), plan.levels.flat[:, None])
    design = np.column_stack([np.ones(len(settings)), np.vstack([[0, 0], slopes])])
    observed, std = means.value[settings], means.std[settings]
    used = np.isfinite(observed)
    lines = _least_squares(design[used], observed[used], std[used], "flat source")
    signal = design[:, 1:] @ lines.value[1:]
    allowed = np.hypot(std, SIGNAL_TOLERANCE * signal)
    return lines, Fit(design[:, 1:].sum(axis=1), observed - lines.value[0], signal, allowed)


def fit_switching(
    means: Measured, settings: np.ndarray, levels: np.ndarray, part: str
) -> tuple[Measured, Fit]:
    """The counts that one mirror adds at full scale, from a dim and a bright source.

    Leak and dark cancel between off and on. The fit holds the two levels against each other.
    """
    values, stds = means.value[settings], means.std[settings]
    added = (values[:, 1] - values[:, 0]) / levels[:, None, None]
    std = np.hypot(stds[:, 1], stds[:, 0]) / levels[:, None, None]
    weight = np.nan_to_num(std**-2)
    if not weight.any(axis=0).all():
        raise _unmeasured(part)
    joined = np.nansum(weight * added, axis=0) / weight.sum(axis=0)
    allowed = np.hypot(np.hypot(*std), SIGNAL_TOLERANCE * joined)
    return Measured(joined, weight.sum(axis=0) ** -0.5), Fit(joined, added[1], added[0], allowed)


def _least_squares(
    design: np.ndarray, observed: np.ndarray, std: np.ndarray, part: str
) -> Measured:
    """Uncertainties are widened where the residuals scatter more than `std` says."""
    whitened, freedom = design / std[:, None], len(design) - design.shape[1]
    if freedom < 1 or np.linalg.matrix_rank(design) < design.shape[1]:
        raise _unmeasured(part)
    covariance = np.linalg.inv(whitened.T @ whitened)
    solution = covariance @ whitened.T @ (observed / std)
    excess = max(1, np.sum(((observed - design @ solution) / std) ** 2) / freedom)
    return Measured(solution, np.sqrt(excess * np.diag(covariance)))


def _unmeasured(part: str) -> InputError:
    return InputError(
        f"readings for the {part} are lost, or lie at an end of the ADC's range. "
        "Ask for the missing packets, or check the detector's gain and offset"
    )
