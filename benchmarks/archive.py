"""Time the archive and its flows.

    python benchmarks/archive.py [PART...] [--granules 20] [--side 512] [--catalogue 10000]

backlog    time for each granule outside reconstruction: --direct, and through a Prefect server
dask       two one-thread workers against one
memory     resident memory over a run of ten times --granules small granules
catalogue  status, an idle tick and a dry run, on an archive of --catalogue granules
large      peak memory and time a sample, packets to product, at 8 and at 2 times --side
delivery   peak memory while ingesting one file of --delivery-mb
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import psutil
import xarray as xr
from common import SAMPLE_SCENE, best_seconds, run_python

import cubeloom
from cubeloom.archive.archive import Archive
from cubeloom.archive.bundles import json_sha256
from cubeloom.archive.records import revision_name
from cubeloom.archive.storage import Draft
from cubeloom.archive.times import Period
from cubeloom.flows import runs
from cubeloom.flows.cluster import DaskRunner, dask_client
from cubeloom.flows.prefect_session import SERVER_DEFAULTS
from cubeloom.flows.progress import watched_by
from cubeloom.formats.scenes import read_scene
from cubeloom.instrument.description import default_instrument
from cubeloom.instrument.granule import open_granule
from cubeloom.instrument.radiometry import calibrate
from cubeloom.instrument.simulator import simulate

FIRST_START = datetime(2026, 1, 1, tzinfo=UTC)


def scene(side: int) -> xr.DataArray:
    """The packaged AVIRIS scene in the instrument's bands, mirrored out to the size."""
    sample = read_scene(SAMPLE_SCENE)
    nearest = np.abs(sample.wavelength_nm.values - default_instrument().wavelength_nm[:10, None])
    sample = sample.isel(band=np.unique(nearest.argmin(axis=1)))
    padded = sample.pad(y=(0, side), x=(0, side), mode="symmetric")
    return padded.isel(y=slice(side), x=slice(side))


def archive_with_inbox(root: Path, granules: int, side: int) -> Path:
    archive, radiance = Archive.create(root, default_instrument()), scene(side)
    archive.storage.write("settings.toml", b"[inbox]\nsettle_s = 0\n")
    for hour in range(granules):
        start = FIRST_START + timedelta(hours=hour)
        simulate(radiance, archive.instrument, root / "inbox" / f"{hour}.bin", start=start)
    return root


