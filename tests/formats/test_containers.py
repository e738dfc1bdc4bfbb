import tracemalloc
import zipfile

import h5py
import netCDF4
import numpy as np
import pytest
import rasterio
import zarr

from cubeloom.errors import InputError
from cubeloom.formats.containers import file_kind
from cubeloom.formats.measurements import READING_AXES, read_measurements
from cubeloom.formats.outputs import staged_output
from cubeloom.formats.scenes import read_scene

ARRAYS = {"readings": np.arange(210.0).reshape(2, 3, 7, 5), "masks": np.ones((5, 4, 4))}


def claim_in_npz(path, shape):
    with zipfile.ZipFile(path, "w") as archive, archive.open("readings.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)


def claim_in_netcdf(path, shape):
    with netCDF4.Dataset(path, "w") as file:
        for axis, length in zip((*READING_AXES, "i", "j"), (*shape, 4, 4), strict=True):
            file.createDimension(axis, length)
        file.createVariable("row", "f8", "row", chunksizes=(1,))
        file.createVariable("readings", "f4", READING_AXES, chunksizes=(1, 1, 1, 1))
        file.createVariable("masks", "f4", ("exposure", "i", "j"), chunksizes=(1, 4, 4))


def claim_in_zarr(path, shape):
    group = zarr.create_group(path)
    group.create_array("readings", shape=shape, dtype="f4", dimension_names=READING_AXES)
    axes = ("exposure", "i", "j")
    group.create_array("masks", shape=(shape[-1], 4, 4), dtype="f4", dimension_names=axes)


def claim_in_mat(path, shape):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("readings", shape[::-1], "f8", chunks=(1, 1, 1, 1))
        file.create_dataset("masks", (4, 4, shape[-1]), "f8", chunks=(4, 4, 1))
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("claim", [claim_in_npz, claim_in_netcdf, claim_in_zarr, claim_in_mat])
@pytest.mark.parametrize(
    "shape", [(5000, 64, 64, 8), (2, 10**9, 4, 8), (2, 4, 4, 10**7), (900, 8000, 8000, 8)]
)
def test_a_claim_beyond_the_limits_is_refused_without_allocating(claim, shape, tmp_path):
    claim(tmp_path / "huge", shape)
    with pytest.raises(InputError, match="claims"):
        read_measurements(tmp_path / "huge")  # libraries load on first use

    tracemalloc.start()
    with pytest.raises(InputError):
        read_measurements(tmp_path / "huge")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 5e6


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_geotiff_beyond_the_limits_is_refused(tmp_path):
    options = {"tiled": True, "sparse_ok": True, "dtype": "uint8"}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 50_000, 50_000, 1, **options) as raster:
        raster.update_tags(1, wavelength=500)

    with pytest.raises(InputError, match="claims 50,000"):
        read_scene(tmp_path / "a.tif")


def test_a_file_that_is_cut_short_is_refused(save_unlabelled):
    path = save_unlabelled(ARRAYS)
    whole = path.read_bytes()

    for length in (0, 10, len(whole) // 2, len(whole) - 20):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="été"):
            read_measurements(path)


def test_a_file_is_known_by_its_content(tmp_path):
    np.savez(tmp_path / "a.npz", **ARRAYS)
    disguised = (tmp_path / "a.npz").rename(tmp_path / "a.MAT")
    (tmp_path / "packets.npz").write_bytes(bytes(range(8, 99)))

    assert read_measurements(disguised).readings.shape == (2, 3, 7, 5)
    assert file_kind(tmp_path / "packets.npz") is None
    with pytest.raises(InputError, match="no such file"):
        read_measurements(tmp_path / "absent.npz")


def test_a_failed_write_leaves_the_old_output(tmp_path):
    path = tmp_path / "out.nc"
    path.write_text("old")

    with pytest.raises(ZeroDivisionError), staged_output(path, overwrite=True) as staged:
        staged.write_text("half")
        raise ZeroDivisionError

    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_overwriting_replaces_a_store_but_no_other_folder(tmp_path):
    zarr.create_group(tmp_path / "a.zarr", attributes={"age": "old"})

    with staged_output(tmp_path / "a.zarr", overwrite=True) as staged:
        zarr.create_group(staged, attributes={"age": "new"})

    assert zarr.open_group(tmp_path / "a.zarr").attrs["age"] == "new"
    with pytest.raises(InputError, match="is a folder"), staged_output(tmp_path, overwrite=True):
        pass
