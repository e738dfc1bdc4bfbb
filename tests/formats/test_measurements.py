import hashlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from cubeloom.errors import InputError
from cubeloom.formats import lazy
from cubeloom.formats.measurements import (
    READING_AXES,
    ReadingFlag,
    cube_shape,
    read_measurements,
    write_measurements,
)

BENCH = Path(__file__).parents[3] / "shared/data/bench"
MASK_AXES = ("mask_row", "mask_column", "exposure", "micro_y", "micro_x")


def whiskbroom(bands=3, exposures=5, table=(2, 3)):
    rng = np.random.default_rng(1)
    return xr.Dataset(
        {
            "readings": (READING_AXES, rng.integers(0, 900, (bands, 6, 7, exposures)).astype("f4")),
            "masks": (MASK_AXES, rng.integers(0, 2, (*table, exposures, 4, 4)).astype("f4")),
            "alpha": ("band", rng.uniform(0, 0.1, bands).astype("f4")),
            "noise_std": ("band", rng.uniform(1, 2, bands).astype("f4")),
            "psf": (("band", "psf_y", "psf_x"), rng.random((bands, 3, 5), "f4")),
            "throughput": (("band", "micro_y", "micro_x"), rng.random((bands, 4, 4), "f4")),
        },
        {"wavelength_nm": ("band", 450 + 40.0 * np.arange(bands))},
    )


def cassi(shots=1, coloured=False, step=2):
    rng = np.random.default_rng(2)
    aperture = xr.Variable(("shot", "band", "y", "x"), rng.random((shots, 3, 5, 8), "f4"))
    return xr.Dataset(
        {
            "frames": (("shot", "y", "detector_x"), rng.random((shots, 5, 8 + 2 * step), "f4")),
            "aperture": aperture if coloured else aperture[:, 0],
            "dispersion_step": step,
        },
        {"wavelength_nm": ("band", [450.0, 500.0, 550.0])},
    )


def arrays_of(dataset):
    return {name: variable.values for name, variable in dataset.variables.items()}


@pytest.fixture
def read_npz(tmp_path):
    def read(dataset, drop=(), **changes):
        np.savez(tmp_path / "bench.npz", **arrays_of(dataset.drop_vars(drop)) | changes)
        return read_measurements(tmp_path / "bench.npz")

    return read


@pytest.mark.parametrize(
    "clean",
    [
        whiskbroom(),
        whiskbroom(bands=1, table=(1, 1)),
        whiskbroom(exposures=1),
        whiskbroom(bands=1, exposures=1, table=(1, 1)),
        whiskbroom(exposures=4, table=(1, 1)),
        cassi(),
        cassi(shots=3),
        cassi(coloured=True, step=0),
    ],
)
def test_axes_of_length_one_may_be_dropped(clean, save_unlabelled):
    read = read_measurements(save_unlabelled(arrays_of(clean) | {"units": "W m-2"}))

    xr.testing.assert_equal(read, clean)
    assert read.attrs["units"] == "W m-2"


def test_named_axes_may_come_in_any_order_and_spelling(save_labelled):
    clean = whiskbroom()
    renamed = clean.rename(band="Wavelength", column="col", micro_y="sy", micro_x="sx")

    xr.testing.assert_equal(read_measurements(save_labelled(renamed.transpose())), clean)


def test_a_spare_time_axis_and_index_coordinates_change_nothing():
    clean = whiskbroom()
    saved = clean.assign_coords(row=np.arange(6)).expand_dims(time=[0])

    xr.testing.assert_equal(read_measurements(saved), clean)


@pytest.mark.parametrize("dtype", ["u2", ">i4", ">f8", "f2"])
def test_any_real_type_reads_as_float32(dtype, read_npz):
    clean = whiskbroom()
    readings = np.asfortranarray(clean.readings.values.astype(dtype))

    read = read_npz(clean, readings=readings, masks=clean.masks.values > 0)

    xr.testing.assert_equal(read, clean)
    assert read.readings.dtype == read.masks.dtype == np.float32


def test_descending_micrometres_give_the_clean_bands(read_npz):
    clean = whiskbroom()
    flipped = clean.isel(band=slice(None, None, -1))

    read = read_npz(flipped, wavelength_nm=(flipped.wavelength_nm.values / 1000).astype("f4"))

    xr.testing.assert_equal(read, clean)


def test_cassi_bands_keep_the_order_that_sets_their_shift(read_npz):
    read = read_npz(cassi(), wavelength_nm=[550, 500, 450])

    assert read.wavelength_nm.values.tolist() == [550, 500, 450]


