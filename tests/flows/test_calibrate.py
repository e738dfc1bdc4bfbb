import os
import re
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from cubeloom.flows.calibrate import CalibrateOptions, calibrate
from cubeloom.instrument.calibration import nominal_calibration
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.sequence import simulate_sequence

SCHEDULED = CalibrateOptions(activate=True, scheduled=True)


def sequence(station, day=2, instrument=None, year=2026, **drift):
    """A sequence's bytes."""
    instrument = instrument or station.archive.instrument
    nominal, path = nominal_calibration(instrument), station.folder / "sequence.bin"
    truth = nominal.model_copy(update={key: [value] * 3 for key, value in drift.items()})
    start = datetime(year, 3, day, tzinfo=UTC)
    simulate_sequence(instrument, path, truth=truth, start=start, seed=0, overwrite=True)
    return path.read_bytes()


def active(station):
    return [entry.calibration_id for entry in station.archive.calibrations.timeline().active]


def beta(cli, station):
    return tomllib.loads(cli("calibration", "show", station.root)[1])["beta"]


def test_the_newest_sequence_gives_a_set_valid_from_its_time_only_when_asked(station, cli):
    station.drop("new.bin", [sequence(station, day=5, beta=0.8)])
    station.drop("old.bin", [sequence(station, day=2, beta=0.85)])

    code, printed = cli("calibrate", station.root, "--direct")
    assert (code, len(active(station))) == (0, 1)
    assert "Sound." in Path(re.search("Report: (.*)", printed)[1]).read_text(encoding="utf-8")

    for _ in range(2):
        assert cli("calibrate", station.root, "--activate", "--direct")[0] == 0
    [_, entry] = station.archive.calibrations.timeline().active
    assert entry.valid_from == datetime(2026, 3, 5, tzinfo=UTC)
    assert len(station.archive.estimates.all()) == 1
    np.testing.assert_allclose(beta(cli, station), 0.8, rtol=1e-3)

    assert (
        cli("calibrate", station.root, "--activate", "--direct", "--sequence", "20260302")[0] == 0
    )
    np.testing.assert_allclose(beta(cli, station), 0.85, rtol=1e-3)
    assert cli("verify", station.root)[0] == 0


def test_a_named_file_is_never_passed_over_for_a_newer_sequence(station, cli):
    station.drop("new.bin", [sequence(station, day=5)])
    (station.folder / "old.bin").write_bytes(sequence(station, day=2))
    (station.folder / "scene.bin").write_bytes(b"".join(station.packets()))

    code, printed = cli("calibrate", station.root, station.folder / "scene.bin", "--direct")
    assert code == 2
    assert "scene.bin: holds no calibration sequence" in printed
    _, printed = cli("calibrate", station.root, station.folder / "old.bin", "--direct")
    assert "from sequence 20260302T" in printed


def test_an_unphysical_set_is_refused_until_the_lab_gives_the_gain(station, cli):
    gain = [1.2 * each for each in nominal_calibration(station.archive.instrument).gain]
    (station.folder / "gain.csv").write_text(
        "band,gain\n" + "".join(f"{band},{value}\n" for band, value in enumerate(gain, 1))
    )
    station.drop("run.bin", [sequence(station, beta=0.9 * 1.2)])

    code, printed = cli("calibrate", station.root, "--activate", "--direct")
    assert (code, len(active(station))) == (2, 1)
    assert "refused: beta is up to 1.080" in printed
    assert "Refused." in Path(re.search("Report: (.*)", printed)[1]).read_text(encoding="utf-8")
    assert calibrate(station.location, SCHEDULED).result == "idle"

    table = station.folder / "gain.csv"
    assert cli("calibration", "add", station.root, table, "--valid-from", "2026-03-02")[0] == 0
    assert cli("calibrate", station.root, "--activate", "--direct")[0] == 0
    np.testing.assert_allclose(beta(cli, station), 0.9, rtol=1e-3)


def test_a_schedule_acts_once_on_a_whole_sequence_and_never_undoes_a_withdrawal(station, cli):
    def tick():
        return calibrate(station.location, SCHEDULED)

    assert tick().result == "idle"
    packets = sequence(station, beta=0.8)
    station.drop("first.bin", [packets[: len(packets) // 2]])
    station.process()
    assert tick().summary.startswith("Waiting until")

    station.drop("replay.bin", [packets])
    station.process()
    assert [tick().result for _ in range(2)] == ["activated", "idle"]

    assert cli("calibration", "withdraw", station.root, active(station)[-1])[0] == 0
    assert (tick().result, len(active(station))) == ("idle", 1)


def test_a_sequence_dated_in_the_future_does_not_hide_those_that_follow(station):
    for year in (2093, 2026):
        station.drop(f"{year}.bin", [sequence(station, year=year, beta=0.8)])
        station.process()
        report = calibrate(station.location, SCHEDULED)

    assert (report.result, report.estimate.start.year) == ("activated", 2026)


def test_half_a_sequence_is_enough_and_its_uncertainty_reaches_the_product(station, cli):
    station.archive.storage.write(
        "settings.toml",
        station.archive.storage.read("settings.toml")
        + b"[calibration]\nsource_uncertainty = 0.2\n",
    )
    station.drop("scene.bin", station.packets(day=3))
    station.process()
    before, packets = station.cube(), sequence(station)
    station.drop("half.bin", [packets[: len(packets) // 2]])

    assert cli("calibrate", station.root, "--activate", "--direct")[0] == 0
    assert station.reprocess().made == 1

    after = station.cube()
    added = np.sqrt(after.radiance_uncertainty**2 - before.radiance_uncertainty**2)
    np.testing.assert_allclose((added / after.radiance).mean(), 0.2, rtol=0.1)


@pytest.mark.parametrize(
    ("delivered", "arguments", "message"),
    [
        (None, [], "holds no calibration sequence"),
        (None, ["missing.bin"], "missing.bin: no such file"),
        (sequence, ["--sequence", "1999"], "The latest are 20260302T000000Z"),
        (lambda station: sequence(station)[:5000], [], "Ask for the missing packets"),
        (lambda station: sequence(station, instrument=Instrument(side=2)), [], "other bands"),
    ],
)
def test_without_a_usable_sequence_nothing_changes(station, cli, delivered, arguments, message):
    if delivered:
        station.drop("run.bin", [delivered(station)])

    code, printed = cli("calibrate", station.root, "--activate", "--direct", *arguments)

    assert (code, len(active(station))) == (2, 1)
    assert message in printed


def test_the_flow_activates_a_set_and_publishes_its_figures(station, tmp_path):
    station.drop("run.bin", [sequence(station, beta=0.8)])
    inherited = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}

    run = subprocess.run(
        [sys.executable, "-m", "cubeloom", "calibrate", station.location, "--activate"],
        env=inherited | {"PREFECT_HOME": str(tmp_path / "prefect")},
        capture_output=True,
        text=True,
        timeout=300,
    )

    assert (run.returncode, len(active(station))) == (0, 2), run.stderr
    with closing(sqlite3.connect(tmp_path / "prefect" / "prefect.db")) as database:
        [(name, state)] = database.execute("select name, state_type from flow_run")
        [(table,)] = database.execute("select data from artifact")
    assert (name.startswith("calibrate archive 20"), state) == (True, "COMPLETED")
    assert "550 nm" in table
