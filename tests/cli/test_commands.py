import subprocess
import sys

import pytest
import xarray as xr
from PIL import Image


def cubeloom(*arguments, folder, options=()):
    command = [sys.executable, *options, "-m", "cubeloom", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_help_loads_no_heavy_library(tmp_path):
    done = cubeloom("--help", folder=tmp_path, options=("-X", "importtime"))
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "reconstruct" in done.stdout
    assert not loaded & {"numpy", "pydantic", "prefect", "numba", "onnxruntime", "torch"}


def test_the_demo_scores_a_real_scene_and_says_where_its_results_are(tmp_path):
    done = cubeloom("demo", "--direct", folder=tmp_path)
    paths = dict(line.split(": ") for line in done.stdout.splitlines()[-2:])
    means, by_tv, by_network = (
        float(line.split()[-2]) for line in done.stdout.splitlines() if line.endswith(" dB")
    )
    assert means < by_tv < by_network
    assert xr.open_zarr(paths["Cube"]).attrs["method"] == "ista-cube"
    with Image.open(tmp_path / paths["Picture"]) as picture:
        assert picture.width > 1000


def test_reconstruct_replaces_nothing_unasked(farmland, measure, tmp_path):
    measure(farmland, snr=100).to_netcdf(tmp_path / "bénch data.nc")
    arguments = "reconstruct", "bénch data.nc", "-o", "cube.zarr"
    assert "ista-cube" in cubeloom(*arguments, folder=tmp_path).stdout
    again = cubeloom(*arguments, "--method", "tv", folder=tmp_path)
    assert (again.returncode, "--overwrite" in again.stderr) == (2, True)
    assert xr.open_zarr(tmp_path / "cube.zarr").attrs["method"] == "ista-cube"


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("reconstruct absent.npz -o cube.zarr", "absent.npz"),
        ("reconstruct absent.npz -o cube.zarr --noise-std loud", "loud"),
        ("train . -o model.onnx --method tv", "tv"),
    ],
)
def test_bad_input_is_one_message_and_leaves_nothing_behind(tmp_path, arguments, named):
    done = cubeloom(*arguments.split(), folder=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert named in done.stderr
    assert not list(tmp_path.iterdir())
