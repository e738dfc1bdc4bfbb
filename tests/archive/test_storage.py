import json
import shutil
import subprocess
import sys
import tomllib
from datetime import UTC, datetime

import pytest

from cubeloom.archive.archive import FORMAT_FILE, FORMAT_VERSION, Archive
from cubeloom.archive.bundles import Collection, DamageError, Record
from cubeloom.archive.settings import Settings
from cubeloom.archive.storage import open_storage
from cubeloom.archive.times import Period
from cubeloom.errors import InputError
from cubeloom.instrument.calibration import nominal_calibration
from cubeloom.instrument.description import default_instrument


class Note(Record):
    text: str


@pytest.fixture
def notes(tmp_path):
    return Collection(open_storage(tmp_path), "notes", Note)


@pytest.fixture
def archive(tmp_path):
    return Archive.create(tmp_path / "archive", default_instrument())


def test_the_first_writer_of_a_name_wins(notes):
    assert notes.publish("a", Note(text="first"))
    assert notes.publish("a", Note(text="second")) is None
    assert notes.get("a").text == "first"


def test_the_index_follows_the_files_and_is_rebuilt_when_damaged(notes, tmp_path):
    for name in "ab":
        notes.publish(name, Note(text=name))
    assert list(notes.all()) == ["a", "b"]

    shutil.rmtree(tmp_path / "notes/a")
    notes.publish("c", Note(text="c"))
    assert list(notes.all()) == ["b", "c"]

    (tmp_path / notes.index_path).write_bytes(b"garbage")
    assert list(notes.all()) == list(notes.indexed()) == ["b", "c"]


def test_an_edited_manifest_is_damage(notes, tmp_path):
    notes.publish("a", Note(text="first"))
    manifest = tmp_path / "notes/a/manifest.json"
    manifest.write_text(manifest.read_text().replace("first", "forst"))

    with pytest.raises(DamageError, match="verify --repair"):
        notes.get("a")


def test_a_killed_process_frees_its_claim_and_its_scratch_folder(tmp_path):
    workspace = open_storage(tmp_path).workspace
    script = (
        "import sys, pathlib; from cubeloom.archive.workspace import Workspace\n"
        "w = Workspace(pathlib.Path(sys.argv[1]))\n"
        "with w.claim('job'), w.scratch() as s: print(s, flush=True); input()"
    )
    command = [sys.executable, "-c", script, workspace.root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        theirs = tmp_path / other.stdout.readline().decode().strip()
        with workspace.claim("job") as claimed, workspace.scratch():
            assert not claimed
            assert theirs.exists()
        other.kill()
        other.wait()

    assert workspace.was_interrupted("job")
    with workspace.claim("job") as claimed, workspace.scratch():
        assert claimed
        assert not theirs.exists()


def test_an_archive_from_a_newer_version_is_refused(archive):
    archive.storage.write(FORMAT_FILE, json.dumps({"format_version": FORMAT_VERSION + 1}).encode())

    with pytest.raises(InputError, match="Upgrade cubeloom"):
        Archive.open(archive.location)


def test_init_overwrites_no_file_of_the_user(tmp_path):
    (tmp_path / "settings.toml").write_text("mine")

    with pytest.raises(InputError, match="already holds settings"):
        Archive.create(tmp_path, default_instrument())
    assert (tmp_path / "settings.toml").read_text() == "mine"


def test_settings_read_back_also_from_a_windows_editor_and_name_a_wrong_key(archive):
    text = archive.storage.read("settings.toml").decode()
    assert Settings.model_validate(tomllib.loads(text)) == Settings()

    edited = text.replace("max_attempts = 3", "Max_Attempts = 5").replace("\n", "\r\n")
    archive.storage.write("settings.toml", edited.encode("utf-8-sig"))
    assert Archive.open(archive.location).settings.processing.max_attempts == 5

    archive.storage.write("settings.toml", b"[processing]\nmethd = 'tv'")
    with pytest.raises(InputError, match=r"settings.toml: processing.methd: unknown key"):
        Archive.open(archive.location).check_editable_files()


def test_the_latest_valid_from_wins_then_the_latest_activated(archive):
    def day(number):
        return datetime(2026, 3, number, tzinfo=UTC)

    def activate(beta, *days):
        nominal = nominal_calibration(archive.instrument)
        edited = nominal.model_copy(update={"beta": [beta] * len(nominal.beta)})
        period = Period(*map(day, days))
        store.activate(edited, archive.instrument, period, source="test")
        return edited.digest

    def winners():
        return [store.timeline().at(day(number)).calibration_id for number in range(1, 6)]

    store = archive.calibrations
    nominal = store.find().calibration_id
    late, early, again = activate(0.8, 3, 5), activate(0.7, 2), activate(0.6, 3, 4)

    assert winners() == [nominal, early, again, late, early]
    store.withdraw(early)
    assert winners() == [nominal, nominal, again, late, nominal]
