from datetime import UTC, datetime

import numpy as np
import pytest
from scipy import ndimage

from cubeloom.errors import InputError
from cubeloom.formats import lazy
from cubeloom.formats.measurements import ReadingFlag, read_measurements
from cubeloom.formats.planck import RADIANCE_UNITS, brightness_temperature
from cubeloom.formats.scenes import read_scene
from cubeloom.instrument import simulator
from cubeloom.instrument.calibration import Uncertainty, nominal_calibration
from cubeloom.instrument.description import DEFAULT_BANDS, Band, Instrument
from cubeloom.instrument.keys import MaskKey
from cubeloom.instrument.masks import instrument_masks, random_masks, walsh_masks
from cubeloom.instrument.optics import Kernel, Throughput
from cubeloom.instrument.radiometry import calibrate
from cubeloom.instrument.scene import Fire, to_radiance
from cubeloom.instrument.simulator import MirrorFaults, simulate
from cubeloom.operators.macropixel import MacroPixelCoder
from cubeloom.operators.optics import Blur

START = datetime(2031, 5, 6, 7, 8, 9, tzinfo=UTC)
KEY = MaskKey(bytes(range(32)))


@pytest.fixture
def acquire(tmp_path, ingest):
    """Scene to packets to measurements."""

    def run(scene, instrument, masks=None, keep=slice(None), **options):
        masks, path = masks or instrument_masks(instrument), tmp_path / "packets"
        simulation = simulate(
            scene, instrument, path, masks=masks, start=START, overwrite=True, **options
        )
        granule, _ = ingest(path.read_bytes()[keep], instrument)
        calibration = options.get("calibration") or nominal_calibration(instrument)
        return simulation, calibrate(granule, instrument, calibration, masks)

    return run


def normalised_residual(simulation, measurements):
    parts = (measurements[name].values for name in ("masks", "alpha", "beta", "throughput"))
    blurred = Blur(measurements["psf"].values).forward(simulation.reference["radiance"].values)
    expected = MacroPixelCoder.from_masks(*parts).forward(blurred)
    return ((measurements["readings"] - expected) / measurements["noise_std"]).values


def test_readings_are_those_of_a_dense_matrix_built_from_equation_14(
    make_scene, acquire, monkeypatch
):
    monkeypatch.setattr(simulator, "BLOCK_SAMPLES", 1)  # a line at a time, so halos matter
    rng, side = np.random.default_rng(2), 3
    before, after = rng.uniform(0, 1, (2, 5, 3)), rng.uniform(0, 1, (3, 3))
    vignetting, window = rng.uniform(0.6, 1, (2, side, side))
    instrument = Instrument(
        side=side,
        exposures=5,
        bands=[Band(wavelength_nm=500), Band(wavelength_nm=700)],
        mirrors={"alpha": [0.03, 0.07], "beta": [0.9, 0.8]},
        detector={"adc_bits": 16, "read_noise_counts": 0, "electrons_per_count": 1e12},
        optics=[
            Kernel(values=before.tolist()),
            Throughput(side="before", values=vignetting.tolist()),
            Kernel(side="after", values=after.tolist()),
            Throughput(values=window.tolist()),
        ],
    )
    masks = random_masks(side, 5)
    simulation, measurements = acquire(make_scene(12, 33), instrument, masks)

    # H spreads each micro-pixel's light, folding it back at the edges, and then dims it.
    spread, fold = np.zeros((side, side, side, side)), np.pad(np.arange(side), 1, "symmetric")
    for y, x, dy, dx in np.ndindex(side, side, 3, 3):
        spread[fold[y + dy], fold[x + dx], y, x] += after[dy, dx] / after.sum()
    h = np.diag(window.ravel()) @ spread.reshape(side**2, side**2)
    for band, (alpha, beta) in enumerate([(0.03, 0.9), (0.07, 0.8)]):
        dense = np.zeros((4, 11, 5, 4, side, 11, side))
        for row, column, j in np.ndindex(4, 11, 5):
            phi = np.diag(np.where(masks.table[row % 10, column % 10, j].ravel(), beta, alpha))
            weights = np.ones(side**2) @ h @ phi @ np.diag(vignetting.ravel())
            dense[row, column, j, row, :, column, :] = weights.reshape(side, side)
        scene = simulation.reference["radiance"].values[band]
        x = ndimage.convolve(scene, before[band] / before[band].sum(), mode="reflect")
        half_a_count = 0.51 / nominal_calibration(instrument).gain[band]
        np.testing.assert_allclose(
            measurements["readings"][band].values.ravel(),
            dense.reshape(-1, x.size) @ x.ravel(),
            atol=half_a_count,
        )


def test_the_papers_388_by_28_by_10_scene_arrives_with_honest_noise_at_snr_200(make_scene, acquire):
    instrument = Instrument(bands=DEFAULT_BANDS[:10])
    scene = make_scene(388, 28, instrument.wavelength_nm)

    simulation, measurements = acquire(scene, instrument)

    assert read_measurements(measurements)["readings"].shape == (10, 97, 7, 8)
    assert not measurements["reading_flags"].any()
    residual = normalised_residual(simulation, measurements)
    assert (residual.mean(), residual.std()) == pytest.approx((0, 1), abs=0.02)
    assert 180 < (measurements["readings"] / measurements["noise_std"]).mean() < 220
    assert measurements.attrs["time_coverage_start"] == "2031-05-06T07:08:09.000Z"


