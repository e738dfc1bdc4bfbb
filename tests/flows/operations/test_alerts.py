import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import get_args

import numpy as np
import pyproj
import pytest
from prometheus_client.parser import text_string_to_metric_families

from cubeloom.archive.alerts import Alert
from cubeloom.archive.archive import Archive
from cubeloom.archive.calibrations import SET_FILE
from cubeloom.archive.checks import CHECKS
from cubeloom.archive.estimates import Estimate
from cubeloom.archive.health import Health
from cubeloom.archive.monitor_settings import AlertName, Limits
from cubeloom.archive.survey import Survey
from cubeloom.archive.times import Period, now
from cubeloom.flows.monitor import monitor
from cubeloom.instrument.calibration import nominal_calibration
from cubeloom.instrument.description import Band, Instrument, default_instrument

NOMINAL = "nominal_calibration"


def alerts(station):
    """Their figures by name, but for the one that every new archive has."""
    found = Health(Survey(station.archive)).alerts
    return {alert.name: alert.value for alert in found if alert.name != NOMINAL}


def changes(station):
    return [(each.alert.name, each.action) for each in monitor(station.location).changes]


def drifted(station, **factors):
    nominal = nominal_calibration(station.archive.instrument)
    scaled = {key: [factor * v for v in getattr(nominal, key)] for key, factor in factors.items()}
    return nominal.model_copy(update=scaled)


def activate(station, calibration, start):
    archive = station.archive
    archive.calibrations.activate(calibration, archive.instrument, Period(start), source="lab")


def test_every_alert_has_its_limit_and_its_row_in_the_runbook():
    runbook = (Path(__file__).parents[3] / "docs" / "operations.md").read_text()
    assert {check.setting for check in CHECKS} == set(Limits.model_fields)
    assert {check.name for check in CHECKS} | {"hot_spot", "cloud"} == set(get_args(AlertName))
    assert all(f"| `{name}` |" in runbook for name in get_args(AlertName))


def test_check_fails_until_the_products_have_a_measured_calibration(processed, cli, configure):
    station = processed()
    code, printed = cli("status", station.root, "--check")
    assert (code, NOMINAL in printed) == (1, True)
    code, printed = cli("status", station.root, "--json")
    assert (code, [each["name"] for each in json.loads(printed)["alerts"]]) == (0, [NOMINAL])

    activate(station, drifted(station, beta=0.99), None)
    station.reprocess()

    assert cli("status", station.root, "--check")[0] == 0


def test_an_ignored_alert_does_not_stand(processed, cli, configure):
    configure(station := processed(), f'[monitor]\nignore = ["{NOMINAL}"]')
    assert cli("status", station.root, "--check")[0] == 0


def test_silence_counts_from_the_start_of_an_empty_archive(station, later):
    assert alerts(station) == {}
    later(hours=4)
    assert alerts(station) == {"silence": pytest.approx(4, abs=0.1)}


def test_files_held_granules_and_quarantine_raise_their_alerts(station, configure, later):
    configure(station, "[limits]\nbacklog = 1\nsilence_hours = 100")
    station.drop("pass.bin", station.packets())
    station.drop("notes.txt", [b"not telemetry"])
    assert alerts(station) == {"backlog": 2}

    station.archive.calibrations.withdraw("nominal")
    station.process()
    assert alerts(station) == {"stuck": 1, "quarantine": 1}
    later(hours=25)
    assert alerts(station) == {"stuck": 1}


def test_packets_count_as_lost_once_the_wait_is_over_and_until_a_replay(station, later):
    packets = station.packets()
    hit = bytearray(packets[3])
    hit[-5] ^= 1
    station.drop("pass.bin", [*packets[:3], hit, *packets[5:]])
    station.process(wait=True)
    assert alerts(station) == {"crc_rate": pytest.approx(100 / (len(packets) - 1))}

    later(hours=2.5)
    assert alerts(station)["packet_loss"] == pytest.approx(200 / len(packets))

    station.drop("replay.bin", packets[3:5])
    station.process(wait=True)
    assert "packet_loss" not in alerts(station)


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({"saturated_fraction": 0.1}, {"saturation": 7.5}),
        ({"fallback_reason": "no model"}, {"fallback_rate": 75}),
        ({"estimated_psnr_db": [24.0]}, {"psnr_drop": 6}),
        ({"estimated_psnr_db": [40.0]}, {}),
        ({"estimated_psnr_db": [None]}, {}),
    ],
)
def test_recent_products_raise_an_alert_that_good_ones_clear_and_time_does_not(
    processed, configure, repeat_records, later, figures, expected
):
    configure(station := processed(), '[monitor]\nrecent = 4\nignore = ["silence"]')
    good = {"estimated_psnr_db": [30.0], "saturated_fraction": 0}
    repeat_records(station, 8, **good)
    repeat_records(station, 3, **good | figures)
    later(days=9)
    assert alerts(station) == pytest.approx(expected)

    repeat_records(station, 4, **good)
    assert alerts(station) == {}


