import json

import numpy as np
import pytest
import xarray as xr
from skimage import metrics
from typer.testing import CliRunner

from cubeloom.cli.score import commands
from cubeloom.errors import InputError
from cubeloom.products.score import psnr_db, sam_deg, score, ssim


def scene(values, wavelength_nm=(450, 550, 650), **attrs):
    coords = {"wavelength_nm": ("band", list(wavelength_nm))}
    return xr.DataArray(values, coords, ("band", "y", "x"), attrs=attrs)


@pytest.fixture
def pair():
    rng = np.random.default_rng(3)
    truth = rng.random((3, 530, 21)).cumsum(axis=2) * [[[1]], [[40]], [[900]]]
    return truth * rng.normal(1, 0.1, truth.shape), truth


def test_psnr_and_ssim_agree_with_scikit_image(pair):
    for ours, theirs in [
        (psnr_db, metrics.peak_signal_noise_ratio),
        (ssim, metrics.structural_similarity),
    ]:
        expected = [theirs(b, a, data_range=b.max()) for a, b in zip(*pair, strict=True)]
        np.testing.assert_allclose(ours(*pair), expected, rtol=1e-9)


def test_the_spectral_angle_ignores_brightness():
    truth = np.ones((2, 600, 5))
    estimate = np.stack([np.arange(1.0, 601)[:, None] * np.ones(5), np.zeros((600, 5))])

    assert sam_deg(estimate, truth) == pytest.approx(45)


def test_gaps_and_padding_are_left_out(pair):
    estimate, truth = pair
    padded = np.pad(estimate, [(0, 0), (0, 2), (0, 3)], constant_values=1e6)
    padded[:, :100] = np.nan

    whole = score(scene(padded, macro_pixel_side=4), scene(truth), peak=50)

    part = score(scene(estimate[:, 100:]), scene(truth[:, 100:]), peak=50)
    assert whole.compared == pytest.approx(430 / 530)
    for name in ("psnr_db", "ssim", "sam_deg"):
        assert getattr(whole, name) == pytest.approx(getattr(part, name))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (scene(np.ones((3, 9, 8))), "has shape"),
        (scene(np.ones((3, 6, 9))), "has shape"),
        (scene(np.ones((3, 8, 8))), "has shape"),
        (scene(np.ones((3, 8, 9)), (450, 560, 650)), "550 nm, against 560 nm"),
        (scene(np.ones((3, 8, 9)), units="K"), "is in W, against K"),
        (scene(np.full((3, 8, 9), np.nan)), "no pixel has data"),
    ],
)
def test_unlike_cubes_are_not_scored(other, cause):
    with pytest.raises(InputError, match=cause):
        score(scene(np.ones((3, 8, 9)), units="W"), other)


def test_radiance_units_match_however_they_are_punctuated(pair):
    cube = scene(pair[0], units="W m-2 sr-1 um-1")

    assert score(cube, scene(pair[1], units="W/(m^2 sr \N{MICRO SIGN}m)")).compared == 1
    with pytest.raises(InputError, match=r"against 0\.01 W"):
        score(cube, scene(pair[1], units="0.01 W m-2 sr-1 um-1"))


def test_the_command_prints_a_table_or_strict_json(tmp_path):
    truth = np.full((1, 8, 9), 10.0)
    np.savez(tmp_path / "a.npz", cube=truth + 0.1)
    np.savez(tmp_path / "b.npz", cube=truth)
    files = [str(tmp_path / "a.npz"), str(tmp_path / "b.npz")]

    figures = json.loads(CliRunner().invoke(commands, [*files, "--json"]).output)

    assert figures["psnr_db"] == pytest.approx(40, abs=1e-3) and figures["sam_deg"] is None
    assert "PSNR 40.00 dB" in CliRunner().invoke(commands, files).output
