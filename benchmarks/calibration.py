"""Accuracy of calibration against hidden truths, and how often its uncertainties cover the errors.

Each trial draws a true state, simulates a sequence at its noise, and estimates a set knowing only
the nominal one. Errors are taken between the two sets as products would use them.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
from common import print_row

from cubeloom.instrument.calibration import Calibration, nominal_calibration
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.detector import digitise
from cubeloom.instrument.estimation.blur import moments
from cubeloom.instrument.estimation.sets import SCALARS, estimate
from cubeloom.instrument.optics import Airy, Element, Gaussian, Shift, Smear, Throughput, compose
from cubeloom.instrument.sequence import LINES, SequencePlan, true_readings

BLURS = ("gaussian", "smeared", "airy")
RELATIVE = ("beta", "read_noise", "shot_noise", "psf_sigma")


def hidden_truth(instrument: Instrument, blur: str, rng: np.random.Generator) -> Calibration:
    bands, side = len(instrument.bands), instrument.side

    def draw(low: float, high: float) -> list[float]:
        return rng.uniform(low, high, bands).tolist()

    optics: list[Element] = [
        Airy(radius=draw(0.8, 2))
        if blur == "airy"
        else Gaussian(sigma=draw(0.4, 1.4), sigma_x=draw(0.4, 1.4))
    ]
    if blur == "smeared":
        optics.append(Smear(length=rng.uniform(1, 3)))
    maps = rng.uniform(0.85, 1.15, (bands, side, side))
    optics += [
        Shift(dy=draw(-0.8, 0.8), dx=draw(-0.8, 0.8)),
        Throughput(values=(maps / maps.mean(axis=(1, 2), keepdims=True)).tolist()),
    ]
    drifted = {
        "alpha": draw(0, 0.1),
        "beta": draw(0.7, 0.98),
        "dark": draw(60, 300),
        "read_noise": draw(1.5, 3),
        "shot_noise": draw(0.015, 0.03),
        "optics": optics,
    }
    return nominal_calibration(instrument).model_copy(update=drifted)


def errors_of(found: Calibration, truth: Calibration, side: int) -> dict[str, np.ndarray]:
    """Errors and true values, as (2, ..., band), by the name of their stated uncertainty."""

    def figures(calibration: Calibration) -> dict[str, np.ndarray]:
        psf, throughput = compose(calibration.optics, len(calibration.alpha), side)
        shift, variance = moments(psf)
        return {name: np.array(getattr(calibration, name)) for name in SCALARS} | {
            "throughput": throughput.T,
            "psf_sigma": np.sqrt(variance),
            "shift": shift,
        }

    true = figures(truth)
    return {name: np.array([v - true[name], true[name]]) for name, v in figures(found).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=150)
    parser.add_argument("--side", type=int, default=4, help="S")
    parser.add_argument("--loss", type=float, default=0, help="share of the readings lost")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    instrument, rng = Instrument(side=arguments.side), np.random.default_rng(arguments.seed)
    plan, nominal = SequencePlan.of(instrument), nominal_calibration(instrument)
    errors, scores, refused, seconds = defaultdict(list), defaultdict(list), 0, 0.0
    for trial in range(arguments.trials):
        truth = hidden_truth(instrument, BLURS[trial % len(BLURS)], rng)
        lines = np.stack([true_readings(plan, truth)[plan.line]] * LINES)
        counts = digitise(lines, truth, instrument, rng)
        received = rng.random(counts.shape[:-1]) >= arguments.loss
        began = time.process_time()
        estimation = estimate(counts, received, plan, instrument, nominal)
        found = estimation.calibration
        refused += bool(estimation.problems(max_residual=6))
        seconds += time.process_time() - began
        for name, (error, true) in errors_of(found, truth, instrument.side).items():
            errors[name].append(np.ravel(error / true if name in RELATIVE else error))
            scores[name].append(np.ravel(error / getattr(found.uncertainty, name)))

    print(f"{arguments.trials} truths, {refused} refused, {seconds / arguments.trials:.2f} s each")
    print_row(
        "Quantity", "Worst error", "RMS error", "Within 1 sigma", "Within 2", "Within 3", "Worst"
    )
    for name in errors:
        error, score = (np.abs(np.concatenate(each[name])) for each in (errors, scores))
        scale, unit = (100, " %") if name in RELATIVE else (1, "")
        sizes = (f"{scale * size:.2g}{unit}" for size in (error.max(), np.mean(error**2) ** 0.5))
        covered = (f"{100 * np.mean(score <= sigmas):.1f} %" for sigmas in (1, 2, 3))
        print_row(name, *sizes, *covered, f"{score.max():.1f} sigma")


if __name__ == "__main__":
    main()
