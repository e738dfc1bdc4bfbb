from collections import defaultdict

import numpy as np
import pytest

from cubeloom.errors import InputError
from cubeloom.instrument.calibration import nominal_calibration, parse_calibration
from cubeloom.instrument.description import Band, Instrument
from cubeloom.instrument.detector import digitise
from cubeloom.instrument.estimation.blur import centred, moments
from cubeloom.instrument.estimation.sets import SCALARS, estimate
from cubeloom.instrument.optics import Airy, Gaussian, Kernel, Shift, Smear, Throughput, compose
from cubeloom.instrument.sequence import BIAS_LIGHT, LINES, SequencePlan, true_readings
from cubeloom.operators.macropixel import MacroPixelCoder
from cubeloom.operators.optics import Blur

BANDS = [Band(wavelength_nm=nm) for nm in (500, 700, 3900)]
INSTRUMENT = Instrument(bands=BANDS)
PLAN = SequencePlan.of(INSTRUMENT)
NOMINAL = nominal_calibration(INSTRUMENT)


def changed(calibration=NOMINAL, **keys):
    lists = {key: [value] * 3 if np.isscalar(value) else value for key, value in keys.items()}
    return calibration.model_copy(update=lists)


def hidden_truth(rng, instrument=INSTRUMENT, blur=None):
    def draw(low, high):
        return rng.uniform(low, high, 3).tolist()

    maps = rng.uniform(0.8, 1.2, (3, instrument.side, instrument.side))
    return changed(
        nominal_calibration(instrument),
        alpha=draw(0, 0.1),
        beta=draw(0.7, 0.98),
        dark=draw(60, 300),
        read_noise=draw(1.5, 3),
        shot_noise=draw(0.015, 0.03),
        optics=[
            *(blur or [Gaussian(sigma=draw(0.45, 1.4), sigma_x=draw(0.45, 1.4))]),
            Shift(dy=draw(-0.8, 0.8), dx=draw(-0.8, 0.8)),
            Throughput(values=(maps / maps.mean(axis=(1, 2), keepdims=True)).tolist()),
        ],
    )


def measure(truth=NOMINAL, *, seed=0, instrument=INSTRUMENT, spoil=None, lost=None, **options):
    """`spoil` changes the (row, column, exposure, band) readings before the detector has them."""
    plan, rng = SequencePlan.of(instrument), np.random.default_rng(seed)
    readings = np.stack([true_readings(plan, truth)[plan.line]] * LINES)
    counts = digitise(spoil(readings) if spoil else readings, truth, instrument, rng)
    received = np.ones(counts.shape[:-1], bool) if lost is None else ~lost
    counts[~received] = 0
    held = options.pop("held", nominal_calibration(instrument))
    return estimate(counts, received, plan, instrument, held, **options)


def figures(calibration, side=4):
    psf, throughput = compose(calibration.optics, 3, side)
    shift, variance = moments(psf)
    optics = {"throughput": throughput.T, "psf_sigma": np.sqrt(variance), "shift": shift}
    return {name: np.array(getattr(calibration, name)) for name in SCALARS} | optics


def assert_meets_the_targets(estimation, truth):
    side = estimation.instrument.side
    found, true = figures(estimation.calibration, side), figures(truth, side)
    assert estimation.problems(6) == []
    np.testing.assert_allclose(found["alpha"], true["alpha"], atol=0.002)
    np.testing.assert_allclose(found["beta"], true["beta"], rtol=0.005)
    np.testing.assert_allclose(found["psf_sigma"], true["psf_sigma"], rtol=0.05)
    np.testing.assert_allclose(found["shift"], true["shift"], atol=0.05)


def showing(*settings):
    return np.isin(PLAN.line, np.concatenate([np.ravel(each) for each in settings]))[..., None]


