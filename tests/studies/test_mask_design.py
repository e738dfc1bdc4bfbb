from itertools import product

import numpy as np
import pytest
import xarray as xr
from scipy import fft, ndimage

from cubeloom.errors import InputError
from cubeloom.formats.planck import RADIANCE_UNITS
from cubeloom.formats.scenes import read_scene
from cubeloom.instrument.description import DEFAULT_BANDS, Band, Instrument
from cubeloom.instrument.masks import SHIPPED, MaskSet, instrument_masks, random_masks, walsh_masks
from cubeloom.instrument.optics import Gaussian, Shift, Throughput, compose
from cubeloom.instrument.scene import Fire
from cubeloom.instrument.simulator import simulate
from cubeloom.studies.mask_design import optimise_masks
from cubeloom.studies.mask_sets import Design, MaskFacts
from cubeloom.studies.scene_model import SceneModel
from cubeloom.studies.trade import evaluate

ONE_BAND = [Band(wavelength_nm=550)]


@pytest.fixture(scope="module")
def scene(sample_scene_file):
    return read_scene(sample_scene_file)[:, :64, :80]


def as_scene(image):
    coords = {"wavelength_nm": ("band", [550.0])}
    return xr.DataArray(image[None], coords, ("band", "y", "x"), attrs={"units": RADIANCE_UNITS})


