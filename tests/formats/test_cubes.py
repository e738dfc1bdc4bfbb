import numpy as np
import pyproj
import pytest
import xarray as xr

from cubeloom.errors import InputError
from cubeloom.formats import planck
from cubeloom.formats.cubes import CubeWriter, QualityFlag, new_cube, open_cube, write_cube
from cubeloom.formats.geolocation import Pointing
from cubeloom.formats.measurements import READING_AXES, read_measurements

POINTING = Pointing(9.5, 0.02, 0.11, 1e-3)
METRICS, ATTRS = {"completeness": [1, 0.5]}, {"method": "tv", "fallback_reason": ""}


@pytest.fixture
def measurements():
    arrays = {
        "readings": (READING_AXES, np.ones((2, 5, 7, 3))),
        "masks": (("exposure", "i", "j"), np.ones((3, 4, 4))),
        "wavelength_nm": ("band", [500, 3900]),
    }
    attrs = {"units": planck.RADIANCE_UNITS, "granule_id": "g1", **POINTING.to_attrs()}
    return read_measurements(xr.Dataset(arrays, attrs=attrs))


@pytest.fixture
def layers():
    radiance, uncertainty = np.random.default_rng(0).random((2, 2, 20, 28), "f4")
    flags = np.zeros(radiance.shape, "u1")
    return {"radiance": radiance, "radiance_uncertainty": uncertainty, "quality_flags": flags}


@pytest.fixture
def store(measurements, layers, tmp_path):
    write_cube(new_cube(measurements, layers, METRICS, ATTRS), tmp_path / "cube.zarr", chunk=16)
    return tmp_path / "cube.zarr"


def test_a_new_cube_labels_its_layers_without_copying_them(measurements, layers):
    cube = new_cube(measurements, layers, METRICS, ATTRS)

    assert all(np.shares_memory(cube[name].values, layer) for name, layer in layers.items())
    assert cube.radiance.units == planck.RADIANCE_UNITS
    assert (cube.attrs["granule_id"], cube.attrs["method"]) == ("g1", "tv")


def test_bench_data_gets_no_place_and_no_units(measurements, layers):
    cube = new_cube(measurements.drop_attrs(), layers, METRICS, ATTRS)

    assert set(cube.coords) == {"wavelength_nm"}
    assert not {"grid_mapping", "standard_name"} & set(cube.radiance.attrs)


@pytest.mark.filterwarnings("error")
def test_a_cube_written_by_regions_is_the_whole_cube(measurements, layers, store, tmp_path):
    writer = CubeWriter(tmp_path / "tiled.zarr", measurements, chunk=16)
    for y0, x0 in [(16, 16), (0, 0), (0, 16), (16, 0)]:
        writer.write(y0, x0, {k: v[:, y0 : y0 + 16, x0 : x0 + 16] for k, v in layers.items()})

    finished = writer.finish(METRICS, ATTRS)

    expected = new_cube(measurements, layers, METRICS, ATTRS)
    for cube in (finished, xr.open_zarr(tmp_path / "tiled.zarr"), xr.open_zarr(store)):
        xr.testing.assert_identical(cube, expected)
        assert cube.quality_flags.dtype == np.uint8


def test_a_lost_chunk_reads_as_no_data(store):
    for name in ("radiance", "quality_flags"):
        (store / name / "c/1/0/0").unlink()

    cube = xr.open_zarr(store)

    assert np.isnan(cube.radiance[1, :16, :16]).all()
    np.testing.assert_array_equal(cube.quality_flags == QualityFlag.NO_DATA, cube.radiance.isnull())


@pytest.mark.parametrize("chunk", ["radiance/c/0/0/0", "wavelength_nm/c/0"])
def test_a_flipped_bit_never_reads_as_data(store, chunk):
    damaged = bytearray((store / chunk).read_bytes())
    damaged[-7] ^= 1
    (store / chunk).write_bytes(damaged)

    with pytest.raises(RuntimeError, match=r"checksum|corrupt"):
        open_cube(store).load()


def test_other_data_is_not_a_cube(measurements, tmp_path):
    measurements.to_netcdf(tmp_path / "m.nc")

    with pytest.raises(InputError, match="not a cube"):
        open_cube(tmp_path / "m.nc")


def test_scan_angles_land_where_proj_puts_the_grid_mapping(store):
    cube = open_cube(store)
    crs = pyproj.CRS.from_cf(cube[cube.radiance.grid_mapping].attrs)
    to_degrees = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True)

    located = POINTING.locate(np.array(0.02 + 27.5e-3), np.array(0.11 - 3.5e-3))

    np.testing.assert_allclose(located, to_degrees.transform(cube.x[27], cube.y[3]), atol=1e-7)
    assert np.isnan(POINTING.locate(np.array(0.16), np.array(0.0))).all()


def test_plancks_law_sums_to_stefan_boltzmann_and_inverts():
    wavelength_nm = np.geomspace(500, 1e6, 4000)
    radiance = planck.planck_radiance(wavelength_nm, 300)

    exitance = np.pi * np.trapezoid(radiance, wavelength_nm / 1000)

    assert exitance == pytest.approx(5.670374e-8 * 300**4, rel=1e-4)
    np.testing.assert_allclose(planck.brightness_temperature(wavelength_nm, radiance), 300)
    step = planck.planck_radiance(3900, 300.01) - planck.planck_radiance(3900, 299.99)
    assert planck.planck_slope(3900, 300) == pytest.approx(step / 0.02)
