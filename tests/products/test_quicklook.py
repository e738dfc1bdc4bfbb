import numpy as np
import pytest
import xarray as xr
from PIL import Image, ImageColor

from cubeloom.formats.cubes import QualityFlag
from cubeloom.products import quicklook

pytestmark = pytest.mark.filterwarnings("error")


def cube_of(radiance, wavelength_nm=None):
    layer = xr.DataArray(np.asarray(radiance, "f4"), dims=("band", "y", "x"))
    flags = xr.zeros_like(layer, "u1")
    cube = xr.Dataset(
        {"radiance": layer, "radiance_uncertainty": layer / 50, "quality_flags": flags}
    )
    return cube.assign_coords(wavelength_nm=("band", wavelength_nm)) if wavelength_nm else cube


def test_each_colour_shows_its_own_wavelength():
    radiance = np.zeros((5, 4, 10))
    for band in range(5):
        radiance[band, :, 2 * band] = 1

    picture = quicklook.render(cube_of(radiance, [3900, 640, 470, 550, 850]), size=10)

    lit = [picture.getpixel((2 * band, 0)) for band in range(5)]
    assert lit == [(0, 0, 0), (255, 0, 0), (0, 0, 255), (0, 255, 0), (0, 0, 0)]


def test_one_band_is_grey_and_a_fire_does_not_darken_it():
    radiance = np.tile(np.linspace(1, 2, 60), (1, 40, 1))
    radiance[0, 5, 5] = 1e4

    pixels = np.asarray(quicklook.render(cube_of(radiance), size=120))

    assert pixels.shape == (80, 120, 3) and (pixels == pixels[..., :1]).all()
    assert 100 < np.median(pixels) < 150


def test_a_dead_band_does_not_blank_the_picture():
    cube = cube_of(np.random.default_rng(0).random((4, 6, 8)), [470, 550, 630, 670])
    cube.radiance[2] = np.nan

    picture = quicklook.render(cube.assign(completeness=("band", [1, 1, 0, 1])))

    assert picture.tobytes() == quicklook.render(cube.isel(band=[0, 1, 3])).tobytes()


def test_one_flagged_pixel_survives_shrinking():
    cube = cube_of(np.ones((2, 1100, 31)))
    cube.quality_flags[1, 1099, 30] = QualityFlag.ALARM | QualityFlag.MISSING

    picture = quicklook.render(cube, "coverage", size=110)

    assert picture.size == (4, 110)
    alarm = ImageColor.getrgb(quicklook.FLAG_COLOURS[QualityFlag.ALARM])
    assert np.argwhere((np.asarray(picture) == alarm).all(axis=2)).tolist() == [[109, 3]]


def test_the_uncertainty_scale_is_relative_and_fixed():
    cube = cube_of(np.full((1, 2, 3), 700))
    cube.radiance_uncertainty[0, 0] = 700 * np.array([0.003, 0.03, 0.3])

    top_row = np.asarray(quicklook.render(cube, "uncertainty", size=3))[0]

    expected = [ImageColor.getrgb(colour) for colour in quicklook.UNCERTAINTY_COLOURS[::2]]
    np.testing.assert_allclose(top_row, expected, atol=2)


@pytest.mark.parametrize("value", [np.nan, 0, 7])
def test_an_empty_or_flat_cube_still_has_its_pictures(value, tmp_path):
    quicklook.write_quicklooks(cube_of(np.full((3, 16, 32), value)), tmp_path)

    for name in quicklook.FILE_NAMES.values():
        with Image.open(tmp_path / name) as picture:
            assert picture.size == (512, 256) and len(picture.getcolors()) == 1
