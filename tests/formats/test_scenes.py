import numpy as np
import pytest
import rasterio
import rasterio.shutil
import xarray as xr

from cubeloom.errors import InputError
from cubeloom.formats import lazy
from cubeloom.formats.scenes import read_scene

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

CUBE = np.arange(1, 3 * 5 * 7 + 1, dtype="u2").reshape(3, 5, 7)
WAVELENGTH_NM = np.array([450.0, 560.0, 3900.0])
CLEAN = xr.DataArray(
    CUBE.astype("f4"), {"wavelength_nm": ("band", WAVELENGTH_NM)}, ("band", "y", "x")
)
NORTH_UP = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
SOUTH_UP = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, 10, 4e6)}
LABELS = {
    "tag": lambda raster, band, nm: raster.update_tags(band, wavelength=nm),
    "envi": lambda raster, band, nm: raster.update_tags(
        band, wavelength=nm / 1000, wavelength_units="Micrometers"
    ),
    "imagery": lambda raster, band, nm: raster.update_tags(
        band, ns="IMAGERY", CENTRAL_WAVELENGTH_UM=nm / 1000
    ),
    "description": lambda raster, band, nm: raster.set_band_description(band, f"B{band} ({nm} nm)"),
    "none": lambda raster, band, nm: raster.set_band_description(band, f"Band {band}"),
}


def save_geotiff(path, cube=CUBE, label="tag", **profile):
    with rasterio.open(path, "w", "GTiff", 7, 5, 3, dtype=cube.dtype, **profile) as raster:
        raster.write(cube)
        for band, nm in enumerate(WAVELENGTH_NM, start=1):
            LABELS[label](raster, band, nm)
    return path


@pytest.mark.parametrize(
    "arrays",
    [
        {"cube": CUBE, "wavelength_nm": WAVELENGTH_NM},
        {"cube": np.moveaxis(CUBE, 0, -1), "wavelength_nm": WAVELENGTH_NM},
        {"Cube": CUBE[::-1].astype(">f8"), "wavelength_um": WAVELENGTH_NM[::-1] / 1000},
        {"paviaU": CUBE, "wavelengths": WAVELENGTH_NM[:, None] * 1e-9},
    ],
)
def test_unlabelled_files_give_the_clean_scene(arrays, save_unlabelled):
    xr.testing.assert_equal(read_scene(save_unlabelled(arrays)), CLEAN)


def test_one_band_may_be_a_plain_image(save_unlabelled):
    scene = read_scene(save_unlabelled({"cube": CUBE[:1], "wavelength_nm": WAVELENGTH_NM[:1]}))

    xr.testing.assert_equal(scene, CLEAN[:1])


def test_a_labelled_cube_is_turned_band_first_and_north_up(save_labelled):
    saved = xr.Dataset(
        {"toa": (("lon", "lat", "wavelength"), CUBE[:, ::-1].T, {"units": "W m-2"})},
        {"lat": np.arange(5.0), "wavelength": ("wavelength", WAVELENGTH_NM / 1e3, {"units": "µm"})},
    )

    scene = read_scene(save_labelled(saved.astype("i2")))

    xr.testing.assert_equal(scene, CLEAN)
    assert scene.attrs["units"] == "W m-2"


def test_a_plain_row_index_does_not_flip_the_scene():
    saved = CLEAN.assign_coords(y=np.arange(5)).to_dataset(name="cube")

    xr.testing.assert_equal(read_scene(saved), CLEAN)


@pytest.mark.parametrize("label", ["tag", "envi", "imagery", "description"])
def test_geotiff_wavelengths_are_found(label, tmp_path):
    path = save_geotiff(tmp_path / "scène 1.tif", label=label, ENDIANNESS="BIG")

    xr.testing.assert_equal(read_scene(path), CLEAN)


def test_a_geotiff_is_scaled_masked_and_read_by_region(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "LAZY_FROM_SAMPLES", 10)
    path = save_geotiff(tmp_path / "a.tif", CUBE[:, ::-1], nodata=45, **SOUTH_UP)
    with rasterio.open(path, "r+") as raster:
        raster.scales, raster.offsets = [0.5] * 3, [2] * 3

    scene = read_scene(path)

    expected = CLEAN.where(CLEAN != 45) * 0.5 + 2
    xr.testing.assert_equal(scene, expected)
    xr.testing.assert_equal(scene[1:, 1:4:2, 2:], expected[1:, 1:4:2, 2:])


@pytest.mark.parametrize("place", [NORTH_UP, {}])
def test_gdals_bottom_up_netcdf_gives_the_clean_scene(place, tmp_path):
    rasterio.shutil.copy(save_geotiff(tmp_path / "a.tif", **place), tmp_path / "a.nc", "netCDF")

    xr.testing.assert_equal(read_scene(tmp_path / "a.nc"), CLEAN)


def test_wavelengths_are_never_invented(tmp_path):
    with pytest.raises(InputError, match="band 1 has no wavelength"):
        read_scene(save_geotiff(tmp_path / "a.tif", label="none"))
    with pytest.raises(InputError, match="Add `wavelength_nm`"):
        read_scene(CLEAN.drop_vars("wavelength_nm").to_dataset(name="cube"))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": CUBE, "b": CUBE}, "holds `a`, `b`.*Save the scene as `cube`"),
        ({"cube": CUBE[:2]}, "needs .band = 3"),
        ({"cube": np.where(CUBE == 9, -9999.0, CUBE)}, "mark for no data"),
    ],
)
def test_an_unclear_scene_is_refused(arrays, cause, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays, wavelength_nm=WAVELENGTH_NM)

    with pytest.raises(InputError, match=cause):
        read_scene(tmp_path / "a.npz")
