import csv
import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

from cubeloom.cli.app import main
from cubeloom.instrument.masks import load_masks, walsh_masks


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, sample_scene_file):
    monkeypatch.chdir(tmp_path)
    shutil.copy(sample_scene_file, "scene.npz")

    def run(command, status=0):
        monkeypatch.setattr(sys, "argv", ["cubeloom", *shlex.split(command)])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return output.err if status else output.out

    return run


def test_a_granule_is_held_until_its_set_is_added(run):
    run("init archive")
    run("masks make optimised scene.npz --exposures 3 --rounds 1 -o mine.npz")
    run("simulate archive scene.npz -o a.pkt --masks mine.npz")

    def state():
        run("process archive a.pkt --direct --method tv")
        return json.loads(run("status archive --json"))["granules"][0]["state"]

    assert state() == "held"
    assert "Added" in run("masks add archive mine.npz")
    assert "already" in run("masks add archive mine.npz")
    assert load_masks(Path("mine.npz")).digest in run("masks list archive")
    assert state() == "complete"
    run("masks make walsh --side 8 -o wide.npz")
    assert "S = 8" in run("masks add archive wide.npz", status=2)


def test_show_prints_the_masks_and_their_digest(run):
    shown = run("masks show walsh --side 2 --exposures 3 --plot a.png")

    assert walsh_masks(2, 3).digest in shown
    assert "##  #.  ##\n##  #.  ..\n" in shown
    assert Image.open("a.png").format == "PNG"


def test_compare_scores_kinds_at_the_size_of_the_file(run):
    run("masks make walsh --exposures 4 -o '[red]$x^$.npz'")

    sets = "'[red]$x^$.npz' random --scene scene.npz --crop 48 --method tv"
    mine, random = json.loads(run(f"masks compare {sets} --json --plot a.png"))["sets"]

    assert (mine["name"], random["exposures"]) == ("[red]$x^$.npz", 4)
    assert (mine["never_lit"], random["never_lit"]) == (0, pytest.approx(2**-4, abs=0.03))
    assert mine["psnr_db"] > random["psnr_db"]


def test_a_study_has_binning_beside_every_kind_and_file(run):
    run("masks make walsh --side 3 --exposures 2 -o '$x^$.npz'")

    options = "--side 2 --side 4 --ratio 0.25 --masks random --masks '$x^$.npz' --method tv"
    printed = run(f"study scene.npz --crop 24 {options}")

    with Path("study.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["side"], row["exposures"], row["masks"]) for row in rows] == [
        *(("2", "1", "binning"), ("2", "1", "random")),
        *(("3", "2", "binning"), ("3", "2", "$x^$.npz")),
        *(("4", "4", "binning"), ("4", "4", "random")),
    ]
    assert all(f"{float(row['psnr_db']):.2f}" in printed for row in rows)
    assert Image.open("study.png").format == "PNG"
    assert "--overwrite" in run("study scene.npz", status=2)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("masks make hadamard -o a.npz", "hadamard: is no kind"),
        ("masks make walsh scene.npz -o a.npz", "depends on no SCENE"),
        ("masks make walsh -o scene.npz", "--overwrite"),
        ("masks make optimised -o a.npz", "need scenes"),
        ("masks make optimised scene.npz --side 32 -o a.npz", "up to 16"),
        ("masks make optimised scene.npz --blur nan -o a.npz", "--blur nan"),
        ("masks show lost.npz", "lost.npz: is neither"),
        ("masks show scene.npz", "scene.npz: not a mask set"),
        ("masks show walsh --plot a.txt", "a.txt: is no picture"),
        ("study lost.npz", "lost.npz"),
        ("study scene.npz --snr 1e6", "14-bit ADC"),
        ("study scene.npz --ratio 25", "--ratio 25"),
        ("study scene.npz --method magic", "'magic'"),
        ("study scene.npz -o a.xlsx", "a.xlsx"),
    ],
)
def test_bad_input_is_one_message_and_writes_nothing(run, command, message):
    assert message in run(command, status=2)
    assert [path.name for path in Path().iterdir()] == ["scene.npz"]
