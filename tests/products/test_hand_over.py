import json
from datetime import UTC, datetime

import numpy as np
import pystac
import pytest
import rasterio
import rasterio.warp
import shapely
import xarray as xr
from compliance_checker.runner import CheckSuite, ComplianceChecker
from typer.testing import CliRunner

from cubeloom.cli.export import commands
from cubeloom.errors import InputError
from cubeloom.formats.cubes import new_cube, write_cube
from cubeloom.formats.geolocation import Pointing
from cubeloom.formats.measurements import READING_AXES, read_measurements
from cubeloom.formats.planck import RADIANCE_UNITS, planck_radiance
from cubeloom.formats.scenes import read_scene
from cubeloom.products.export import export
from cubeloom.products.stac import stac_catalog, stac_item

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

POINTING = Pointing(9.5, 0.02, 0.11, 1e-4)
TEMPERATURE_K = np.linspace(220, 800, 28)


def make_cube(pointing=POINTING):
    """A product with one gap and one thermal band; without pointing, a bench cube."""
    arrays = {
        "readings": (READING_AXES, np.ones((3, 5, 7, 2))),
        "masks": (("exposure", "i", "j"), np.ones((2, 4, 4))),
    }
    attrs = {}
    if pointing:
        arrays |= {
            "wavelength_nm": ("band", [470, 550, 3900]),
            "bandwidth_nm": ("band", [40, 40, 400]),
        }
        attrs = {"units": RADIANCE_UNITS, **pointing.to_attrs()}
        attrs |= {"time_coverage_start": "2026-03-01T12:00:00+01:00"}
    radiance = np.random.default_rng(0).uniform(20, 90, (3, 20, 28))
    radiance[2] = planck_radiance(np.linspace(3700, 4100, 2001)[:, None], TEMPERATURE_K).mean(0)
    radiance[:, 3, 4] = np.nan
    layers = {
        "radiance": radiance,
        "radiance_uncertainty": radiance / 100,
        "quality_flags": np.isnan(radiance),
    }
    metrics = {"completeness": [1, 0.5, 0.75], "estimated_psnr_db": [40, np.nan, 30]}
    measurements = read_measurements(xr.Dataset(arrays, attrs=attrs))
    return new_cube(measurements, layers, metrics, {"method": "tv", "revision": np.int64(2)})


@pytest.fixture
def exported(tmp_path):
    def run(cube, name, **options):
        write_cube(cube, tmp_path / "cube.zarr")
        export(tmp_path / "cube.zarr", tmp_path / name, **options)
        return tmp_path / name

    return run


@pytest.mark.parametrize(
    ("pointing", "kelvin"), [(POINTING, False), (POINTING, True), (None, False)]
)
def test_netcdf_passes_the_strict_cf_check(pointing, kelvin, exported):
    path = exported(make_cube(pointing), "cube.nc", brightness_temperature=kelvin)
    CheckSuite.load_all_available_checkers()

    assert ComplianceChecker.run_checker(str(path), ["cf:1.11"], 0, "strict") == (True, False)


@pytest.mark.parametrize(
    ("name", "address", "tag"),
    [("é 1.tif", "{}", "wavelength"), ("é 1.nc", "netcdf:{}:radiance", "NETCDF_DIM_band")],
)
def test_gdal_reads_back_values_wavelengths_no_data_and_place(name, address, tag, exported):
    cube = make_cube()
    path = exported(cube, name)

    with rasterio.open(address.format(path)) as raster:
        np.testing.assert_array_equal(raster.read(), cube.radiance)
        assert np.argwhere(raster.read_masks(1) == 0).tolist() == [[3, 4]]
        assert [float(raster.tags(band)[tag]) for band in raster.indexes] == [470, 550, 3900]
        place = rasterio.warp.transform(raster.crs, "EPSG:4326", *np.transpose([raster.xy(3, 27)]))

    expected = POINTING.locate(np.array([0.02 + 27.5e-4]), np.array([0.11 - 3.5e-4]))
    np.testing.assert_allclose(place, expected, atol=1e-6)
    np.testing.assert_array_equal(read_scene(path), cube.radiance)


def test_a_bench_layer_is_a_cog_with_no_place(exported):
    cube = make_cube(None)

    with rasterio.open(exported(cube, "flags.tif", layer="quality_flags")) as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert raster.crs is None and raster.nodata is None
        np.testing.assert_array_equal(raster.read(), cube.quality_flags)


