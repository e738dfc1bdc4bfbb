import tomllib

import numpy as np
import pytest
import tomli_w

from cubeloom.errors import InputError
from cubeloom.instrument.calibration import load_calibration, nominal_calibration, parse_calibration
from cubeloom.instrument.description import (
    Band,
    Instrument,
    default_instrument,
    load_instrument,
    parse_instrument,
)
from cubeloom.instrument.masks import instrument_masks, random_masks

NOMINAL = nominal_calibration(default_instrument())


def test_the_default_is_surprise_like_and_survives_its_file():
    instrument = default_instrument()

    assert [band.width_nm for band in instrument.bands if not band.is_thermal] == [40] * 10
    assert (len(instrument.bands), instrument.side, instrument.exposures) == (12, 4, 8)
    assert parse_instrument(instrument.to_toml(), "file") == instrument


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sied = 4", "sied: unknown key"),
        ("side = 4000", "side: .*64, not 4000"),
        ("side = true", "side: .*not True"),
        ("side = 4\nSIDE = 8", "twice"),
        ("[detector]\nadc_bits = 'many'", "detector.adc_bits"),
        ("[detector]\ndark_counts = [1, 2]", "detector.dark_counts has 2 values for 12 bands"),
        ("[mirrors]\nalpha = 0.95", "alpha must be below beta, but band #1"),
        ("[mirrors]\nalpha = nan", "mirrors.alpha #1: .*finite"),
        ("[mirrors]\nalpha = 0,02", "not valid TOML.*line 2"),
        ("[[bands]]\nwavelength_nm = 0.55", "bands #1.wavelength_nm"),
        ("[[bands]]\nwavelength_nm = 600\n[[bands]]\nwavelength_nm = 500", "rising"),
        ("[[optics]]\nkind = 'prism'", "optics #1.*prism"),
        ("[[optics]]\nkind = 'throughput'\nvalues = [[1, 1], [1, 1]]", "optics #1.*4 x 4"),
        ("[[optics]]\nkind = 'kernel'\nvalues = [[1, 1], [1, 1]]", "optics #1.*odd"),
        ("[[optics]]\nkind = 'kernel'\nvalues = [[1, 1, 1], [1]]", "optics #1"),
        ("[masks]\nkind = 'file'", "masks: .*go together"),
        ("", "sets nothing"),
    ],
)
def test_a_wrong_instrument_file_is_refused_by_its_key(text, message):
    with pytest.raises(InputError, match=f"^mine.toml: .*{message}"):
        parse_instrument(text, "mine.toml")


def test_a_windows_file_in_other_letter_case_reads_the_same(tmp_path):
    text = "side = 8\n[masks]\nkind = 'random'\n[[optics]]\nkind = 'smear'\nlength = 1\n"
    (tmp_path / "a.toml").write_text(text.upper(), encoding="utf-8-sig", newline="\r\n")

    assert load_instrument(tmp_path / "a.toml") == parse_instrument(text, "clean")


def test_a_mask_file_is_found_beside_the_instrument_file(tmp_path):
    masks = random_masks(4, 8, seed=9)
    (tmp_path / "mine.npz").write_bytes(masks.to_bytes())
    (tmp_path / "a.toml").write_text("[masks]\nkind = 'file'\nfile = 'mine.npz'")

    assert instrument_masks(load_instrument(tmp_path / "a.toml")).digest == masks.digest


@pytest.mark.parametrize(
    ("response", "variance"),
    [
        ("rectangular", 40**2 / 12),
        ("gaussian", (40 / 2.3548) ** 2),
        ([(560, 0), (600, 1), (610, 0.75), (640, 0)], 40**2 / 6),
    ],
)
def test_a_response_has_its_centre_and_width(response, variance):
    wavelength_nm, weight = Band(wavelength_nm=600, response=response).sampled_response()

    assert weight @ wavelength_nm == pytest.approx(600, abs=0.2)
    assert weight @ (wavelength_nm - 600) ** 2 == pytest.approx(variance, rel=0.03)


def edited(**changes):
    return tomli_w.dumps(tomllib.loads(NOMINAL.to_toml()) | changes)


def test_a_calibration_is_identified_by_its_numbers_alone():
    def digest(**changes):
        return parse_calibration(edited(**changes), "file", Instrument()).digest

    assert digest(note="checked again", alpha=0.02, dark=[100] * 12) == NOMINAL.digest
    assert digest(alpha=0.021) != NOMINAL.digest


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"alpha": [0.02]}, "alpha has 1 values for 12 bands"),
        ({"alpha": [0.02] * 4 + [0.95] * 8}, "band #5 has 0.95 and 0.9"),
        ({"beta": [90] * 12}, "beta #1"),
        ({"wavelength_nm": (np.array(NOMINAL.wavelength_nm) / 1000).tolist()}, "is 0.47, but"),
        ({"uncertainty": {"beta": [1, 2]}}, "uncertainty.beta has 2 values"),
        ({"optics": [{"kind": "gaussian", "sigma": [1, 2]}]}, r"optics #1 \(gaussian\): sigma"),
    ],
)
def test_a_wrong_calibration_is_refused_by_its_key(changes, message, tmp_path):
    (tmp_path / "lab.toml").write_text(edited(**changes))

    with pytest.raises(InputError, match=f"lab.toml: .*{message}"):
        load_calibration(tmp_path / "lab.toml", Instrument())
