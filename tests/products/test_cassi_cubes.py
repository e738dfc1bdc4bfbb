import sys

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import cubeloom
from cubeloom.errors import InputError, MethodError, MissingExtraError
from cubeloom.formats.cubes import QualityFlag
from cubeloom.formats.measurements import ReadingFlag
from cubeloom.instrument.cassi import simulate_cassi
from cubeloom.models import cassi_tv
from cubeloom.models.deep_prior.settings import PriorSettings


@pytest.fixture(scope="module")
def scene():
    """Shaded patches of four materials."""
    rng = np.random.default_rng(0)
    material = gaussian_filter(rng.standard_normal((4, 48, 60)), (0, 6, 6)).argmax(axis=0)
    spectra = gaussian_filter(rng.uniform(0, 100, (6, 4)), (1, 0))
    shade = 1 + 2 * gaussian_filter(rng.standard_normal((48, 60)), 2.5)
    return xr.DataArray(
        gaussian_filter(spectra[:, material] * shade, (0, 0.7, 0.7)),
        dims=("band", "y", "x"),
        coords={"wavelength_nm": ("band", np.linspace(450, 650, 6))},
    )


@pytest.fixture
def measured(scene):
    return simulate_cassi(scene).copy(deep=True)


def tv(measurements, **options):
    return cubeloom.reconstruct(measurements, method="tv", **options)


def rmse(cube, scene):
    return np.sqrt(np.nanmean((cube["radiance"].values - scene.values) ** 2))


@pytest.mark.parametrize(
    "imager",
    [
        {},
        {"snr_db": 20},
        {"shots": 3, "dispersion_step": -2},
        {"aperture": "blue-noise", "snr_db": np.inf},
        {"dual_disperser": True, "shots": 2},
        {"coloured": True},
    ],
)
def test_tv_recovers_the_scene_within_its_error_bars(scene, imager):
    cube = tv(simulate_cassi(scene, **imager))

    errors = np.abs(cube["radiance"].values - scene.values)
    assert rmse(cube, scene) < 0.4 * scene.std()
    assert 0.88 < np.mean(errors <= 2 * cube["radiance_uncertainty"].values) < 0.998
    assert 0.5 < cube["estimated_rmse"].mean() / rmse(cube, scene) < 2
    assert cube.attrs["mask_check"] == "passed"
    assert np.mean(cube["quality_flags"].values == 0) > 0.99


def test_auto_takes_the_deep_prior_which_beats_tv(scene, measured):
    pytest.importorskip("torch")

    cube = cubeloom.reconstruct(measured)

    assert (cube.attrs["method"], cube.attrs["fallback_reason"]) == ("deep-prior", "")
    assert rmse(cube, scene) < rmse(tv(measured), scene)


def test_auto_drops_a_deep_prior_that_predicts_worse_than_tv(measured):
    pytest.importorskip("torch")
    untrained = PriorSettings(recipe="published", iterations=2)

    cube = cubeloom.reconstruct(measured, prior=untrained)
    named = cubeloom.reconstruct(measured, method="deep-prior", prior=untrained)

    assert (cube.attrs["method"], named.attrs["method"]) == ("tv", "deep-prior")
    assert "left-out" in cube.attrs["fallback_reason"]


def test_without_torch_auto_says_why_it_took_tv_and_a_named_method_fails(measured, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)

    cube = cubeloom.reconstruct(measured)

    assert cube.attrs["method"] == "tv"
    assert "torch" in cube.attrs["fallback_reason"]
    with pytest.raises(MissingExtraError):
        cubeloom.reconstruct(measured, method="deep-prior")


def test_a_whiskbroom_network_is_swapped_only_with_fallback(measured):
    with pytest.raises(MethodError, match="does not cover CASSI"):
        cubeloom.reconstruct(measured, method="ista-cube")
    assert cubeloom.reconstruct(measured, method="ista-cube", fallback=True).attrs["method"] == "tv"


@pytest.mark.parametrize("snr_db", [20, 30])
def test_the_noise_is_estimated_where_the_file_has_none(scene, snr_db):
    measured = simulate_cassi(scene, snr_db=snr_db)

    cube = tv(measured.drop_vars("noise_std"))

    assert cube.attrs["noise_std"] == pytest.approx(measured["noise_std"].item(), rel=0.35)