def test_one_value_or_kernel_holds_for_every_band(read_npz):
    kernel = np.arange(1.0, 10).reshape(3, 3)

    read = read_npz(whiskbroom(), noise_std=0.5, psf=kernel)

    assert read.noise_std.values.tolist() == [0.5] * 3
    np.testing.assert_array_equal(read.psf, [kernel] * 3)


def test_numbers_saved_as_attributes_are_used():
    clean = cassi()
    saved = clean.drop_vars("dispersion_step").assign_attrs(dispersion_step=2, noise_std=0.25)

    xr.testing.assert_equal(read_measurements(saved), clean.assign(noise_std=0.25))


def test_packed_integers_are_unpacked_and_fill_values_are_missing(save_labelled):
    clean = whiskbroom()
    clean.readings[1, 2, 3, 4] = np.nan
    packing = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 10, "_FillValue": -9999}

    read = read_measurements(save_labelled(clean, encoding={"readings": packing}))

    xr.testing.assert_equal(read, clean)


@pytest.mark.parametrize(
    ("mark", "extra"), [(-9999, {"nodata": -9999}), (np.inf, {}), (9.96921e36, {}), (-3.4e38, {})]
)
def test_marks_for_no_data_become_nan(mark, extra, read_npz):
    clean = whiskbroom()
    clean.readings[1, 2, 3, 4] = np.nan

    xr.testing.assert_equal(read_npz(clean, readings=clean.readings.fillna(mark), **extra), clean)


def test_a_flagged_reading_is_dropped_without_touching_the_callers_array():
    given = whiskbroom()
    given["reading_flags"] = xr.zeros_like(given.readings, "u1")
    given.reading_flags[0, 1, 2, 3] = ReadingFlag.SATURATED

    read = read_measurements(given)

    assert np.argwhere(np.isnan(read.readings.values)).tolist() == [[0, 1, 2, 3]]
    assert np.isfinite(given.readings).all()


def test_a_clean_dataset_is_not_copied():
    clean = whiskbroom()

    assert np.shares_memory(read_measurements(clean).readings.values, clean.readings.values)


def test_large_arrays_are_read_by_region(monkeypatch, save_labelled):
    monkeypatch.setattr(lazy, "LAZY_FROM_SAMPLES", 100)
    clean = whiskbroom()
    saved = clean.copy(deep=True)
    saved.readings[0, 5, 6, 0] = -9999  # refused, but only once it is read
    region = {"row": slice(1, 4), "column": 2}

    read = read_measurements(save_labelled(saved.isel(band=[2, 0, 1]).transpose()))

    xr.testing.assert_equal(read.isel(region), clean.isel(region))
    xr.testing.assert_equal(read_measurements(read).isel(region), clean.isel(region))
    with pytest.raises(InputError, match="mark for no data"):
        read.load()


@pytest.mark.parametrize(
    ("drop", "changes", "cause"),
    [
        ("masks", {"mask": np.ones((5, 4, 4))}, "`mask`.*needs either `readings` and `masks`"),
        ("noise_std", {"noise_sigma": 1}, "Rename it `noise_std`"),
        ("throughput", {"troughput": 1}, "Rename it `throughput`"),
        ("psf", {"blur_kernel": 1}, "Rename it `psf`"),
        ((), {"Alpha": 0}, "both `alpha` and `Alpha`"),
        ((), {"masks": np.ones((4, 4, 5))}, "`masks` has shape .4, 4, 5.*exposure = 5"),
        ((), {"masks": np.ones((5, 16))}, "`masks` has shape"),
        ((), {"masks": np.ones((2, 5, 4, 4))}, "could be .*mask_row = 2"),
        ((), {"masks": np.full((5, 4, 4), np.nan)}, "`masks` .* not finite"),
        ((), {"readings": np.ones((3, 7, 5))}, "could be .*row = 1"),
        ((), {"readings": np.ones((3, 0, 7, 5))}, "none of them empty"),
        ((), {"readings": np.ones((3, 6, 7, 5), complex)}, "complex128"),
        ((), {"readings": np.full((3, 6, 7, 5), 1e-50)}, "too faint"),
        ((), {"alpha": np.zeros(4)}, "`alpha` has shape .4,., but needs .band = 3"),
        ((), {"alpha": [0, 1, 0]}, "not below `beta` in band 2"),
        ((), {"alpha": np.array([{}, {}, {}])}, "cannot be read"),
        ((), {"noise_std": -1}, "not zero or more"),
        ((), {"psf": np.ones((4, 4))}, "odd sides"),
        ((), {"wavelength_nm": [1, 2, 3]}, "not optical wavelengths"),
        ((), {"wavelength_nm": [450, 490, 3.9]}, "in one unit"),
        ((), {"time_coverage_start": "01/02/2026"}, "ISO 8601"),
    ],
)
def test_bad_input_is_refused_with_file_and_cause(drop, changes, cause, read_npz):
    with pytest.raises(InputError, match=rf"bench\.npz: .*{cause}"):
        read_npz(whiskbroom(), drop, **changes)


