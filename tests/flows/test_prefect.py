import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from cubeloom.flows.ingest import ingest


def cubeloom(*arguments, home, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    return subprocess.run(
        [sys.executable, "-m", "cubeloom", *map(str, arguments)],
        env=inherited | {"PREFECT_HOME": str(home)} | variables,
        capture_output=True,
        text=True,
        timeout=600,
    )


def test_packets_become_a_cube_through_prefect_and_dask_beside_a_failure(
    station, processed, tmp_path
):
    pytest.importorskip("prefect_dask")
    station.drop("doomed.bin", station.packets(2))
    ingest(station.location, [], None)
    shutil.rmtree(next(station.root.glob("granules/*/counts.zarr/counts/c")))
    station.drop("pass.bin", station.packets(1))

    run = cubeloom("process", station.root, "--workers", 1, home=tmp_path / "prefect")

    assert "Traceback" not in run.stderr, run.stderr
    assert run.returncode == 1
    assert station.states() == [("complete", 1), ("failed", None)]
    assert station.cube().equals(processed().cube())
    made, failed = (granule["id"] for granule in station.granules())
    with closing(sqlite3.connect(tmp_path / "prefect" / "prefect.db")) as database:
        [(name, state)] = database.execute("select name, state_type from flow_run")
        tasks = dict(database.execute("select name, state_type from task_run"))
        [(table,)] = database.execute("select data from artifact where key = 'cubeloom-quality'")
    assert name.startswith("process archive 20")
    assert tasks["ingest"] == tasks[f"product {made}.r001"] == "COMPLETED"
    assert state == tasks[f"product {failed}.r001"] == "FAILED"
    assert [row["granule"] for row in json.loads(json.loads(table))] == [made, failed]


def test_a_server_that_is_down_is_named_with_the_way_round_it(station, tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}/api"
        run = cubeloom("process", station.root, home=tmp_path, PREFECT_API_URL=url)

    assert run.returncode == 2
    assert url in run.stderr
    assert "--direct" in run.stderr


def test_status_and_an_idle_run_load_no_heavy_library(processed):
    script = (
        "import sys; from cubeloom.cli.app import app\n"
        "for command in (['status'], ['process', '--direct'], ['reprocess', '--dry-run']):\n"
        "    app([*command, sys.argv[1]], standalone_mode=False)\n"
        "assert not {'prefect', 'numba', 'onnxruntime', 'xarray', 'zarr'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, processed().root], check=True)