def test_the_model_ranks_masks_as_a_dense_wiener_filter_on_the_same_field_does():
    side, period, size = 2, 2, 16
    optics = [
        Gaussian(sigma=[0.5], sigma_x=[0.8]),
        Shift(dy=[0.3]),
        Throughput(values=[[1, 0.9], [0.6, 0.8]]),
    ]
    instrument = Instrument(side=side, exposures=2, bands=ONE_BAND, optics=optics)
    fy, fx = (np.indices((size // 2,) * 2) + 0.5) / size
    power = 0.02 / (0.01 + fy**2 + 3 * fx**2)
    image = 80 + fft.idctn(np.sqrt(power), norm="ortho")
    model = SceneModel.fit([as_scene(image)], instrument, period)

    # The same field over 16 x 16 micro-pixels, which changes sign as it wraps round.
    power[0, 0] = 0
    frequency = (np.arange(size) + 0.5) / size
    waves = np.kron(*[np.exp(2j * np.pi * np.outer(np.arange(size), frequency))] * 2)
    prior = ((waves * np.pad(power, (0, size // 2), "symmetric").ravel()) @ waves.conj().T).real
    prior *= model.power.mean() / prior[0, 0]
    psf, throughput = compose(optics, 1, side)
    signs = np.kron([[1, -1], [-1, 1]], np.eye(size**2).reshape(-1, size, size))
    blur = ndimage.convolve(signs, psf, mode="wrap")[:, :size, :size].reshape(size**2, size, size)

    def dense_error(table):
        rows, noise = [], []
        for r, c, k in np.ndindex(size // side, size // side, 2):
            mirrors = 0.02 + 0.88 * table[r % period, c % period, k]
            place = blur[:, r * side : (r + 1) * side, c * side : (c + 1) * side]
            rows.append(np.sum(place * mirrors * throughput[0], axis=(1, 2)))
            noise.append(model.noise(mirrors.mean()))
        cross = rows @ prior
        known = cross.T @ np.linalg.solve(cross @ np.transpose(rows) + np.diag(noise), cross)
        return np.trace(prior - known)

    tables = [random_masks(side, 2, seed).table[:period, :period] for seed in range(3)]
    modelled = np.array([model.error(table.reshape(4, 2, 4)) for table in tables])
    dense = np.array([dense_error(table) for table in tables])
    assert np.ptp(dense) > 0.01 * dense[0]
    np.testing.assert_allclose(modelled / modelled[0], dense / dense[0], rtol=1e-5)


def test_the_prospect_of_one_more_mask_is_what_it_takes_off_the_error(scene):
    model = SceneModel.fit([scene], Instrument(side=3), period=1)
    table = random_masks(3, 4).table[0, :1].reshape(1, 4, 9)

    gain, variance = model.prospects(table, np.array([[True, True, True, False]]), place=0)

    a = model.transmission(table[0, 3])
    expected = np.sum(a @ gain @ a / (a @ variance @ a + model.noise(a.mean())))
    assert model.error(table[:, :3]) - model.error(table) == pytest.approx(expected)


def test_the_search_finds_the_best_of_all_masks_where_they_can_be_counted(scene):
    instrument = Instrument(side=3, exposures=2)
    model = SceneModel.fit([scene], instrument, period=1)

    found = optimise_masks([scene], instrument, ignore_fires=True).table.reshape(1, 2, 9)

    errors = [model.error(np.array([[[1] * 9, mask]])) for mask in product((0, 1), repeat=9)]
    assert model.error(found) == pytest.approx(min(errors))


def test_masks_for_an_instrument_that_screens_leave_a_fire_nowhere_to_hide(scene, tmp_path):
    instrument = Instrument(exposures=4, bands=DEFAULT_BANDS[-1:])
    fires = [Fire(4 + 17 * y, 4 + 17 * x) for y, x in np.ndindex(4, 4)]  # one at each mirror

    def alarms(**options):
        masks = optimise_masks([scene], instrument, **options)
        run = simulate(scene, instrument, tmp_path / "a", masks=masks, fires=fires, overwrite=True)
        return len(run.alarms)

    assert alarms() == 16 > alarms(ignore_fires=True)


def test_masks_for_a_striped_scene_are_stripes_that_resolve_it_far_better_than_walsh():
    stripes = as_scene(np.tile(np.random.default_rng(0).uniform(40, 120, 64), (48, 1)))
    instrument = Instrument(exposures=4, bands=ONE_BAND, optics=[])

    masks = optimise_masks([stripes], instrument)

    designed, walsh = (
        next(evaluate(Design("", instrument, each, 0), [stripes], ["tv"])).psnr_db
        for each in (masks, walsh_masks(4, 4))
    )
    assert (masks.table == masks.table[..., :1, :]).all()
    assert designed > walsh + 10


@pytest.mark.parametrize(
    ("side", "exposures", "period", "sigma"),
    [(1, 1, 1, 0.7), (2, 1, 1, 0.7), (2, 4, 2, 0.7), (3, 5, 1, 0.7), (4, 16, 1, 3)],
)
def test_optimised_masks_keep_an_all_on_exposure_and_stay_well_conditioned(
    scene, side, exposures, period, sigma
):
    instrument = Instrument(side=side, exposures=exposures, optics=[Gaussian(sigma=[sigma])])

    facts = MaskFacts.of(optimise_masks([scene], instrument, period=period, rounds=2))

    assert (facts.all_on, facts.never_lit, facts.rank) == (True, 0, exposures)
    assert facts.period == (period, period)
    assert facts.condition <= 2.001 * MaskFacts.of(walsh_masks(side, exposures)).condition


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.npz")), ids=lambda path: path.stem)
def test_shipped_sets_are_the_default_and_beat_walsh_on_a_scene_they_never_saw(scene, path):
    side, exposures = map(int, path.stem.split("-")[1:])
    instrument = Instrument(side=side, exposures=exposures, bands=DEFAULT_BANDS[:10])
    masks, walsh = instrument_masks(instrument), walsh_masks(side, exposures)
    model = SceneModel.fit([scene], instrument, period=1)

    errors = [model.error(each.table.reshape(1, exposures, -1)) for each in (masks, walsh)]

    assert errors[0] < errors[1]
    assert MaskFacts.of(masks).all_on
    assert MaskFacts.of(masks).condition <= 2 * MaskFacts.of(walsh).condition


def test_facts_tell_of_the_worst_place():
    good, repeated = [[1, 1, 1, 1], [1, 0, 0, 0]], [[1, 1, 1, 0], [1, 1, 1, 0]]

    facts = MaskFacts.of(MaskSet(np.array([good, repeated], np.uint8).reshape(1, 2, 2, 2, 2)))

    assert (facts.all_on, facts.never_lit, facts.rank, facts.condition) == (False, 1 / 8, 1, None)


@pytest.mark.parametrize(
    ("image", "cause"), [(np.full((16, 16), 50.0), "no detail"), (np.eye(7), "too small")]
)
def test_a_scene_with_nothing_to_design_for_is_refused(image, cause):
    with pytest.raises(InputError, match=cause):
        optimise_masks([as_scene(image)], Instrument(bands=ONE_BAND))