def test_a_step_in_the_calibration_is_a_notice_and_its_age_an_alert(station, configure, later):
    configure(station, '[monitor]\nignore = ["silence"]')
    activate(station, drifted(station, beta=0.92), now() - timedelta(days=20))
    assert alerts(station) == {"calibration_drift": pytest.approx(8)}
    later(days=2)
    assert alerts(station) == {}
    later(days=11)
    assert alerts(station) == {"calibration_age": pytest.approx(31, abs=0.01)}


def test_trading_gain_for_mirror_levels_is_no_drift_but_a_wider_blur_is(station):
    calibration = drifted(station, gain=1.25, alpha=0.8, beta=0.8)
    activate(station, calibration, None)
    assert alerts(station) == {}

    blur = {"kind": "gaussian", "sigma": 1.0}
    wider = calibration.model_dump() | {"optics": [*calibration.model_dump()["optics"], blur]}
    activate(station, type(calibration).model_validate(wider), None)
    assert alerts(station).keys() == {"blur_drift"}


def test_an_estimate_alerts_until_it_is_activated_and_a_refused_one_until_the_next(
    station, configure, later
):
    configure(station, '[monitor]\nignore = ["silence"]')
    archive, calibration = station.archive, drifted(station, beta=0.9)
    refused = Estimate(sequence="first", start=now(), made=now(), problems=("no signal",))
    archive.estimates.publish(refused.name, refused)
    assert alerts(station) == {"calibration_refused": 1}

    sound = Estimate(sequence="second", start=now(), made=now(), calibration_id=calibration.digest)
    with archive.storage.draft() as draft:
        (draft.path / SET_FILE).write_text(calibration.to_toml())
        archive.estimates.publish(sound.name, sound, draft)
    later(days=3)
    assert alerts(station) == {"calibration_drift": pytest.approx(10)}

    activate(station, calibration, sound.start)
    assert alerts(station) == {}


def test_an_alert_is_raised_once_and_cleared_once(station, webhook, later):
    assert changes(station) == []
    later(hours=4)
    assert changes(station) == [("silence", "raised")]
    later(hours=5)
    assert changes(station) == []
    later(hours=0)
    assert changes(station) == [("silence", "cleared")]
    assert changes(station) == []

    raised, cleared = webhook.notices
    assert (raised["action"], cleared["action"]) == ("raised", "cleared")
    assert (raised["key"], raised["limit"], round(raised["value"])) == ("silence", 3, 4)
    assert raised["id"] != cleared["id"]


def test_monitors_that_share_no_lock_raise_an_alert_once(station):
    standing = [Alert(name=f"alert{n}", message="") for n in range(5)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: station.archive.alerts.record(standing, now()), range(4)))
    assert [change.alert for change in station.archive.alerts.history()] == standing


def test_a_webhook_that_was_down_gets_every_change_later_in_order(station, webhook, later, cli):
    webhook.status = 503
    later(hours=4)
    code, printed = cli("monitor", station.root, "--direct")
    assert (code, "status 503" in printed, "secret" in printed) == (1, True, False)

    webhook.status = 200
    later(hours=0)
    assert cli("monitor", station.root, "--direct")[0] == 0
    monitor(station.location)
    assert [notice["action"] for notice in webhook.notices] == ["raised", "cleared"]


def test_a_new_webhook_is_not_sent_the_past(station, later, request):
    later(hours=4)
    monitor(station.location)
    webhook = request.getfixturevalue("webhook")
    later(hours=0)
    monitor(station.location)
    assert [notice["action"] for notice in webhook.notices] == ["cleared"]