def test_the_sequence_reads_what_the_imagers_operators_would():
    lopsided = Kernel(values=[[0, 1, 0, 0, 0], [0, 2, 9, 3, 1], [0, 0, 1, 4, 0]])
    truth = hidden_truth(np.random.default_rng(1), blur=[lopsided])
    psf, throughput = compose(truth.optics, 3, 4)
    readings = true_readings(PLAN, truth) / PLAN.full_scale
    masks = np.zeros((1, 1, 3, 4, 4), np.float32)
    masks[0, 0, 1, 2, 2] = masks[0, 0, 2, 1, 3] = 1
    alpha, beta = np.array([truth.alpha, truth.beta])
    coder = MacroPixelCoder.from_masks(masks, alpha, beta, throughput.astype(np.float32))

    def sense(scene):
        return coder.forward(Blur(psf).forward(scene))[:, 3, 3].T

    flat = sense(np.full((3, 28, 28), PLAN.levels.scan[1]))
    np.testing.assert_allclose(readings[PLAN.settings.scan[1, :, 1, 3]], flat[[0, 2]], rtol=1e-5)
    for dy, dx in [(0, 0), (1, 1), (-1, 2), (0, -3)]:
        point = np.zeros((3, 28, 28))
        point[:, 14 - dy, 14 - dx] = PLAN.levels.point[0]
        simulated = readings[PLAN.settings.point[0, :, 10 + dy, 10 + dx]] - 16 * BIAS_LIGHT
        np.testing.assert_allclose(simulated, sense(point)[:2], atol=1e-5)


def test_hidden_truths_are_met_and_the_uncertainties_cover_the_errors_as_often_as_claimed():
    rng, scores = np.random.default_rng(2), defaultdict(list)
    for seed in range(60):
        truth = hidden_truth(rng, blur=[Airy(radius=[0.9, 1.3, 1.9])] if seed % 3 == 0 else None)
        estimation = measure(truth, seed=seed)
        assert_meets_the_targets(estimation, truth)
        found, true = figures(estimation.calibration), figures(truth)
        for name in found:
            std = getattr(estimation.calibration.uncertainty, name)
            scores[name] += list(np.ravel((found[name] - true[name]) / std))
    for name, score in scores.items():
        assert np.mean(np.abs(score) < 2) > 0.9, name
        assert 0.5 < np.sqrt(np.mean(np.square(score))) < 1.15, name


@pytest.mark.parametrize("side", [1, 2, 5, 16])
def test_any_side_is_calibrated(side):
    instrument = Instrument(bands=BANDS, side=side)
    truth = hidden_truth(np.random.default_rng(side), instrument)
    assert_meets_the_targets(measure(truth, instrument=instrument), truth)


@pytest.mark.parametrize(
    ("blur", "kind"),
    [
        ([], "gaussian"),
        ([Gaussian(sigma=[0.9]), Shift(dx=[0.3])], "gaussian"),
        ([Gaussian(sigma=[0.5]), Smear(length=4), Shift(dy=[0.4])], "kernel"),
        ([Kernel(values=[[0, 1, 0], [0, 6, 3], [2, 0, 0]])], "kernel"),
    ],
)
def test_the_blur_is_a_gaussian_only_where_one_explains_it(blur, kind):
    found = measure(changed(optics=blur)).calibration

    assert found.optics[0].kind == kind
    psfs = [centred(compose(optics, 3, 4)[0], 21) for optics in (found.optics, blur)]
    np.testing.assert_allclose(*psfs, atol=2e-3)
    assert parse_calibration(found.to_toml(), "set", INSTRUMENT).digest == found.digest


def test_gain_and_mean_throughput_show_in_beta_until_a_set_states_them():
    dim = [*NOMINAL.optics, Throughput(values=np.full((4, 4), 0.8).tolist())]
    truth = changed(gain=[0.9 * gain for gain in NOMINAL.gain], optics=dim)

    blind, informed = measure(truth).calibration, measure(truth, held=truth).calibration

    assert blind.gain == NOMINAL.gain
    np.testing.assert_allclose(blind.beta, 0.9 * 0.9 * 0.8, rtol=1e-3)
    np.testing.assert_allclose(informed.beta, 0.9, rtol=1e-3)
    np.testing.assert_allclose(figures(informed)["throughput"], 0.8, rtol=5e-3)
    assert measure(truth, held=informed).calibration.digest == informed.digest