@pytest.mark.parametrize(
    ("given", "changes", "cause"),
    [
        (cassi(), {"dispersion_step": 1}, "12 wide.* fills 10"),
        (cassi(), {"dispersion_step": 1.5}, "whole number"),
        (cassi(step=0), {}, "nothing tells the bands apart"),
    ],
)
def test_cassi_geometry_must_add_up(given, changes, cause, read_npz):
    with pytest.raises(InputError, match=cause):
        read_npz(given, **changes)


def test_an_unrelated_variable_is_reported_and_recorded(read_npz, caplog):
    read = read_npz(whiskbroom(), "alpha", lamp_current=3.0, ALPHA=0.125)

    assert read.alpha.values.tolist() == [0.125] * 3
    assert read.attrs["unused_variables"] == "lamp_current"
    assert "not used: lamp_current" in caplog.text


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".nc", ".zarr"])
@pytest.mark.parametrize("clean", [whiskbroom(), cassi(shots=2, coloured=True)])
def test_written_files_read_back_and_are_not_overwritten(clean, suffix, tmp_path):
    path = tmp_path / f"out{suffix}"
    write_measurements(clean.assign_attrs(units="K"), path)

    with pytest.raises(InputError, match="--overwrite"):
        write_measurements(clean, path)
    read = read_measurements(path)

    xr.testing.assert_equal(read, clean)
    assert read.attrs["units"] == "K"
    if path.is_file():
        assert read.attrs["input_sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()


def test_reading_an_npz_loads_no_other_file_library(tmp_path):
    np.savez(tmp_path / "a.npz", **arrays_of(whiskbroom()))
    script = (
        "import sys, cubeloom.formats.cubes, cubeloom.formats.measurements as m;"
        "m.read_measurements('a.npz');"
        "assert not {'zarr', 'matplotlib', 'h5py', 'rasterio', 'netCDF4'} & {*sys.modules}"
    )

    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0


@pytest.mark.skipif(not BENCH.is_dir(), reason="needs the bench data")
def test_real_bench_files_read():
    shapes = {cube_shape(read_measurements(path)) for path in BENCH.glob("*.npz")}

    assert shapes == {(1, 264, 264), (28, 660, 660)}


@pytest.mark.filterwarnings("ignore:Duplicate dimension names")
def test_both_sides_of_a_mask_may_share_one_axis_name(tmp_path):
    clean = whiskbroom()
    masks = (*MASK_AXES[:3], "S", "S"), clean.masks.values
    clean.assign(masks=masks).to_netcdf(tmp_path / "a.nc")

    xr.testing.assert_equal(read_measurements(tmp_path / "a.nc"), clean)


def test_radiance_units_get_the_spelling_that_temperatures_need():
    given = whiskbroom().assign_attrs(units="[W/m2/sr/um]")

    assert read_measurements(given).units == "W m-2 sr-1 um-1"


def test_a_dict_of_arrays_reads_as_its_file_does(tmp_path):
    from scipy.io import loadmat

    write_measurements(whiskbroom(), tmp_path / "bench.mat")

    from_dict = read_measurements(loadmat(tmp_path / "bench.mat"))

    xr.testing.assert_equal(from_dict, read_measurements(tmp_path / "bench.mat"))
    assert "unused_variables" not in from_dict.attrs


def test_a_bare_array_is_refused_with_what_to_give_instead():
    with pytest.raises(InputError, match="a dict of named arrays"):
        read_measurements(np.ones((4, 5, 6)))


def test_a_dict_keeps_its_arrays_masks_and_axis_names():
    clean = whiskbroom()[["readings", "masks"]].drop_vars("wavelength_nm")
    clean["readings"][1, 2, 3, 4] = np.nan
    masked = np.ma.masked_equal(clean["readings"].fillna(65535).values.astype("u2"), 65535)
    turned = clean["readings"].transpose("band", "column", "row", "exposure")

    for readings in (masked, turned):
        given = {"readings": readings, "masks": clean["masks"].values, "psf": None, "alpha": []}
        xr.testing.assert_equal(read_measurements(given), clean)
