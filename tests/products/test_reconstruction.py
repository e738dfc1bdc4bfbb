import numpy as np
import pytest
import xarray as xr
from scipy import stats

from cubeloom import reconstruct
from cubeloom.errors import InputError
from cubeloom.formats.cubes import QualityFlag
from cubeloom.instrument.masks import blue_noise_masks, walsh_masks
from cubeloom.models.deep_prior.settings import PriorSettings
from cubeloom.products.score import psnr_db

REAL = {"sigma": 0.7, "snr": 200, "leak": 0.05}
RNG = np.random.default_rng(5)


def psnr(cube, truth):
    estimate = cube["radiance"].values
    return psnr_db(estimate, truth[:, : estimate.shape[1], : estimate.shape[2]]).mean()


def psnr_of_means(truth, side):
    truth = truth[:, : truth.shape[1] // side * side, : truth.shape[2] // side * side]
    means = truth.reshape(len(truth), -1, side, truth.shape[2] // side, side).mean(axis=(2, 4))
    return psnr_db(np.kron(means, np.ones((side, side))), truth).mean()


def flagged(cube, flag):
    return cube["quality_flags"].values & flag > 0


@pytest.mark.parametrize("instrument", [{}, REAL])
def test_the_networks_beat_tv_and_tv_beats_the_macro_pixel_means(farmland, measure, instrument):
    measurements = measure(farmland, **instrument)
    cubes = {
        method: reconstruct(measurements, method) for method in ("tv", "ista-net-plus", "auto")
    }
    assert cubes["auto"].attrs["method"] == "ista-cube"
    assert not any(
        cube.attrs["fallback_reason"] or cube["quality_flags"].any() for cube in cubes.values()
    )
    by_tv = psnr(cubes["tv"], farmland)
    assert by_tv > psnr_of_means(farmland, 4) + 2
    assert min(psnr(cubes["auto"], farmland), psnr(cubes["ista-net-plus"], farmland)) > by_tv


@pytest.mark.parametrize(
    "masks",
    [
        RNG.integers(0, 2, (3, 3, 2, 2, 2)),
        RNG.integers(0, 2, (1, 2, 10, 5, 5)),
        RNG.integers(0, 2, (32, 42, 4, 3, 3)),
        RNG.random((2, 2, 7, 4, 4)),
        RNG.normal(size=(1, 1, 70, 17, 17)),
        RNG.choice([-1, 1], (4, 4, 24, 8, 8)),
        walsh_masks(8, 16).table,
        blue_noise_masks(4, 8).table,
    ],
    ids=["S=2", "S=5", "never repeating", "grey", "Gaussian", "signed", "Walsh", "blue noise"],
)
@pytest.mark.parametrize("instrument", [{}, {"sigma": 0.6, "snr": 300}], ids=["ideal", "real"])
def test_one_model_serves_any_masks(farmland, measure, masks, instrument):
    cube = reconstruct(measure(farmland, masks=masks, **instrument), "ista-cube")
    assert psnr(cube, farmland) > psnr_of_means(farmland, masks.shape[-1]) + 1
    assert cube.attrs["mask_check"] == "passed"


@pytest.mark.parametrize("method", ["tv", "auto"])
def test_more_readings_than_micro_pixels_give_the_scene_itself(farmland, measure, method):
    cube = reconstruct(measure(farmland, exposures=30), method)
    np.testing.assert_allclose(cube["radiance"], farmland, rtol=1e-4)


@pytest.mark.parametrize("shape", [(10, 388, 28), (1, 4, 4), (2, 4, 40), (200, 24, 32)])
def test_scenes_of_any_shape(farmland, measure, shape):
    mixing = np.random.default_rng(0).dirichlet(np.ones(5), shape[0])
    truth = np.pad(np.tensordot(mixing, farmland, 1), [(0, 0), (0, 300), (0, 0)], "symmetric")
    truth = truth[:, : shape[1], : shape[2]]
    cube = reconstruct(measure(truth, exposures=8, snr=2000))
    assert (cube["radiance"].shape, cube.attrs["method"]) == (shape, "ista-cube")
    assert psnr(cube, truth) > psnr_of_means(truth, 4)


@pytest.mark.parametrize("method", ["tv", "auto"])
@pytest.mark.parametrize(("gain", "offset"), [(1e-24, 0), (1e20, 0), (3, -20000)])
def test_scaling_or_offsetting_the_scene_does_the_same_to_the_result(
    farmland, measure, method, gain, offset
):
    plain = reconstruct(measure(farmland), method)
    moved = reconstruct(measure(gain * farmland + offset), method)
    np.testing.assert_allclose(
        (moved["radiance"].astype(float) - offset) / gain, plain["radiance"], rtol=1e-3
    )
    np.testing.assert_allclose(
        moved["estimated_rmse"].astype(float) / gain, plain["estimated_rmse"], rtol=1e-2
    )
    np.testing.assert_allclose(
        plain["radiance"].mean(("y", "x")), farmland.mean(axis=(1, 2)), rtol=2e-3
    )


@pytest.mark.parametrize("level", [0.0, 7.0])
def test_a_flat_scene_comes_back_flat(measure, level):
    cube = reconstruct(measure(np.full((3, 32, 48), level), sigma=0.7, leak=0.05))
    np.testing.assert_allclose(cube["radiance"], level, atol=1e-3)
    assert not cube["quality_flags"].any()


@pytest.mark.parametrize("method", ["tv", "auto"])
def test_tiles_leave_no_seams(farmland, measure, method, tmp_path):
    measurements = measure(farmland, period=3, **REAL)
    whole = reconstruct(measurements, method)
    tiled = reconstruct(measurements, method, tile_places=10, store=tmp_path / "cube.zarr")
    assert psnr(tiled, farmland) == pytest.approx(psnr(whole, farmland), abs=0.02)
    difference = (tiled["radiance"] - whole["radiance"]) / whole["estimated_rmse"]
    assert np.sqrt(np.square(difference[:, :, 38:42]).mean()) < 0.1
    for name in ("completeness", "residual", "estimated_rmse"):
        np.testing.assert_allclose(tiled[name], whole[name], rtol=0.02)


@pytest.mark.parametrize("method", ["tv", "ista-net-plus", "auto"])
def test_error_bars_cover_the_truth_as_often_as_claimed(farmland, measure, method):
    cube = reconstruct(measure(farmland, **REAL), method)
    error, sigma = np.abs(cube["radiance"].values - farmland), cube["radiance_uncertainty"].values
    assert 0.9 < np.mean(error <= 2 * sigma) < 0.99
    assert stats.spearmanr(error[2], sigma[2], axis=None)[0] > 0.3
    true_rmse = np.sqrt(np.mean(error**2, axis=(1, 2)))
    assert abs(np.mean(20 * np.log10(cube["estimated_rmse"] / true_rmse))) < 2


def test_calibration_uncertainty_widens_the_error_bars(farmland, measure):
    measurements = measure(farmland)
    plain = reconstruct(measurements, "tv")
    doubted = reconstruct(
        measurements.assign(calibration_uncertainty=("band", np.full(5, 0.1))), "tv"
    )
    expected = np.hypot(plain["radiance_uncertainty"], 0.1 * plain["radiance"])
    np.testing.assert_allclose(doubted["radiance_uncertainty"], expected, rtol=1e-5)


@pytest.mark.parametrize("tile_places", [None, 4])
def test_narrow_gaps_are_filled_and_wide_ones_are_not_invented(farmland, measure, tile_places):
    measurements = measure(farmland, **REAL)
    measurements["readings"][:, 3] = measurements["readings"][:, 10:17] = np.nan
    cube = reconstruct(measurements, tile_places=tile_places)
    lines = np.arange(96) // 4
    empty, filled = np.isin(lines, [12, 13, 14]), np.isin(lines, [3, 10, 11, 15, 16])
    assert (np.isnan(cube["radiance"].values) == empty[:, None]).all()
    assert (flagged(cube, QualityFlag.NO_DATA) == empty[:, None]).all()
    assert (flagged(cube, QualityFlag.FILLED) == filled[:, None]).all()
    sigma, error = cube["radiance_uncertainty"].values, np.abs(cube["radiance"].values - farmland)
    assert sigma[:, filled].mean() > 1.5 * sigma[:, 76:].mean()
    assert np.mean((error <= 2 * sigma)[:, filled]) > 0.85
    np.testing.assert_allclose(cube["completeness"], 16 / 24)


def test_places_under_dark_masks_are_gaps(farmland, measure):
    masks = np.random.default_rng(0).integers(0, 2, (24, 1, 6, 4, 4))
    masks[10:17] = 0
    cube, lines = reconstruct(measure(farmland, masks=masks), "tv"), np.arange(96)[:, None] // 4
    assert (np.isnan(cube["radiance"].values) == np.isin(lines, [12, 13, 14])).all()
    assert (flagged(cube, QualityFlag.FILLED) == np.isin(lines, [10, 11, 15, 16])).all()


@pytest.mark.parametrize("scale", [0, 1], ids=["dark", "zero-mean"])
def test_masks_that_cannot_measure_brightness_are_refused(farmland, measure, scale):
    masks = scale * (2.0 * walsh_masks(4, 8).table[:, :, 1:] - 1)
    with pytest.raises(InputError, match="Add an all-on exposure"):
        reconstruct(measure(farmland, masks=masks))


def test_a_band_that_saturates_or_dies_leaves_the_others_unharmed(farmland, measure):
    measurements = measure(farmland, **REAL)
    intact = reconstruct(measurements)
    readings = measurements["readings"].values
    flags = np.zeros(readings.shape, np.uint8)
    flags[1] = 2 * (readings[1] > np.percentile(readings[1], 90))
    readings[4] = np.nan
    cube = reconstruct(measurements.assign(reading_flags=(measurements["readings"].dims, flags)))
    assert np.isnan(cube["radiance"][4]).all()
    assert flagged(cube, QualityFlag.SATURATED).any(axis=(1, 2)).tolist() == [
        False,
        True,
        False,
        False,
        False,
    ]
    assert (
        psnr(cube.isel(band=slice(4)), farmland[:4])
        > psnr(intact.isel(band=slice(4)), farmland[:4]) - 0.4
    )


def test_noisier_readings_count_for_less(farmland, measure):
    measurements = measure(farmland, exposures=8)
    readings, rng = measurements["readings"], np.random.default_rng(0)
    noise_std = readings.values.mean() / np.where(rng.random(readings.shape[1:]) < 0.25, 20, 500)
    noise_std = np.broadcast_to(noise_std, readings.shape)
    measurements["readings"] = readings + noise_std * rng.normal(size=readings.shape)
    told = reconstruct(measurements.assign(noise_std=(readings.dims, noise_std)))
    averaged = reconstruct(measurements, noise_std=float(np.sqrt(np.mean(noise_std**2))))
    assert psnr(told, farmland) > psnr(averaged, farmland) + 1


def test_a_reading_with_a_huge_noise_counts_as_lost(farmland, measure):
    measurements = measure(farmland, snr=200)
    readings = measurements["readings"]
    disowned = readings.copy(data=np.random.default_rng(0).random(readings.shape) < 0.02)
    measurements["noise_std"] = measurements["noise_std"] * xr.ones_like(readings)
    lost = reconstruct(measurements.assign(readings=readings.where(~disowned)), "tv")
    measurements["noise_std"] = measurements["noise_std"].where(~disowned, 1e9)
    assert psnr(reconstruct(measurements, "tv"), farmland) > psnr(lost, farmland) - 0.1


def test_fires_keep_their_energy_and_stay_out_of_the_visible_bands(farmland, measure):
    scene = farmland.copy()
    scene[4] = 1 + 0.1 * (scene[0] / scene[0].mean() - 1)
    burning, fires = (
        scene.copy(),
        [(y + y // 16, x + x // 16) for y in (16, 32, 48, 64) for x in (16, 48, 80, 96)],
    )
    burning[4, *np.transpose(fires)] *= 50
    wavelengths = {"wavelength_nm": ("band", [500, 600, 700, 800, 3900])}
    before, after = (
        reconstruct(
            measure(cube, masks=walsh_masks(4, 8).table, **REAL).assign_coords(wavelengths)
        )["radiance"].values
        for cube in (scene, burning)
    )
    np.testing.assert_array_equal(after[:4], before[:4])
    for y, x in fires:
        around = np.s_[4, y // 4 * 4 - 4 : y // 4 * 4 + 8, x // 4 * 4 - 4 : x // 4 * 4 + 8]
        assert (after - scene)[around].sum() == pytest.approx(
            (burning - scene)[around].sum(), rel=0.1
        )


def test_a_feature_in_one_band_alone_survives(farmland, measure):
    scene = farmland.copy()
    scene[1, 40:44, 60:64] *= 1.25
    cube = reconstruct(measure(scene, **REAL))
    excess = (cube["radiance"].values - farmland)[:, 36:48, 56:68].sum(axis=(1, 2))
    assert excess[1] > 0.6 * (scene - farmland).sum()


@pytest.mark.parametrize("exposures", [1, 4])
@pytest.mark.parametrize("wrong", ["unrelated", "shifted"])
def test_the_wrong_mask_table_is_found_out(farmland, measure, exposures, wrong):
    measurements = measure(farmland, exposures=exposures, period=8, **REAL)
    assert reconstruct(measurements, "tv").attrs["mask_check"] == "passed"
    other = measure(farmland, exposures=exposures, period=8, seed=1)["masks"]
    masks = other if wrong == "unrelated" else measurements["masks"].roll(mask_column=1)
    cube = reconstruct(measurements.assign(masks=masks))
    assert cube.attrs["mask_check"] == "failed"
    assert flagged(cube, QualityFlag.POOR_FIT).all()


def test_one_mask_for_every_reading_cannot_be_checked(farmland, measure):
    cube = reconstruct(measure(farmland, exposures=1, period=1), "tv")
    assert cube.attrs["mask_check"] == "not run"


@pytest.mark.parametrize("scale", [255, 1 / 16])
def test_the_unit_of_the_masks_changes_nothing(farmland, measure, scale):
    given = measure(farmland[:, :48, :64], snr=100)
    scaled = given.assign({name: scale * given[name] for name in given.data_vars})
    expected, found = reconstruct(given), reconstruct(scaled)
    for name in ("radiance", "radiance_uncertainty"):
        np.testing.assert_allclose(found[name], expected[name], rtol=2e-3)


def test_the_noise_of_bench_data_is_found_from_left_out_readings(farmland, measure):
    measurements = measure(farmland, exposures=8, snr=60)
    unlabelled = measurements.drop_vars("noise_std")
    exact, found = reconstruct(unlabelled), reconstruct(unlabelled, noise_std="auto")
    assert "exact" in exact.attrs["noise_model"]
    assert psnr(found, farmland) > max(
        psnr(exact, farmland) + 1, psnr(reconstruct(measurements), farmland) - 1
    )


def test_the_deep_prior_runs_on_macro_pixel_readings(farmland, measure):
    truth = farmland[:, :48, :64]
    cube = reconstruct(measure(truth, **REAL), "deep-prior", prior=PriorSettings(iterations=40))
    assert cube.attrs["method"] == "deep-prior"
    assert psnr(cube, truth) > psnr_of_means(truth, 4) + 1.5


def test_a_streamed_cube_equals_the_one_in_memory(farmland, measure, tmp_path):
    measurements = measure(farmland, **REAL)
    measurements.to_zarr(tmp_path / "in.zarr", consolidated=False)
    reconstruct(tmp_path / "in.zarr", "tv", store=tmp_path / "out.zarr")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "out.zarr"), reconstruct(measurements, "tv"))
    with pytest.raises(InputError, match="already exists"):
        reconstruct(measurements, store=tmp_path / "out.zarr")


@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "magic"},
        {"device": "tpu"},
        {"noise_std": -1},
        {"noise_std": "loud"},
        {"tile_places": 0},
    ],
)
def test_a_bad_argument_is_named(farmland, measure, arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        reconstruct(measure(farmland), **arguments)
