import ast
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from cubeloom.formats.planck import RADIANCE_UNITS
from cubeloom.instrument import matched_filter, screening
from cubeloom.instrument.calibration import nominal_calibration
from cubeloom.instrument.delivery import read_delivery
from cubeloom.instrument.description import DEFAULT_BANDS, Instrument
from cubeloom.instrument.keys import MaskKey
from cubeloom.instrument.masks import MaskSet, random_masks, walsh_masks
from cubeloom.instrument.packets import ALARM
from cubeloom.instrument.scene import Fire
from cubeloom.instrument.screening_tables import screening_tables
from cubeloom.instrument.simulator import simulate

ONE_CHANNEL = Instrument(bands=DEFAULT_BANDS[-1:])
LONG_TABLE = MaskSet(np.random.default_rng(0).integers(0, 2, (33, 35, 8, 4, 4), np.uint8))


@pytest.mark.parametrize(
    "masks",
    [walsh_masks(4, 8), random_masks(4, 8), MaskKey(bytes(32)), LONG_TABLE],
    ids=["walsh", "random", "keyed", "long table"],
)
def test_small_fires_raise_one_alarm_each_and_texture_none(make_scene, tmp_path, masks):
    fires = [Fire(y, x) for y in range(0, 400, 57) for x in range(0, 420, 59)]

    run = simulate(
        make_scene(400, 420), ONE_CHANNEL, tmp_path / "packets", masks=masks, fires=fires
    )

    alarms = np.array([(alarm.row, alarm.column) for alarm in run.alarms])
    places = np.array([(fire.y // 4, fire.x // 4) for fire in fires])
    near = np.abs(alarms[:, None] - places).max(axis=2) <= 1
    assert near.any(axis=1).all()
    assert near.sum(axis=0).max() == 1
    assert near.any(axis=0).mean() >= 0.95


@pytest.mark.parametrize("shape", [(4, 4), (4, 12), (8, 4)])
def test_the_smallest_granules_are_screened_too(make_scene, tmp_path, shape):
    run = simulate(make_scene(*shape), Instrument(), tmp_path / "packets", fires=[Fire(1, 2)])

    assert [(alarm.row, alarm.column) for alarm in run.alarms] == [(0, 0)]


def test_alarms_come_first_and_alone_give_time_and_place(make_scene, tmp_path):
    instrument = Instrument()
    run = simulate(make_scene(), instrument, tmp_path / "packets", fires=[Fire(21, 6)])
    (tmp_path / "first").write_bytes((tmp_path / "packets").read_bytes()[: ALARM.itemsize])

    with read_delivery(tmp_path / "first", instrument) as delivery:
        (alarm,) = delivery.alarms

    assert (alarm.kind, alarm.granule_id, alarm.row, alarm.column) == (
        "hot_spot",
        run.acquisition.id,
        5,
        1,
    )
    elapsed = alarm.time - run.acquisition.start
    assert elapsed.total_seconds() == pytest.approx(51 * 8 * instrument.scan.exposure_s, abs=2e-5)
    assert alarm.x_rad == pytest.approx(instrument.scan.centre_east_rad + (6 - 20) * 7e-6)
    assert alarm.y_rad == pytest.approx(instrument.scan.centre_north_rad - (22 - 12) * 7e-6)


@pytest.mark.parametrize(("cloudy_columns", "alarms"), [(12, []), (40, ["cloud"])])
def test_cloud_is_what_is_bright_in_every_band(
    make_scene, ingest, tmp_path, cloudy_columns, alarms
):
    instrument = Instrument(bands=DEFAULT_BANDS[:10])
    scene = make_scene(wavelength_nm=instrument.wavelength_nm, units=RADIANCE_UNITS)
    scene[:] = np.linspace(0.05, 0.5, 10)[:, None, None]  # leaves: bright in the infrared only
    scene[:, :, :cloudy_columns] = 0.6
    scene *= np.array([band.white_radiance for band in instrument.bands])[:, None, None]

    run = simulate(scene, instrument, tmp_path / "packets")

    granule, _ = ingest((tmp_path / "packets").read_bytes(), instrument)
    assert granule.summary.cloud_fraction == cloudy_columns / 40
    assert [alarm.kind for alarm in run.alarms] == alarms


def test_memory_does_not_grow_with_the_granule():
    screener = screening.Screener(screening_tables(Instrument(), nominal_calibration(Instrument())))
    line, masks, held = np.full((64, 8, 12), 900, np.uint16), walsh_masks(4, 8).table[0], []
    line[:, 0] = 1670

    tracemalloc.start()
    for lines in (10, 300):
        for _ in range(lines):
            screener.push(line, masks, 0)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()

    assert held[1] < held[0] + 4 * line.nbytes


def test_the_flight_part_needs_only_numpy():
    allowed = {
        "numpy",
        "collections",
        "collections.abc",
        "dataclasses",
        "typing",
        matched_filter.__name__,
    }
    for module in (screening, matched_filter):
        nodes = list(ast.walk(ast.parse(Path(module.__file__).read_text())))
        imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        imported |= {node.names[0].name for node in nodes if isinstance(node, ast.Import)}
        assert imported <= allowed