@pytest.mark.parametrize(
    ("side", "exposures", "masks"), [(4, 8, KEY), (32, 100, None), (5, 3, None)]
)
def test_any_scene_size_and_masks_match_the_model(make_scene, acquire, side, exposures, masks):
    simulation, measurements = acquire(
        make_scene(37, 70), Instrument(side=side, exposures=exposures), masks
    )

    assert simulation.reference["radiance"].shape == (12, 37 + -37 % side, 70 + -70 % side)
    assert normalised_residual(simulation, measurements).std() == pytest.approx(1, abs=0.05)
    assert not simulation.alarms


@pytest.mark.parametrize("faults", [MirrorFaults(jitter=0.05), MirrorFaults(stuck=0.1)])
def test_mirror_faults_depart_from_the_model(make_scene, acquire, faults):
    residual = normalised_residual(*acquire(make_scene(), Instrument(), faults=faults))

    assert residual.std() > 2


def test_lost_and_saturated_readings_are_nan_with_their_reason(make_scene, acquire):
    _, measurements = acquire(
        make_scene(), Instrument(), keep=slice(-1), fires=[Fire(9, 5, 900, 0.5)]
    )

    flags = measurements["reading_flags"].values
    assert (flags[:, -1] == ReadingFlag.MISSING).all()
    assert (flags[10:, 2, 1] == ReadingFlag.SATURATED).any()
    assert not flags[:10, :-1].any()
    np.testing.assert_array_equal(measurements["readings"].isnull(), flags > 0)
    assert np.argwhere(measurements["alarms"].values).tolist() == [[2, 1]]


def test_lazy_measurements_equal_loaded_ones(make_scene, acquire, monkeypatch):
    _, loaded = acquire(make_scene(), Instrument(), KEY, keep=slice(-1))
    monkeypatch.setattr(lazy, "LAZY_FROM_SAMPLES", 0)
    _, sliced = acquire(make_scene(), Instrument(), KEY, keep=slice(-1))

    part = {"band": slice(2, 9), "row": slice(3, 6), "column": 4, "mask_column": slice(2, 5)}
    assert sliced.isel(part).identical(loaded.isel(part))


def test_calibration_uncertainty_travels_as_a_relative_error(make_scene, acquire):
    nominal = nominal_calibration(Instrument())
    measured = nominal.model_copy(update={"uncertainty": Uncertainty(alpha=0.003, beta=0.004)})

    _, measurements = acquire(make_scene(), Instrument(), calibration=measured)

    np.testing.assert_allclose(measurements["calibration_uncertainty"], 0.005 / 0.92, rtol=1e-5)


@pytest.mark.parametrize(
    ("flown", "given", "message"),
    [
        (walsh_masks(4, 8), random_masks(4, 8), "acquired with mask set"),
        (KEY, MaskKey(bytes(32)), f"acquired with key {KEY.id}, not key"),
        (KEY, walsh_masks(4, 8), "acquired with key"),
    ],
)
def test_other_masks_than_those_flown_are_refused(
    make_scene, ingest, tmp_path, flown, given, message
):
    instrument = Instrument()
    simulate(make_scene(), instrument, tmp_path / "packets", masks=flown)
    data = (tmp_path / "packets").read_bytes()
    granule, _ = ingest(data, instrument)

    assert KEY.secret[:8] not in data
    with pytest.raises(InputError, match=message):
        calibrate(granule, instrument, nominal_calibration(instrument), given)


def test_a_seed_repeats_its_packets_and_another_makes_a_new_granule(make_scene, tmp_path):
    runs = [
        simulate(make_scene(), Instrument(), tmp_path / name, start=START, seed=seed)
        for name, seed in (("a", 1), ("b", 1), ("c", 2))
    ]

    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert runs[0].acquisition.id != runs[2].acquisition.id


def test_a_scene_without_mwir_gets_a_thermal_field_and_says_so(make_scene):
    radiance, notes = to_radiance(make_scene(), Instrument())

    temperature_k = brightness_temperature(3900, radiance[-1])
    assert (temperature_k.mean(), temperature_k.std()) == pytest.approx((300, 3), abs=0.2)
    assert "scaled" in notes[0]
    assert "synthetic" in notes[1]
    np.testing.assert_allclose(
        to_radiance(make_scene() * 1e-4, Instrument())[0], radiance, rtol=1e-4
    )


@pytest.mark.parametrize("units", [RADIANCE_UNITS, "W/(m^2 sr \N{MICRO SIGN}m)"])
def test_radiance_in_the_instruments_bands_is_taken_as_it_is(make_scene, units):
    scene = make_scene(wavelength_nm=Instrument().wavelength_nm, units=units)

    radiance, notes = to_radiance(scene, Instrument())

    np.testing.assert_array_equal(radiance, scene)
    assert not notes


def test_no_data_is_filled_and_noted(make_scene):
    scene = make_scene()
    scene[0, 3, 4], scene[1, 0, 0] = np.nan, -5

    radiance, notes = to_radiance(scene, Instrument())

    assert (radiance >= 0).all()
    assert notes[:2] == [
        "1 no-data values take their band's mean",
        "1 negative values count as dark",
    ]


@pytest.mark.parametrize("text", ["3", "3,x", "3,4,800,2", "3,4,800,0.1,7", "24,4", "3,4,nan"])
def test_a_wrong_fire_is_refused(make_scene, text):
    with pytest.raises(InputError, match="fire"):
        to_radiance(make_scene(), Instrument(), [Fire.parse(text)])


def test_packets_replace_no_file_unasked(tmp_path, sample_scene_file):
    (tmp_path / "pass.bin").write_bytes(b"a real pass")

    with pytest.raises(InputError, match="already exists"):
        simulate(read_scene(sample_scene_file)[:, :8, :8], Instrument(), tmp_path / "pass.bin")

    assert (tmp_path / "pass.bin").read_bytes() == b"a real pass"