def test_a_black_body_gives_its_temperature(exported):
    thermal = xr.load_dataset(exported(make_cube(), "t.nc", brightness_temperature=True))

    assert thermal.wavelength_nm.values.tolist() == [3900]
    np.testing.assert_allclose(thermal.brightness_temperature[0, 0], TEMPERATURE_K, atol=0.01)
    one_percent_k = 0.01 * TEMPERATURE_K**2 * 3.9 / 14388  # in Wien's approximation
    sigma = thermal.brightness_temperature_uncertainty[0, 0]
    np.testing.assert_allclose(sigma, one_percent_k, rtol=0.06)


@pytest.mark.parametrize(
    ("cube", "name", "options", "cause"),
    [
        (make_cube(None), "t.nc", {"brightness_temperature": True}, "radiance is not in"),
        (make_cube().isel(band=[0]), "t.nc", {"brightness_temperature": True}, "no band beyond"),
        (make_cube(), "a.tif", {"layer": "flags"}, "one of quality_flags, radiance"),
        (make_cube(), "a.png", {}, "must end in"),
    ],
)
def test_an_impossible_export_leaves_nothing(cube, name, options, cause, exported, tmp_path):
    with pytest.raises(InputError, match=cause):
        exported(cube, name, **options)

    assert [path.name for path in tmp_path.iterdir()] == ["cube.zarr"]


def test_the_command_overwrites_only_when_told(exported, tmp_path):
    path = exported(make_cube(), "a.tif")
    arguments = [str(tmp_path / "cube.zarr"), "-o", str(path), "--brightness-temperature"]

    assert "--overwrite" in str(CliRunner().invoke(commands, arguments).exception)
    assert len(read_scene(path)) == 3
    assert CliRunner().invoke(commands, [*arguments, "--overwrite"]).exit_code == 0
    assert read_scene(path).units == "K"


def test_the_catalogue_and_its_items_are_valid_stac(tmp_path):
    received = datetime(2026, 5, 1, tzinfo=UTC)
    assets = {"cube": "cube.zarr", "quicklook": "quicklook.png"}
    for name, cube in {"scan": make_cube(), "bench": make_cube(None)}.items():
        item = stac_item(cube, name, assets, "catalog.json", received)
        (tmp_path / f"{name}.json").write_text(json.dumps(item, allow_nan=False))
    (tmp_path / "catalog.json").write_text(
        json.dumps(stac_catalog("a", ["scan.json", "bench.json"]))
    )

    catalog = pystac.Catalog.from_file(tmp_path / "catalog.json")

    assert catalog.validate_all() == 2
    scan, bench = catalog.get_items()
    assert scan.datetime == datetime(2026, 3, 1, 11, tzinfo=UTC)
    assert scan.properties["cubeloom:estimated_psnr_db"] == 35
    assert [band.center_wavelength for band in scan.assets["cube"].ext.eo.bands] == [
        0.47,
        0.55,
        3.9,
    ]
    assert (bench.geometry, bench.datetime) == (None, received)


@pytest.mark.parametrize(
    ("pointing", "parts"),
    [
        (POINTING, 1),
        (Pointing(140.7, 0.06, 0.02, 2e-3), 2),  # across the antimeridian
        (Pointing(-137.0, -0.14, 0.02, 2e-3), 2),
        (Pointing(0, -0.25, 0.18, 1.8e-2), 1),  # the whole disc
        (Pointing(0, 0.05, 0.15, 2e-3), 1),  # partly in space
    ],
)
def test_the_footprint_holds_the_pixels_that_see_the_earth(pointing, parts):
    item = stac_item(make_cube(pointing), "a", {})
    outline = shapely.geometry.shape(item["geometry"])
    centres = pointing.coordinates(20, 28)
    x, y = np.meshgrid(*(centres[axis].values / pointing.satellite_height_m for axis in "xy"))
    longitude, latitude = pointing.locate(x, y)
    seen = np.isfinite(longitude)

    inside = shapely.contains_xy(outline, (longitude[seen] + 180) % 360 - 180, latitude[seen])

    assert inside.all() and outline.is_valid
    assert [part.exterior.is_ccw for part in shapely.get_parts(outline)] == [True] * parts
    assert (item["bbox"][0] > item["bbox"][2]) == (parts == 2)


def test_a_scan_of_space_has_no_footprint():
    assert stac_item(make_cube(Pointing(0, 0.16, 0.16, 1e-4)), "a", {})["geometry"] is None
