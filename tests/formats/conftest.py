import h5py
import numpy as np
import pytest
import scipy.io


def _save_mat73(path, arrays):
    """As MATLAB does: HDF5 behind a text header, axes reversed, never fewer than two."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            if isinstance(values, str):
                stored = file.create_dataset(name, data=np.array([[ord(c)] for c in values], "u2"))
                stored.attrs["MATLAB_class"] = np.bytes_("char")
            else:
                file[name] = _as_matlab(values).T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def _as_matlab(values):
    values = np.atleast_2d(values)
    while values.ndim > 2 and values.shape[-1] == 1:
        values = values[..., 0]
    return values.astype("u1") if values.dtype == bool else values


def _save_mat5(path, arrays):
    shaped = {k: v if isinstance(v, str) else _as_matlab(v) for k, v in arrays.items()}
    scipy.io.savemat(path, shaped, do_compression=True)


_SAVERS = {
    "plain.npz": lambda path, arrays: np.savez(path, **arrays),
    "squeezed.npz": lambda path, arrays: np.savez_compressed(
        path, **{name: np.squeeze(values) for name, values in arrays.items()}
    ),
    "v5.mat": _save_mat5,
    "v73.mat": _save_mat73,
}


@pytest.fixture(params=_SAVERS)
def save_unlabelled(request, tmp_path):
    """Save named arrays in each container that has no axis names, under an awkward path."""

    def save(arrays):
        path = tmp_path / f"mesure d'été [1] {request.param}"
        _SAVERS[request.param](path, arrays)
        return path

    return save


@pytest.fixture(params=["netcdf4", "netcdf3", "zarr2", "zarr3"])
def save_labelled(request, tmp_path):
    """Save a Dataset in each container that xarray writes."""

    def save(dataset, **options):
        path = tmp_path / f"mesure d'été [1].{request.param}"
        if request.param.startswith("zarr"):
            dataset.to_zarr(path, zarr_format=int(request.param[-1]), consolidated=False, **options)
        else:
            kind = "NETCDF4" if request.param == "netcdf4" else "NETCDF3_CLASSIC"
            dataset.to_netcdf(path, format=kind, **options)
        return path

    return save
