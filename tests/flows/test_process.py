import json
import os
import shutil
import threading
import time
from datetime import UTC, datetime

import numpy as np
import pytest
import xarray as xr

import cubeloom
from cubeloom.errors import InputError
from cubeloom.flows import product as product_step
from cubeloom.instrument.keys import write_new_key
from cubeloom.instrument.masks import random_masks
from cubeloom.products.score import score


def test_a_scene_travels_from_packets_to_a_product_that_explains_itself(station, cli, tmp_path):
    packets, truth = tmp_path / "pass é [1].bin", tmp_path / "truth.zarr"
    simulate = ("simulate", station.root, station.scene_file(), "-o", packets)
    assert cli(*simulate, "--reference", truth, "--start", "2026-03-01")[0] == 0

    status, printed = cli("process", station.root, packets, "--direct")

    assert status == 0
    assert "pass é [1].bin" in printed
    [granule] = json.loads(cli("status", station.root, "--json")[1])["granules"]
    assert (granule["state"], granule["completeness"], granule["revision"]) == ("complete", 1, 1)
    cube = xr.open_zarr(station.root / granule["product"])
    assert score(cube, truth).psnr_db > 28
    [delivery] = station.archive.deliveries.names()
    assert station.archive.deliveries.read(delivery, "delivery") == packets.read_bytes()
    assert cube.attrs["input_sha256"] == delivery
    assert cube.attrs["calibration_id"] == station.archive.calibrations.find().calibration_id
    assert (cube.attrs["method"], cube.attrs["revision"]) == ("tv", 1)
    assert cube.attrs["nominal_calibration"] == 1
    assert "already exists" in cli(*simulate)[1]


def test_a_second_run_makes_nothing_new_whatever_is_sent_again(processed):
    station = processed()
    packets = station.packets()
    station.drop("same.bin", packets)
    station.drop("reordered.bin", reversed(packets))

    report = station.process(method="auto")

    assert sorted(each.result for each in report.ingested) == ["duplicate", "ingested"]
    assert f"{len(packets)} duplicate" in report.ingested[0].detail
    assert not report.outcomes
    assert len(station.archive.granules.names()) == len(station.archive.products.names()) == 1


def test_a_late_replay_makes_a_new_revision_equal_to_an_unbroken_pass(station, processed):
    packets = station.packets()
    station.drop("first.bin", packets[:-2])
    assert "waiting" in station.process(wait=True).left.popitem()[1]
    assert station.states() == [("waiting", None)]

    station.process()
    [partial] = station.granules()
    assert (partial["state"], partial["completeness"]) == ("partial", 0.8)
    assert partial["ask_again"] == ["row 4"]
    assert station.cube().quality_flags[:, -4:].all()

    station.drop("replay.bin", packets[::-1][:4])
    station.process(wait=True)
    assert station.states() == [("complete", 2)]
    assert (station.root / partial["product"]).exists()
    np.testing.assert_array_equal(station.cube().radiance, processed().cube().radiance)


def test_a_scheduled_run_stops_waiting_after_the_set_time(station):
    (station.root / "settings.toml").write_text(
        '[processing]\nmethod = "tv"\nwait_minutes = 0\n[inbox]\nsettle_s = 0'
    )
    station.drop("first.bin", station.packets()[1:])

    station.process(wait=True)

    assert station.states() == [("partial", 1)]


def test_an_unknown_mask_set_holds_the_granule_until_it_is_added(station):
    masks = random_masks(4, 8, seed=5)
    station.drop("pass.bin", station.packets(masks=masks))

    assert station.process().failures == 0
    [held] = station.granules()
    assert held["state"] == "held"
    assert masks.digest in held["reason"]

    station.archive.masks.add(masks)
    station.process()
    assert station.states() == [("complete", 1)]