def test_prometheus_reads_the_figures_limits_and_alerts(processed, configure, tmp_path):
    configure(station := processed(), f'[monitor]\nmetrics_file = "{tmp_path}/copy.prom"')
    monitor(station.location)

    text = (station.root / "metrics.prom").read_text()
    samples = {
        (sample.name, sample.labels.get("alert") or sample.labels.get("state")): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["cubeloom_granules", "complete"] == samples["cubeloom_alerts", NOMINAL] == 1
    assert samples["cubeloom_packet_loss_percent", None] == 0
    assert samples["cubeloom_limit", "silence"] == 3
    assert ("cubeloom_calibration_age_days", None) not in samples
    assert (tmp_path / "copy.prom").read_text() == text


@pytest.mark.parametrize(
    ("tables", "named"),
    [
        ('[schedule]\nprocess = "often"', "schedule.process"),
        ('[schedule]\nmonitor = "0s"', "at least 10s"),
        ("[limits]\nsilence_hours = -1", "limits.silence_hours"),
        ('[monitor]\nignore = ["silense"]', "monitor.ignore"),
        ('[monitor]\nmetrics_file = "/data/notes.txt"', ".prom"),
        ('[monitor]\nwebhook = "localhost/secret"', "monitor.webhook"),
    ],
)
def test_a_wrong_setting_is_named(station, configure, cli, tables, named):
    configure(station, tables)
    code, printed = cli("monitor", station.root, "--direct")
    assert (code, named in printed, "secret" in printed) == (2, True, False)


@pytest.fixture
def burning(station, cli):
    """An archive with a thermal band, whose inbox holds a granule with two fires."""
    scan = default_instrument().scan.model_copy(update={"satellite_longitude_deg": 175})
    bands = [Band(wavelength_nm=670), default_instrument().bands[-1]]
    root = station.folder / "thermal"
    archive = Archive.create(root, Instrument(bands=bands, scan=scan))
    archive.storage.write("settings.toml", (station.root / "settings.toml").read_bytes())
    cube = np.ones((2, 48, 64), np.float32)
    np.savez(scene := station.folder / "flat.npz", cube=cube, wavelength_nm=[600, 700])
    fires = ("--fire", "9,50,900,0.01", "--fire", "38,13,800,0.002")
    made = cli("simulate", root, scene, "-o", root / "inbox/a", "--start", "2026-03-01", *fires)
    assert made[0] == 0
    return type(station)(str(root), station.folder)


def test_hot_spots_become_one_alert_with_their_times_and_places(burning, webhook, later, cli):
    packets = (burning.root / "inbox/a").read_bytes()
    assert "2 hot spots, the strongest at" in cli("process", burning.root, "--direct")[1]
    assert ("hot_spot", "raised") in changes(burning)

    [notice] = [each for each in webhook.notices if each["name"] == "hot_spot"]
    cube = burning.cube()
    to_degrees = pyproj.Transformer.from_crs(
        pyproj.CRS.from_cf(cube.projection.attrs), "EPSG:4326", always_xy=True
    )
    for place, (y, x) in zip(notice["places"], [(9, 50), (38, 13)], strict=True):
        assert (place["row"], place["column"]) == (y // 4, x // 4)
        middle = {"y": slice(y // 4 * 4, y // 4 * 4 + 4), "x": slice(x // 4 * 4, x // 4 * 4 + 4)}
        expected = to_degrees.transform(*(cube[a].values[middle[a]].mean() for a in "xy"))
        assert (place["longitude_deg"], place["latitude_deg"]) == pytest.approx(expected, abs=1e-3)
        seen = datetime.fromisoformat(place["time"]) - datetime(2026, 3, 1, tzinfo=UTC)
        assert timedelta(0) < seen < timedelta(minutes=1)

    burning.drop("replay", [packets, packets])
    burning.process()
    assert changes(burning) == []
    later(hours=25)
    assert ("hot_spot", "cleared") in changes(burning)


def test_a_hot_spot_is_raised_even_if_the_monitor_was_down_for_days(burning, later):
    monitor(burning.location)
    burning.process()
    later(days=3)
    assert ("hot_spot", "raised") in changes(burning)
    assert changes(burning) == [("hot_spot", "cleared")]
