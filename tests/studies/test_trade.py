from datetime import UTC, datetime

import numpy as np
import pytest

from cubeloom.formats.scenes import read_scene
from cubeloom.instrument.calibration import nominal_calibration
from cubeloom.instrument.description import DEFAULT_BANDS, HEADROOM, Instrument
from cubeloom.instrument.detector import digitise, to_readings
from cubeloom.instrument.simulator import simulate
from cubeloom.studies.mask_sets import make_design
from cubeloom.studies.trade import evaluate, plan, tabulate
from cubeloom.studies.variants import binning_masks, typical_snr, variant

INSTRUMENT = Instrument(bands=DEFAULT_BANDS[1:10:3], exposures=4)


@pytest.fixture(scope="module")
def scene(sample_scene_file):
    return read_scene(sample_scene_file)[:, :48, :62]


@pytest.mark.parametrize(("side", "snr"), [(4, None), (2, 30), (8, 1500)])
def test_a_variants_detectors_have_the_snr_that_was_asked_for(side, snr):
    instrument = variant(INSTRUMENT, side, snr=snr)
    calibration = nominal_calibration(instrument)
    typical = np.array([band.full_scale / HEADROOM for band in instrument.bands])
    half_lit = np.linspace(0.99, 1.01, 20_000)[:, None] * typical * side**2 * (0.02 + 0.9) / 2

    counts = digitise(half_lit, calibration, instrument, np.random.default_rng(0))

    measured = half_lit.mean(axis=0) / (to_readings(counts, calibration) - half_lit).std(axis=0)
    np.testing.assert_allclose(measured, snr or typical_snr(INSTRUMENT), rtol=0.03)


def test_snr_costs_dwell_time_as_photon_counting_says():
    def exposure_s(**change):
        return variant(INSTRUMENT, **change).scan.exposure_s

    assert exposure_s(snr=typical_snr(INSTRUMENT)) == pytest.approx(INSTRUMENT.scan.exposure_s)
    assert exposure_s(snr=4) / exposure_s(snr=2) == pytest.approx(2, rel=0.05)  # read noise
    assert exposure_s(snr=800) / exposure_s(snr=400) == pytest.approx(4, rel=0.05)  # shot noise
    assert exposure_s(side=8) == pytest.approx(exposure_s() / 4)


@pytest.mark.parametrize("side", [1, 3, 4, 6])
def test_bins_share_out_the_macro_pixel_at_every_m(side):
    for exposures in range(1, side**2 + 1):
        table = binning_masks(side, exposures).table[0, 0]
        assert (table.sum(axis=0) == 1).all()
        assert table.any(axis=(1, 2)).all()


def test_a_quarter_of_the_readings_bins_two_by_two():
    table = binning_masks(8, 16).table[0, 0]

    np.testing.assert_array_equal(table, np.kron(np.eye(16).reshape(16, 4, 4), np.ones((2, 2))))


def test_downlink_bits_are_those_of_the_packets(scene, tmp_path):
    design = make_design("walsh", INSTRUMENT)
    simulate(scene, INSTRUMENT, tmp_path / "a", start=datetime(2030, 1, 1, tzinfo=UTC))

    (outcome,) = evaluate(design, [scene], ["tv"])

    assert outcome.bits_per_sample == 8 * (tmp_path / "a").stat().st_size / (3 * 48 * 64)
    assert outcome.dwell_us == pytest.approx(4 * 200 / 16)


def test_readings_snr_and_design_each_buy_quality(scene):
    designs = plan(INSTRUMENT, [scene], [(4, 4), (4, 8)], ["random", "earth"], [20, 200])

    rows = tabulate([each for design in designs for each in evaluate(design, [scene], ["tv"])])

    psnr = {(row["masks"], row["exposures"], row["snr"]): row["psnr_db"] for row in rows}
    assert len(psnr) == 12
    assert psnr["earth", 8, 200] > psnr["earth", 4, 200] + 1
    assert psnr["earth", 8, 200] > psnr["earth", 8, 20] + 1
    assert psnr["earth", 4, 200] > psnr["random", 4, 200] + 0.5
    assert rows[-1]["over_binning_db"] == psnr["earth", 8, 200] - psnr["binning", 8, 200]