def test_a_keyed_granule_waits_for_its_key_which_never_enters_the_archive(
    station, tmp_path, monkeypatch
):
    (keys := tmp_path / "keys").mkdir()
    monkeypatch.setenv("CUBELOOM_KEYS", str(keys))
    write_new_key(keys / "another.key")
    key = write_new_key(tmp_path / "flight.key")
    station.drop("pass.bin", station.packets(masks=key))

    station.process()
    assert station.states() == [("held", None)]
    assert key.id in station.granules()[0]["reason"]

    shutil.copy(tmp_path / "flight.key", keys)
    station.process()
    assert station.states() == [("complete", 1)]
    stored = b"".join(path.read_bytes() for path in station.root.rglob("*") if path.is_file())
    assert key.secret not in stored
    assert key.secret.hex().encode() not in stored


def test_a_clock_reset_holds_the_granule(station):
    station.drop("pass.bin", station.packets(start=datetime(1958, 1, 2, tzinfo=UTC)))

    station.process()

    assert station.states() == [("held", None)]
    assert "clock was reset" in station.granules()[0]["reason"]


def test_unreadable_files_are_quarantined_and_the_rest_go_on(station, cli, tmp_path):
    junk = {"noise.bin": np.random.default_rng(0).bytes(3000), "empty": b"", "cut.npz": b"PK\3\4"}
    for name, data in junk.items():
        station.drop(name, [data])
    station.drop("pass.bin", station.packets())

    assert cli("process", station.root, "--direct")[0] == 0

    assert station.states() == [("complete", 1)]
    kept = station.archive.quarantine.all().values()
    assert {q.file_name: (station.root / q.folder / "delivery").read_bytes() for q in kept} == junk
    assert all(each.reason.startswith(each.file_name) for each in kept)
    assert not station.archive.inbox_names()

    (tmp_path / "frames.bin").write_bytes((bytes.fromhex("1ACFFC1D") + bytes(1020)) * 3)
    status, printed = cli("process", station.root, tmp_path / "frames.bin", "--direct")
    assert status == 2
    assert "frames.bin: holds CCSDS transfer frames" in printed


def test_files_that_are_still_being_copied_are_left_alone(station):
    (station.root / "settings.toml").write_text("[inbox]\nsettle_s = 0.5")
    inbox, data = station.root / "inbox", b"".join(station.packets())
    (inbox / "pass.bin.part").write_bytes(data)
    (inbox / "growing.bin").write_bytes(data[:100])
    appender = threading.Timer(0.25, lambda: (inbox / "growing.bin").write_bytes(data[:200]))

    with (inbox / "stalled.bin").open("wb", buffering=0) as stalled:
        stalled.write(data[:300])
        os.utime(inbox / "stalled.bin", (time.time() - 600,) * 2)
        appender.start()
        report = station.process()

    assert [each.result for each in report.ingested] == ["left"] * 3
    assert len(station.archive.inbox_names()) == 3
    assert not station.archive.deliveries.names()


def test_another_users_file_is_ingested_but_deleted_only_after_a_long_rest(station, monkeypatch):
    monkeypatch.setattr("cubeloom.archive.inbox._open_for_writing", lambda path: None)
    upload = station.root / "inbox" / "pass.bin"
    upload.write_bytes(b"".join(station.packets()))
    os.utime(upload, (time.time() - 600,) * 2)
    assert [each.result for each in station.process().ingested] == ["ingested"]
    assert upload.exists()

    os.utime(upload, (time.time() - 4000,) * 2)
    station.process()
    assert not upload.exists()


def test_a_failing_granule_stops_no_other_and_is_tried_a_bounded_number_of_times(
    station, cli, monkeypatch
):
    write_product, tries = product_step.write_product, []

    def fail_on_the_first_day(archive, order, draft):
        if order.granule.start.day == 1:
            tries.append(order)
            raise RuntimeError("[red]singular[/red]")
        return write_product(archive, order, draft)

    for day in (1, 2):
        station.drop(f"{day}.bin", station.packets(day))
    with monkeypatch.context() as patch:
        patch.setattr(product_step, "write_product", fail_on_the_first_day)
        statuses = [cli("process", station.root, "--direct")[0] for _ in range(5)]

    assert statuses == [1, 1, 1, 0, 0]
    assert len(tries) == 3
    assert station.states() == [("failed", None), ("complete", 1)]
    assert "[red]singular[/red]" in cli("status", station.root)[1]
    assert station.process(retry=True).made == 1