def test_the_sources_uncertainty_is_stated_as_the_gains():
    found = measure(source_uncertainty=0.02).calibration
    np.testing.assert_allclose(found.uncertainty.gain, 0.02 * np.array(found.gain), rtol=0.05)


def test_a_noiseless_detector_is_calibrated_to_within_its_rounding():
    truth = changed(read_noise=0.0, shot_noise=0.0, dark=100.4, alpha=0.0)
    estimation = measure(truth)

    assert_meets_the_targets(estimation, truth)
    found = estimation.calibration
    assert np.all(np.abs(np.array(found.dark) - 100.4) < 4 * np.array(found.uncertainty.dark))


def test_lost_packets_and_particle_hits_cost_only_precision():
    def hit(readings):
        readings[3, 0, ::40] += 500 / np.array(NOMINAL.gain)
        return readings

    lost = np.zeros((LINES, *PLAN.line.shape), bool)
    lost[10:] = True
    whole, damaged = measure(), measure(spoil=hit, lost=lost)

    assert_meets_the_targets(damaged, NOMINAL)
    assert [band.spikes for band in damaged.bands] == [12] * 3
    wider = np.divide(*(each.calibration.uncertainty.throughput for each in (damaged, whole)))
    np.testing.assert_allclose(wider, np.sqrt(16 / 10), rtol=0.1)


def flickering(readings):
    return readings * np.random.default_rng(0).normal(1, 0.005, (*readings.shape[:-1], 1))


def compressed(readings):
    return readings * (1 - 0.05 * (readings * NOMINAL.gain / 16383).clip(max=1))


def with_a_stuck_mirror():
    return changed(optics=[Throughput(values=(np.arange(16) != 7).reshape(4, 4).tolist())])


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"spoil": flickering}, "fit of the noise"),
        ({"spoil": compressed}, "fit of the flat source"),
        ({"spoil": lambda r: r * (1 + 0.03 * showing(PLAN.settings.scan))}, "sum of mirrors"),
        ({"spoil": lambda r: r * (1 + 0.03 * showing(PLAN.settings.scan[1]))}, "mirror scan"),
        ({"spoil": lambda r: r * (1 + 0.2 * showing(PLAN.settings.point[1]))}, "point raster"),
        ({"spoil": lambda r: r * (1 - 1.1 * showing(PLAN.settings.flat[:, 0]))}, "is negative"),
        ({"truth": changed(gain=[1.2 * g for g in NOMINAL.gain])}, "beta is up to 1.080"),
        ({"truth": with_a_stuck_mirror()}, "no longer switch, first (1, 3)"),
        ({"truth": changed(beta=0.1, dark=3000.0, read_noise=300.0)}, "beta is too uncertain"),
    ],
)
def test_a_bad_fit_or_an_unphysical_set_is_refused_with_its_reason(keys, reason):
    assert reason in "; ".join(measure(**keys).problems(6))


def test_a_mirror_known_to_be_dead_is_no_reason_to_refuse():
    assert measure(with_a_stuck_mirror(), held=with_a_stuck_mirror()).problems(6) == []


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"spoil": lambda r: 0 * r + showing(PLAN.settings.point)}, "pass no more light"),
        ({"spoil": lambda r: r * ~showing(PLAN.settings.point)}, "point target was not seen"),
        ({"truth": changed(optics=[Gaussian(sigma=[5])])}, "runs past the point raster"),
        ({"truth": changed(dark=0.0)}, "end of the ADC's range"),
        ({"lost": np.stack([showing(PLAN.settings.scan)[..., 0]] * LINES)}, "scan are lost"),
        ({"lost": np.ones((LINES, *PLAN.line.shape), bool)}, "are lost"),
    ],
)
def test_a_sequence_that_cannot_be_fitted_names_the_band_and_the_cause(keys, reason):
    with pytest.raises(InputError, match=f"at 500 nm, .*{reason}"):
        measure(**keys)