def test_a_shot_known_to_be_noisy_counts_for_less(scene):
    measured = simulate_cassi(scene, shots=2, snr_db=np.inf).copy(deep=True)
    stds = xr.DataArray([1.0, 30.0], dims="shot")
    noise = np.random.default_rng(1).standard_normal(measured["frames"].shape)
    measured["frames"] += stds.values[:, None, None] * noise

    assert rmse(tv(measured.assign(noise_std=stds)), scene) < 0.8 * rmse(tv(measured), scene)


@pytest.mark.parametrize(("light", "transmittance"), [(1e-24, 1), (1e20, 255)])
def test_the_result_does_not_depend_on_units(measured, light, transmittance):
    measured = measured.drop_vars("noise_std")
    scaled = measured.assign(
        frames=measured["frames"] * light * transmittance,
        aperture=measured["aperture"] * transmittance,
    )

    cube, expected = tv(scaled), tv(measured)

    for name in ("radiance", "radiance_uncertainty"):
        np.testing.assert_allclose(cube[name] / light, expected[name], atol=0.05)


def test_dead_pixels_are_filled_and_flagged_and_wide_gaps_are_not_invented(scene, measured):
    flags = xr.zeros_like(measured["frames"], np.uint8)
    flags[0, 5, 10] = ReadingFlag.SATURATED.value
    measured["frames"][0, 8, 20] = np.nan
    measured["frames"][0, 24:40] = np.nan

    cube = tv(measured.assign(reading_flags=flags))

    quality, sigma = cube["quality_flags"].values, cube["radiance_uncertainty"].values
    assert quality[3, 5, 7] == QualityFlag.SATURATED | QualityFlag.FILLED
    assert quality[3, 8, 17] == QualityFlag.MISSING | QualityFlag.FILLED
    assert quality[3, 8, 20] == 0
    np.testing.assert_array_equal(cube["radiance"].isnull(), quality & QualityFlag.NO_DATA > 0)
    assert np.flatnonzero(cube["radiance"].isnull().any(["band", "x"])).tolist() == [*range(28, 36)]
    assert sigma[:, 27].mean() > 1.2 * sigma[:, 20].mean()
    np.testing.assert_allclose(cube["completeness"], 2 / 3, atol=0.001)
    assert rmse(cube, scene) < 0.5 * scene.std()


@pytest.mark.parametrize("shift", [{"y": 1}, {"x": 20}])
def test_a_misplaced_aperture_is_caught(measured, shift):
    cube = tv(measured.assign(aperture=measured["aperture"].roll(shift)))

    assert cube.attrs["mask_check"] == "failed"
    assert np.all(cube["quality_flags"].values & QualityFlag.POOR_FIT)


def test_settings_picked_on_strips_serve_the_whole_scene(scene, measured, monkeypatch):
    whole = tv(measured)
    monkeypatch.setattr(cassi_tv, "TRIAL_SAMPLES", scene.size // 2)

    assert rmse(tv(measured), scene) < 1.1 * rmse(whole, scene)


def test_dark_frames_give_a_dark_cube(measured):
    dark = measured.assign(frames=0 * measured["frames"]).drop_vars("noise_std")

    cube = cubeloom.reconstruct(dark, prior=PriorSettings(iterations=30))

    np.testing.assert_allclose(cube["radiance"], 0, atol=1e-6)


def test_a_shut_aperture_is_refused(measured):
    with pytest.raises(InputError, match="only 0 readings"):
        tv(measured.assign(aperture=0 * measured["aperture"]))


def test_calibration_uncertainty_widens_the_error_bars(measured):
    plain = tv(measured)
    doubted = tv(measured.assign(calibration_uncertainty=("band", np.full(6, 0.5))))
    expected = np.hypot(plain["radiance_uncertainty"], 0.5 * plain["radiance"])
    np.testing.assert_allclose(doubted["radiance_uncertainty"], expected, rtol=1e-4)


def test_a_reading_without_its_noise_is_refused(measured):
    noise_std = xr.ones_like(measured["frames"])
    noise_std[0, 20] = np.nan
    with pytest.raises(InputError, match="noise_std"):
        tv(measured.assign(noise_std=noise_std))
