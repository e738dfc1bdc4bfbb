import shutil
import threading
import tomllib

import pytest
import tomli_w

from cubeloom.archive import planning
from cubeloom.flows.product import NEW_DATA_LOCK


@pytest.fixture
def add_set(cli, tmp_path):
    """Edit the nominal set's beta, as a user would, and activate it."""

    def add(station, beta, *period):
        table = tomllib.loads(cli("calibration", "show", station.root, "nominal")[1])
        (tmp_path / "set.toml").write_text(tomli_w.dumps(table | {"beta": [beta] * 3}))
        assert cli("calibration", "add", station.root, tmp_path / "set.toml", *period)[0] == 0
        return station.archive.calibrations.find().calibration_id

    return add


def test_a_new_set_remakes_exactly_the_products_of_its_period(processed, cli, add_set):
    station = processed(3)
    new = add_set(station, 0.81, "--valid-from", "2026-03-02", "--valid-until", "2026-03-03")
    ids = [each["id"] for each in station.granules()]

    assert station.process().made == 0
    listed = cli("reprocess", station.root, "--dry-run")[1]
    assert [each in listed for each in ids] == [False, True, False]
    assert f"-> {new}" in listed
    assert ids[1] not in cli("reprocess", station.root, "--dry-run", "--until", "2026-03-02")[1]
    assert "-10.0%" in cli("calibration", "diff", station.root, "nominal", new[:6])[1]

    shutil.rmtree(station.root / "deliveries")
    [outcome] = station.reprocess().outcomes

    assert [each.mean_percent for each in outcome.changes] == pytest.approx([11] * 3, abs=1)
    assert station.states() == [("complete", 1), ("complete", 2), ("complete", 1)]
    assert station.cube(1).attrs["calibration_id"] == new
    assert station.cube(1).attrs["nominal_calibration"] == 0
    assert len(station.archive.products.names()) == 4
    assert not station.reprocess().outcomes


def test_withdrawing_a_set_makes_its_products_due_or_held(processed, cli, add_set):
    station = processed(2)
    add_set(station, 0.85, "--valid-from", "2026-03-02")

    cli("calibration", "withdraw", station.root, "nominal")

    assert station.states() == [("held", 1), ("due", 1)]
    assert "no calibration set is valid" in station.granules()[0]["reason"]
    assert "withdrawn" in cli("calibration", "list", station.root)[1]
    assert station.reprocess().made == 1
    assert station.states() == [("held", 1), ("complete", 2)]


def test_an_upgrade_remakes_nothing_until_reprocess_is_asked(processed, cli, monkeypatch):
    station = processed()
    monkeypatch.setattr(planning, "ALGORITHM_VERSION", planning.ALGORITHM_VERSION + 1)
    (station.root / "settings.toml").write_text('[processing]\nmethod = "auto"\ndevice = "cpu"')

    assert station.process().made == 0
    [outcome] = station.reprocess().outcomes

    assert outcome.order.reason.startswith("algorithm version")
    assert outcome.product.recipe.method == "tv"


def test_only_settings_that_shape_a_product_put_it_out_of_date(processed, cli):
    station = processed()
    file = station.root / "instrument.toml"
    described = file.read_text()

    file.write_text(described.replace("prefix_bytes = 0", "prefix_bytes = 4"))
    assert "remake: 0" in cli("reprocess", station.root, "--dry-run")[1]
    file.write_text(described.replace("longitude_deg = 0.0", "longitude_deg = 9.5"))
    assert "settings changed" in cli("reprocess", station.root, "--dry-run")[1]


def test_a_fall_back_is_retried_and_makes_no_revision_if_it_falls_back_again(station, tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(b"not a model")
    (station.root / "settings.toml").write_text(
        f"[processing]\nmax_attempts = 1\nmodel = '{model}'\n[inbox]\nsettle_s = 0"
    )
    station.drop("pass.bin", station.packets())
    assert station.process().outcomes[0].product.fallback_reason

    assert [each.result for each in station.reprocess().outcomes] == ["unchanged"]
    assert not station.reprocess().outcomes
    assert station.states() == [("complete", 1)]


def test_reprocessing_lets_new_data_go_first(processed, add_set):
    station = processed()
    add_set(station, 0.85, "--valid-from", "2026-01-01")
    reprocessing = threading.Thread(target=station.reprocess)

    with station.archive.storage.workspace.lock(NEW_DATA_LOCK, shared=True):
        reprocessing.start()
        reprocessing.join(1.5)
        assert station.states() == [("complete", 1)]
    reprocessing.join()

    assert station.states() == [("complete", 2)]


def test_prune_removes_old_revisions_and_never_the_last_sound_one(processed, cli, add_set):
    station = processed()
    add_set(station, 0.85, "--valid-from", "2026-01-01")
    station.reprocess()
    old, new = station.archive.products.names()

    assert old in cli("prune", station.root, "--dry-run")[1]
    cli("prune", station.root, "--keep", "2")
    (station.root / "products" / new / "quicklook.png").unlink()
    assert "successor is damaged" in cli("prune", station.root)[1]
    assert station.archive.products.names() == [old, new]

    cli("verify", station.root, "--repair")
    cli("prune", station.root)
    assert station.archive.products.names() == [new]
    assert cli("verify", station.root)[0] == 0
