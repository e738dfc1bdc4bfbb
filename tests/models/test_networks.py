import dataclasses
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch

from cubeloom import reconstruct
from cubeloom.errors import MethodError
from cubeloom.models.networks import runtime, session
from cubeloom.models.networks.layers import NETWORKS
from cubeloom.models.networks.shipped import NETWORK_METHODS, shipped_model
from cubeloom.models.training.publish import publish
from cubeloom.operators.optics import DenseBlur
from cubeloom.operators.sensing import Sensing
from cubeloom.products import whiskbroom
from cubeloom.products.identity import model_digest

NO_CUDA = session.CUDA not in onnxruntime.get_available_providers()


def trained(method):
    network = NETWORKS[method]()
    network.load_state_dict(torch.load(shipped_model(method).with_suffix(".pt")))
    return network.eval()


def intercept(monkeypatch, run):
    """Let `run(real_run, feed)` stand between cubeloom and ONNX Runtime."""

    class Runtime:
        def __init__(self, real):
            self.real, self.get_inputs, self.get_providers = (
                real,
                real.get_inputs,
                real.get_providers,
            )

        def run(self, _, feed):
            return run(lambda given: self.real.run(None, given), feed)

    def open_session(path, device):
        opened = session.open_session(path, device)
        return dataclasses.replace(opened, runtime=Runtime(opened.runtime))

    monkeypatch.setattr(whiskbroom, "open_session", open_session)


def test_ista_net_plus_has_the_published_size():
    assert (
        sum(parameter.numel() for parameter in NETWORKS["ista-net-plus"]().parameters()) == 336_978
    )


@pytest.mark.parametrize("method", NETWORK_METHODS)
@pytest.mark.parametrize(
    "instrument", [{"side": 3}, {"side": 8, "exposures": 20, "sigma": 0.7, "snr": 100}]
)
def test_the_shipped_graph_agrees_with_torch(farmland, measure, monkeypatch, method, instrument):
    network, differences = trained(method), []

    def compare(run, feed):
        given = {name: torch.tensor(array) for name, array in feed.items()}
        blur = DenseBlur(given["vertical"], given["horizontal"]) if "sigma" in instrument else None
        unused = {"resolution": given["detail"], "optics": torch.zeros(1, 2)}
        inputs = [
            (unused | given)[name]
            for name in ("detail", "resolution", "misfit", "damping", "optics")
        ]
        with torch.no_grad():
            expected = network(Sensing(given["rows"], given["noise_gain"], blur), *inputs)[
                0
            ].numpy()
        outputs = run(feed)
        differences.append(np.abs(outputs[0] - expected).max() / np.abs(expected).max())
        return outputs

    intercept(monkeypatch, compare)
    cube = reconstruct(measure(farmland[:, :40, :57], **instrument), method, "cpu")
    assert max(differences) < 1e-3
    assert cube.attrs["model_sha256"] == model_digest(method, None)


@pytest.fixture
def measurements(farmland, measure):
    return measure(farmland)


def flipped_bit(folder):
    for suffix in (".onnx", ".json"):
        shutil.copy(shipped_model("ista-cube").with_suffix(suffix), folder / f"model{suffix}")
    content = bytearray((folder / "model.onnx").read_bytes())
    content[len(content) // 2] ^= 1
    (folder / "model.onnx").write_bytes(content)


def truncated(folder):
    (folder / "model.onnx").write_bytes(shipped_model("ista-cube").read_bytes()[:99_999])


def nonsense(folder):
    network = trained("ista-cube")
    network.phases[-1].write.weight.data.normal_(0, 1, generator=torch.Generator().manual_seed(0))
    publish(network, "ista-cube", range(2, 34), folder / "model.onnx", {})


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda _: None, "No such file"),
        (truncated, "cannot load"),
        (flipped_bit, "hash"),
        (nonsense, "contradicts"),
    ],
)
def test_a_bad_model_fails_by_name_and_gives_way_under_auto(measurements, tmp_path, spoil, reason):
    spoil(tmp_path)
    with pytest.raises(MethodError, match=reason):
        reconstruct(measurements, "ista-cube", model=tmp_path / "model.onnx")
    cube = reconstruct(measurements, model=tmp_path / "model.onnx")
    assert (cube.attrs["method"], cube.attrs["model_sha256"]) == ("tv", "")
    assert reason in cube.attrs["fallback_reason"]


@pytest.mark.skipif(not NO_CUDA, reason="this machine may have CUDA")
def test_cuda_where_there_is_none_needs_leave_to_fall_back(measurements):
    with pytest.raises(MethodError, match="CUDA"):
        reconstruct(measurements, "ista-net-plus", "cuda")
    cube = reconstruct(measurements, "ista-net-plus", "cuda", fallback=True)
    assert cube.attrs["method"] == "tv"
    assert "CUDA" in cube.attrs["fallback_reason"]


def test_an_instrument_that_the_model_does_not_cover_gets_tv(farmland, measure):
    cube = reconstruct(measure(farmland[:1], side=40, exposures=60, period=1))
    assert cube.attrs["method"] == "tv"
    assert "S = 40" in cube.attrs["fallback_reason"]


def test_a_network_that_fails_halfway_leaves_a_cube_made_wholly_by_tv(
    measurements, monkeypatch, tmp_path
):
    calls = iter(range(99))
    intercept(monkeypatch, lambda run, feed: [run(feed)[0] * (np.nan if next(calls) > 3 else 1)])
    cube = reconstruct(measurements, tile_places=8, store=tmp_path / "cube.zarr")
    assert "not finite" in cube.attrs["fallback_reason"]
    np.testing.assert_array_equal(
        cube["radiance"], reconstruct(measurements, "tv", tile_places=8)["radiance"]
    )


def test_tiles_run_as_batches_that_halve_when_memory_runs_out(measurements, monkeypatch):
    one_by_one, sizes = reconstruct(measurements, tile_places=4), []

    def small_gpu(run, feed):
        if len(feed["detail"]) > 2:
            raise RuntimeError("Failed to allocate memory for requested buffer")
        sizes.append(len(feed["detail"]))
        return run(feed)

    intercept(monkeypatch, small_gpu)
    monkeypatch.setattr(runtime, "CUDA", session.CPU)
    batched = reconstruct(measurements, "ista-cube", "cpu", tile_places=4)
    assert max(sizes) == 2
    np.testing.assert_allclose(batched["radiance"], one_by_one["radiance"], rtol=1e-5)


@pytest.mark.parametrize(
    ("method", "unwanted"), [("tv", {"onnxruntime", "torch"}), ("auto", {"torch"})]
)
def test_a_method_loads_only_the_libraries_it_needs(measurements, tmp_path, method, unwanted):
    measurements.to_netcdf(tmp_path / "in.nc")
    program = "import sys, cubeloom; cubeloom.reconstruct(*sys.argv[1:]); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "in.nc", method], text=True
    )
    assert not (unwanted | {"prefect"}) & set(loaded.split())