def command(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak megabytes of one whole command."""
    return run_python(["-m", "cubeloom", *map(str, arguments)], ".")


def reconstruction_s(root: Path) -> float:
    """The products' own record, which includes writing the cubes."""
    return sum(product.reconstruction_s for product in Archive.open(root).products.all().values())


def in_memory_reconstruction_s(root: Path) -> float:
    archive = Archive.open(root)
    granule = archive.granules.all().popitem()[1]
    calibration = archive.calibrations.load(archive.calibrations.find(), archive.instrument)
    with archive.granules.open(granule.name) as folder:
        counts, masks = (
            open_granule(folder / granule.store),
            archive.masks.load(granule.mask_digest),
        )
        measurements = calibrate(counts, archive.instrument, calibration, masks).load()
    return best_seconds(lambda: cubeloom.reconstruct(measurements))


@contextmanager
def prefect_server(home: Path) -> Iterator[None]:
    """A server of our own on loopback, which the commands use meanwhile."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = {"PREFECT_HOME": str(home), "PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    start = ("-m", "prefect", "server", "start", "--no-ui", "--host", "127.0.0.1", "--port")
    with (
        patch.dict(os.environ, SERVER_DEFAULTS | variables),
        subprocess.Popen([sys.executable, *start, str(port)], stdout=subprocess.DEVNULL) as server,
    ):
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.2)
            yield
        finally:
            server.terminate()


def backlog(folder: Path, options: argparse.Namespace) -> None:
    count = options.granules
    direct = archive_with_inbox(folder / "direct", count, options.side)
    flow = shutil.copytree(direct, folder / "flow")
    command("process", archive_with_inbox(folder / "warm", 1, 64), "--direct")
    direct_s, _ = command("process", direct, "--direct")
    alone_s = in_memory_reconstruction_s(direct)
    with prefect_server(folder / "prefect"):
        command("process", folder / "warm")
        flow_s, _ = command("process", flow)
    added_s = flow_s - reconstruction_s(flow) - direct_s + reconstruction_s(direct)
    print(f"--direct, whole command: {direct_s / count:.2f} s a granule")
    print(f"  of which outside reconstruction in memory: {direct_s / count - alone_s:.2f} s")
    print(f"the flow, against a running server, adds {added_s / count:.2f} s a granule")


def dask(folder: Path, options: argparse.Namespace) -> None:
    """Each size runs twice, in an order that cancels a shared machine's drift."""
    full = archive_with_inbox(folder / "full", options.granules, options.side)
    warm, seconds = archive_with_inbox(folder / "warm", 4, 64), {1: 0.0, 2: 0.0}
    for turn, workers in enumerate((1, 2, 2, 1)):
        with dask_client("local", workers) as client:
            for source in (warm, full):
                root = shutil.copytree(source, folder / f"{source.name}{turn}")
                started = time.perf_counter()
                runs.process(str(root), runs.ProcessOptions(), DaskRunner(client))
                taken = time.perf_counter() - started
        seconds[workers] += taken
        print(f"{workers} one-thread workers, ingest included: {taken:.1f} s")
    print(f"  speed-up: {seconds[1] / seconds[2]:.2f}")


def memory(folder: Path, options: argparse.Namespace) -> None:
    count, resident_mb = 10 * options.granules, {}
    root = archive_with_inbox(folder / "archive", count, options.side // 4)

    def sample(doing: str, done: int, total: int) -> None:
        resident_mb[doing, done] = psutil.Process().memory_info().rss / 2**20

    with watched_by(sample):
        runs.process(str(root), runs.ProcessOptions())
    for done in (count // 10, count // 2, count):
        print(f"resident after {done} products: {resident_mb['Making products', done]:.0f} MB")


def catalogue(folder: Path, options: argparse.Namespace) -> None:
    """One real granule's records are repeated, without their files."""
    root = archive_with_inbox(folder / "archive", 1, 64)
    command("process", root, "--direct")
    archive = Archive.open(root)
    shelves = (archive.deliveries, archive.receipts, archive.granules, archive.products)
    delivery, receipt, granule, product = (shelf.all().popitem()[1] for shelf in shelves)
    with patch("os.fsync"):
        for hour in range(1, options.catalogue):
            start, sha256 = FIRST_START + timedelta(hours=hour), json_sha256(hour)
            granule_id = f"{start:%Y%m%dT%H%M%SZ}-{sha256[:8]}"
            same, name = {"granule_id": granule_id, "start": start}, revision_name(granule_id, 1)
            contents = same | {"digest": sha256, "deliveries": [sha256]}
            recipe = same | {"recipe": replace(product.recipe, packets=sha256)}
            copies = (
                (sha256, delivery),
                (sha256, receipt.model_copy(update={"granules": {granule_id: 1}})),
                (name, granule.model_copy(update=contents)),
                (name, product.model_copy(update=recipe)),
            )
            for shelf, (bundle, record) in zip(shelves, copies, strict=True):
                (folder / "draft").mkdir()
                shelf.publish(bundle, record, Draft(folder / "draft", ""))
    print(f"{options.catalogue} granules; status with no index: {command('status', root)[0]:.2f} s")
    command("process", root, "--direct")
    nominal = archive.calibrations.load(archive.calibrations.find(), archive.instrument)
    drifted = nominal.model_copy(update={"beta": [0.85] * len(nominal.beta)})
    archive.calibrations.activate(drifted, archive.instrument, Period(FIRST_START), source="drift")
    timed = (
        "status",
        "status --json",
        "process --direct",
        "reprocess --dry-run",
        "monitor --direct",
    )
    for words in timed:
        print(f"  {words}: {median(command(*words.split(), root)[0] for _ in range(3)):.2f} s")
    print(f"  report: {command('report', root, '-o', folder / 'report.html')[0]:.2f} s")
    with prefect_server(folder / "prefect"):
        ticks = [command("process", root, "--wait")[0] for _ in range(3)]
    print(f"  idle tick, a new process against a running server: {median(ticks):.2f} s")


def large(folder: Path, options: argparse.Namespace) -> None:
    for side in (2 * options.side, 8 * options.side):
        root = archive_with_inbox(folder / str(side), 1, side)
        seconds, peak_mb = command("process", root, "--direct")
        per_sample_ns = 1e9 * seconds / (12 * side**2)
        print(f"side {side}: {seconds:.1f} s, {per_sample_ns:.0f} ns a sample, {peak_mb:.0f} MB")


def delivery(folder: Path, options: argparse.Namespace) -> None:
    archive = Archive.create(folder / "archive", default_instrument())
    radiance = scene(4 * options.side)
    with (folder / "pass.bin").open("wb") as file:
        while (size_mb := file.tell() / 1e6) < options.delivery_mb:
            start = FIRST_START + timedelta(hours=size_mb)
            simulate(radiance, archive.instrument, folder / "one.bin", start=start, overwrite=True)
            file.write((folder / "one.bin").read_bytes())
    script = (
        "import sys; from cubeloom.flows.ingest import ingest\n"
        "assert ingest(sys.argv[1], sys.argv[2:], None)[0].result == 'ingested'"
    )
    seconds, peak_mb = run_python(["-c", script, archive.location, "pass.bin"], folder)
    print(f"a delivery of {size_mb:.0f} MB: ingested in {seconds:.1f} s and {peak_mb:.0f} MB")


def main() -> None:
    parts = {part.__name__: part for part in (backlog, dask, memory, catalogue, large, delivery)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    parser.add_argument("--granules", type=int, default=20)
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--catalogue", type=int, default=10_000)
    parser.add_argument("--delivery-mb", type=int, default=1000)
    options = parser.parse_args()
    for part in [parts[name] for name in options.parts]:
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder), options)


if __name__ == "__main__":
    main()
