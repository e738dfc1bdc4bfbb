import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import timedelta

import httpx
import psutil
import pytest

from cubeloom.archive.times import now

COMMAND = (sys.executable, "-m", "cubeloom", "serve")


@pytest.fixture
def environment(tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("PREFECT_RUNNER_POLL_FREQUENCY", "5")


def eventually(condition, timeout_s=600):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(2)
    return result


class Api(httpx.Client):
    def send(self, request, **options):
        """503 says that SQLite is busy; Prefect's own client tries again too."""
        while (response := super().send(request, **options)).status_code == 503:
            time.sleep(0.5)
        return response.raise_for_status()


def members(session):
    """The live processes of a session, orphans too."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


@contextmanager
def serving(station, stop):
    """Yield a client of the command's own server; then stop it, and see that nothing is left."""
    log = station.folder / f"{stop.name}.log"
    with log.open("w") as output:
        command = [*COMMAND, station.location, "--port", "0"]
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"Prefect is at (\S+)", log.read_text())

    try:
        with Api(base_url=f"{eventually(address)[1]}/api", timeout=60) as api:
            yield api
        process.send_signal(stop)
        assert process.wait(120) == 0, log.read_text()
        eventually(lambda: not members(process.pid), 10)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def deployments(api):
    flows = {each["id"]: each["name"] for each in api.post("/flows/filter").json()}
    return {flows[each["flow_id"]]: each for each in api.post("/deployments/filter").json()}


def runs(api, deployment, *states):
    chosen = {
        "flow_runs": {"state": {"name": {"any_": states}}},
        "deployments": {"id": {"any_": [deployment["id"]]}},
    }
    return api.post("/flow_runs/filter", json=chosen).json()


def ask_for(api, deployment, **more):
    path = f"/deployments/{deployment['id']}/create_flow_run"
    return api.post(path, json=more).json()


@pytest.mark.usefixtures("environment")
def test_a_dropped_file_becomes_a_product_and_late_ticks_do_the_work_once(
    station, configure, webhook, tmp_path
):
    rarely = 'monitor = "0 0 29 2 *"\ncalibrate = "0 0 29 2 *"'
    configure(station, f'[schedule]\nprocess = "15s"\n{rarely}\nreprocess = "0 0 29 2 *"')
    with ExitStack() as held, serving(station, signal.SIGTERM) as api:
        station.drop("pass.bin", station.packets())
        first = deployments(api)
        assert first.keys() == {"process", "monitor", "calibrate", "reprocess"}
        page = httpx.get(api.base_url.join("/"), headers={"Origin": "http://localhost:1"})
        assert "<html" in page.text.lower()
        assert "access-control-allow-origin" not in page.headers

        eventually(lambda: station.states() == [("complete", 1)])

        # Stop it in mid-run: this lock keeps the next tick from ending.
        held.enter_context(station.archive.storage.workspace.lock("new-data"))
        made = eventually(lambda: runs(api, first["process"], "Completed"))
        assert all(run["name"].startswith("process archive 20") for run in made)
        tomorrow = {"scheduled_time": (now() + timedelta(days=1)).isoformat()}
        state = {"type": "SCHEDULED", "state_details": tomorrow}
        for _ in range(50):
            ask_for(api, first["process"], state=state, tags=["late"])
        eventually(lambda: runs(api, first["process"], "Running"))

    # As if the schedule had made those fifty, and the machine had then been off.
    with closing(sqlite3.connect(tmp_path / "prefect" / "prefect.db")) as database, database:
        late = "next_scheduled_start_time = datetime('now', '-1 hour'), auto_scheduled = 1"
        database.execute(f"update flow_run set {late} where tags like '%late%'")
    configure(station, f'[schedule]\nprocess = "0 0 29 2 *"\n{rarely}')
    station.drop("next.bin", station.packets(2))
    restarted = now().isoformat()

    with serving(station, signal.SIGINT) as api:
        second = deployments(api)
        assert all(second[name]["id"] == first[name]["id"] for name in first)
        [schedule] = second["monitor"]["schedules"]
        assert (schedule["active"], second["monitor"]["paused"]) == (True, False)
        assert second["reprocess"]["schedules"] == []
        for name in ("monitor", "calibrate"):
            ask_for(api, second[name])

        def since_the_restart(*states):
            found = runs(api, second["process"], *states)
            return [run for run in found if run["state"]["timestamp"] > restarted]

        eventually(lambda: since_the_restart("Completed"))
        assert len(since_the_restart("Completed", "Running", "Pending", "Late", "Failed")) == 1
        assert len(since_the_restart("Skipped")) >= 49
        assert station.states() == [("complete", 1)] * 2

        for name in ("monitor", "calibrate"):
            eventually(lambda name=name: runs(api, second[name], "Completed"))
        ours = {"filter": {"event": {"prefix": ["cubeloom."]}}}
        [event] = eventually(lambda: api.post("/events/filter", json=ours).json()["events"])
        assert (event["event"], [event["payload"]]) == ("cubeloom.alert.raised", webhook.notices)


@pytest.mark.usefixtures("environment")
@pytest.mark.parametrize("trouble", ["--port", "PREFECT_API_URL", "schedule.calibrate"])
def test_what_keeps_it_from_starting_is_named(station, configure, monkeypatch, trouble):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        port = str(taken.getsockname()[1])
        if trouble == "PREFECT_API_URL":
            monkeypatch.setenv(trouble, f"http://127.0.0.1:{port}/api")
        elif trouble == "schedule.calibrate":
            configure(station, '[schedule]\ncalibrate = "0 25 * * *"')
        command = [*COMMAND, station.location, "--port", port]
        run = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (run.returncode, trouble in run.stderr) == (2, True), run.stderr
