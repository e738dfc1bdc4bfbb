import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import uniform_filter

from cubeloom.errors import InputError
from cubeloom.instrument.cassi import bernoulli_aperture, blue_noise_aperture, simulate_cassi


@pytest.fixture
def scene():
    return xr.DataArray(
        np.random.default_rng(0).uniform(10, 90, (5, 24, 31)),
        dims=("band", "y", "x"),
        coords={"wavelength_nm": ("band", np.linspace(450, 650, 5))},
    )


def test_blue_noise_is_half_open_with_few_clumps_and_pairs_see_every_pixel():
    blue, white = (
        draw((3, 48, 64), np.random.default_rng(0)).astype(float)
        for draw in (blue_noise_aperture, bernoulli_aperture)
    )

    assert blue.mean(axis=(1, 2)) == pytest.approx(0.5, abs=0.01)
    assert uniform_filter(blue[0], 6).std() < 0.4 * uniform_filter(white[0], 6).std()
    assert np.all(blue[0] + blue[1] == 1)


def test_noise_follows_equation_7(scene):
    clean, noisy = (simulate_cassi(scene, shots=3, snr_db=snr) for snr in (np.inf, 20))

    noise = (noisy["frames"] - clean["frames"]).values
    snr_db = 20 * np.log10(np.linalg.norm(clean["frames"]) / np.linalg.norm(noise))
    assert snr_db == pytest.approx(20, abs=0.4)
    assert noise.std() == pytest.approx(noisy["noise_std"].item(), rel=0.05)


def test_a_dual_disperser_shears_the_code_and_not_the_scene(scene):
    measured = simulate_cassi(scene, dual_disperser=True, dispersion_step=2, snr_db=np.inf)

    aperture = measured["aperture"].values[0]
    assert measured["dispersion_step"] == 0
    np.testing.assert_array_equal(aperture[1, :, :-2], aperture[0, :, 2:])
    np.testing.assert_allclose(measured["frames"][0], (aperture * scene).sum("band"), rtol=1e-5)


def test_no_data_spoils_only_the_readings_that_see_it(scene):
    scene[2, 3, 4] = np.nan

    measured = simulate_cassi(scene, shots=2, aperture="blue-noise")

    assert np.argwhere(np.isnan(measured["frames"].values))[:, 1:].tolist() == [[3, 6]]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"dispersion_step": 0}, "tells the bands apart"),
        ({"aperture": "pink"}, "bernoulli or blue-noise"),
        ({"snr_db": np.nan}, "SNR"),
        ({"dispersion_step": 10**9}, "limit"),
    ],
)
def test_wrong_settings_are_refused(scene, wrong, message):
    with pytest.raises(InputError, match=message):
        simulate_cassi(scene, **wrong)