def test_a_file_of_the_same_name_is_a_revision_only_if_it_has_the_same_time(station, cli):
    output, scene, printed = station.root / "inbox" / "bench 7.npz", station.scene_file(), []
    for seed, day in enumerate(["2026-03-01", "2026-03-01", "2026-03-02"]):
        options = "--cassi", "--seed", seed, "--start", day
        assert cli("simulate", station.root, scene, "-o", output, *options)[0] == 0
        printed.append(cli("process", station.root, "--direct")[1])

    assert [(each["id"], each["state"], each["revision"]) for each in station.granules()] == [
        ("20260301T000000Z_bench_7", "complete", 2),
        ("20260302T000000Z_bench_7", "complete", 1),
    ]
    assert ["supersedes revision 1" in text for text in printed] == [False, True, False]
    assert station.cube().radiance.shape == (3, 20, 24)
    assert station.cube().attrs["input_sha256"] in station.archive.deliveries.names()


def test_a_fire_is_stored_as_an_alarm_and_marked_in_the_product(cli, station, tmp_path):
    root, packets = tmp_path / "default", tmp_path / "fire.bin"
    cli("init", root)
    cli("simulate", root, station.scene_file(), "-o", packets, "--fire", "9,14,900,0.02")
    cli("process", root, packets, "--direct", "--method", "tv")

    archive = type(station.archive).open(root)
    [receipt] = archive.receipts.names()
    assert ("hot_spot", 2, 3) in [(a.kind, a.row, a.column) for a in archive.alarms(receipt)]
    flags = cubeloom.open_archive(root).products()[0].open().quality_flags
    alarm = dict(zip(flags.flag_meanings.split(), flags.flag_masks, strict=True))["alarm"]
    assert flags[-1, 9, 14] & alarm
    assert not flags[-1, 0, 0] & alarm


def test_products_are_listed_by_time_and_quality_and_catalogued(processed):
    import pystac

    station = processed(3)
    reader = cubeloom.open_archive(station.root)

    [middle] = reader.products("2026-03-02", "2026-03-03T00:00:00Z")
    assert middle.start.day == 2
    assert reader.open(middle.granule_id).radiance.shape == (3, 20, 24)
    assert len(reader.products(min_psnr_db=10, min_completeness=1)) == 3
    assert reader.products(min_psnr_db=200) == []
    with pytest.raises(InputError, match="no revision 2"):
        reader.open(middle.granule_id, 2)
    items = list(pystac.Catalog.from_file(station.root / "catalog.json").get_items())
    assert len(items) == 3
    for item in items:
        assert all(os.path.exists(asset.get_absolute_href()) for asset in item.assets.values())  # noqa: PTH110


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("process", "{archive}", "nowhere.bin"), "nowhere.bin: no such file"),
        (("process", "{archive}", "--method", "magic"), "'magic' is unknown"),
        (("process", "{folder}"), "not a cubeloom archive"),
        (("init", "{archive}"), "is an archive already"),
        (("reprocess", "{archive}", "--dry-run", "--since", "01/02/2026"), "not an ISO 8601 time"),
        (("reprocess", "{archive}", "--dry-run", "--granule", "x"), "holds no granule 'x'"),
        (("simulate", "{archive}", "-o", "{folder}/x"), "SCENE: is missing"),
        (("simulate", "{archive}", "s.npz", "-o", "x", "--shots", "2"), "without --cassi"),
        (("calibration", "withdraw", "{archive}", "zz"), "no calibration sets match"),
    ],
)
def test_bad_input_is_one_message_and_status_2(station, cli, arguments, message):
    filled = (each.format(archive=station.root, folder=station.folder) for each in arguments)

    status, printed = cli(*filled)

    assert status == 2
    assert message in printed
