import os
import shutil
import signal
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest

import cubeloom
from cubeloom.archive.bundles import Collection, Record
from cubeloom.archive.storage import open_storage
from cubeloom.flows import runs
from cubeloom.flows.cluster import DaskRunner, dask_client

PORTS = ("master.port", "volume.port", "filer.port", "s3.port")


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    """SeaweedFS on loopback, with its telemetry off."""
    s3fs = pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (`weed`) is not on PATH")
    with ExitStack() as held:
        ports = {
            option: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in PORTS
            for option in (name, f"{name}.grpc")
        }
    folder = tmp_path_factory.mktemp("weed")
    command = [
        *("weed", "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64"),
        *("-volume.max=64", "-master.raftHashicorp", "-master.electionTimeout=200ms"),
        "-master.heartbeatInterval=100ms",
        *(f"-{name}.localSocket={folder}/{name}.sock" for name in ("filer", "s3")),
        *(f"-{option}={port}" for option, port in ports.items()),
    ]
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        s3fs.S3FileSystem.clear_instance_cache()
        with subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
            try:
                for _ in range(600):
                    assert server.poll() is None, (folder / "log").read_text()
                    with (
                        suppress(OSError),
                        socket.create_connection(("127.0.0.1", ports["s3.port"])),
                    ):
                        break
                    time.sleep(0.1)
                s3fs.S3FileSystem().mkdir("cubeloom")
                yield
            finally:
                server.kill()
                s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def s3_url(s3_server):
    url = f"s3://cubeloom/{uuid.uuid4().hex}"
    yield url
    shutil.rmtree(open_storage(url).workspace.root)


def test_an_archive_on_s3_keeps_the_promises_of_one_on_disk(s3_url, station_at, processed, cli):
    station = station_at(s3_url)
    storage, packets = station.archive.storage, station.packets()
    station.drop("first [1].bin", packets[:-2])
    station.drop("junk.bin", [b"no packets here"])
    assert station.process().made == 1
    name = station.archive.products.names()[0].replace(".r001", ".r002")
    storage.write(f"products/{name}/killed-upload/cube.zarr/zarr.json", b"{")
    assert station.states() == [("partial", 1)]

    station.drop("rest.bin", packets[-2:])
    assert [station.process().made for _ in range(2)] == [1, 0]

    assert not station.archive.inbox_names()
    assert not storage.exists(f"products/{name}/killed-upload/cube.zarr/zarr.json")
    [product] = cubeloom.open_archive(s3_url).products()
    np.testing.assert_array_equal(product.open().radiance, processed().cube().radiance)

    storage.fs.rm_file(f"{product.url}/radiance/c/0/0/0")
    assert cli("verify", s3_url)[0] == 1
    assert cli("verify", s3_url, "--repair")[0] == 0
    assert cli("prune", s3_url)[0] == 0
    assert list(station.archive.products.all()) == [name]

    storage.fs.get(s3_url, str(station.folder / "copy"), recursive=True)
    assert cli("verify", station.folder / "copy")[0] == 0


def test_on_s3_the_first_writer_wins_and_a_repeated_put_deletes_nothing(s3_url):
    shelf = Collection(open_storage(s3_url), "shelf", Record)
    with shelf.storage.draft() as first, shelf.storage.draft() as second:
        (first.path / "file").write_text("first")
        (second.path / "file").write_text("second")

        assert shelf.publish("name", Record(), first)
        assert shelf.publish("name", Record(), second) is None
        assert shelf.publish("name", Record(), first)

    assert shelf.read("name", "file") == b"first"
    assert len(shelf.storage.fs.find(f"{s3_url}/shelf")) == 2


def test_dask_redoes_a_killed_workers_granule_and_equals_one_process(station, processed):
    pytest.importorskip("distributed")
    for day in (1, 2):
        station.drop(f"day{day}.bin", station.packets(day))
    marker = str(station.folder / "killed")

    def die_once_while_writing():
        from cubeloom.archive.storage import DiskStorage

        publish = DiskStorage.publish

        def publish_or_die(*arguments):
            if not Path(marker).exists():
                Path(marker).touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return publish(*arguments)

        DiskStorage.publish = publish_or_die

    with dask_client("local", workers=1) as client:
        client.run(die_once_while_writing)
        report = runs.process(station.location, runs.ProcessOptions(), DaskRunner(client))

    assert Path(marker).exists()
    assert (report.made, report.failures) == (2, 0)
    for index in range(2):
        assert station.cube(index).equals(processed(2).cube(index))
