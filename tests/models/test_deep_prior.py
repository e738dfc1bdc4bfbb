import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from cubeloom.errors import InputError
from cubeloom.models.deep_prior.settings import PriorSettings

torch = pytest.importorskip("torch")

from cubeloom.models.deep_prior import penalty  # noqa: E402
from cubeloom.models.deep_prior.fit import fit_deep_prior  # noqa: E402
from cubeloom.models.deep_prior.generators import GENERATORS  # noqa: E402
from cubeloom.models.deep_prior.tucker import Tucker  # noqa: E402


class Camera:
    """Reads every sample: an operator that the deep prior has never heard of."""

    def forward(self, scene):
        return scene

    adjoint = forward


SHAPE = (4, 18, 23)
SCENE = np.einsum("b,y,x->byx", *(1.5 + np.sin(np.arange(size) / 4) for size in SHAPE))
NOISY = SCENE + np.random.default_rng(0).normal(0, 0.8, SHAPE)
LEFT_OUT = np.random.default_rng(1).random(SHAPE) < 0.15
BLURRED = np.divide(*(gaussian_filter(part * ~LEFT_OUT, (0, 3, 3)) for part in (NOISY, 1.0)))


def fit(readings=NOISY, start=BLURRED, **settings):
    return fit_deep_prior(Camera(), readings, start, LEFT_OUT, settings=PriorSettings(**settings))


def error(estimate):
    return np.sqrt(np.mean((estimate - SCENE) ** 2))


@pytest.mark.parametrize(
    ("name", "count"), [("resnet", 2150), ("autoencoder", 8160), ("unet", 92190)]
)
def test_generators_have_the_papers_parameters_and_keep_any_size(name, count):
    generator = GENERATORS[name](10, 10)

    assert sum(parameter.numel() for parameter in generator.parameters()) == count
    assert generator(torch.zeros(1, 10, 13, 7)).shape == (1, 10, 13, 7)


def test_rho_is_the_inputs_rank_over_its_size_along_every_axis():
    latent = Tucker.random((10, 20, 30), rho=0.4)().detach()[0]

    ranks = [torch.linalg.matrix_rank(latent.movedim(axis, 0).flatten(1)) for axis in range(3)]

    assert ranks == [4, 8, 12]


def test_a_full_rank_input_fits_its_cube_exactly():
    latent = Tucker.fitted(NOISY.astype(np.float32), rho=1)().detach()[0]

    np.testing.assert_allclose(latent, NOISY, atol=1e-4)


def test_the_fused_penalty_gradient_is_autograds():
    term = penalty.Penalty.around(NOISY.astype(np.float32))
    cube = torch.tensor(NOISY, dtype=torch.float32, requires_grad=True)
    mixed = torch.einsum("kb,byx->kyx", torch.tensor(term.metric), cube)
    down, right = mixed.diff(dim=1, append=mixed[:, -1:]), mixed.diff(append=mixed[..., -1:])
    squares = (down**2 + right**2).sum(0) + float(penalty.SOFTNESS) ** 2

    (torch.tensor(term.costs) * squares.sqrt()).sum().backward()

    np.testing.assert_allclose(term.gradient(cube.detach().numpy()), cube.grad, atol=1e-3)


@pytest.mark.parametrize("generator", GENERATORS)
def test_the_guided_recipe_denoises_and_fills_missing_readings(generator):
    readings = NOISY.copy()
    readings[:, 5, 7] = np.nan

    estimate = fit(readings, generator=generator, iterations=100).estimate

    assert error(estimate) < 0.6 * min(error(NOISY), error(BLURRED))


@pytest.mark.parametrize("recipe", ["published", "plain"])
def test_the_recipes_with_a_random_start_fit_their_readings(recipe):
    first, later = (
        fit(recipe=recipe, generator="unet", iterations=n, learning_rate=0.005) for n in (1, 120)
    )

    assert error(later.estimate) < 0.6 * error(first.estimate)


def test_left_out_readings_raise_the_penalty_and_stop_a_fit_that_goes_astray():
    misleading = np.where(LEFT_OUT, SCENE, SCENE + 3)

    brief, astray = (fit(misleading, SCENE + 0.1, iterations=n) for n in (1, 400))

    assert astray.iterations < 200
    assert astray.weight == pytest.approx(4 * brief.weight, rel=0.01)


def test_the_seed_decides_the_result_and_leaves_torchs_own_state_alone():
    state = torch.get_rng_state()

    first, again, other = (fit(seed=seed, iterations=8).estimate for seed in (1, 1, 2))

    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("wrong", [{"rho": 0}, {"recipe": "best"}, {"iterations": 0}, {"seed": -1}])
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        PriorSettings(**wrong)
