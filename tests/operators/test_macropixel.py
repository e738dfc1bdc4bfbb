import numpy as np
import pytest
import torch
from scipy import ndimage

from cubeloom.models.whiskbroom.data_step import SharedOperator
from cubeloom.models.whiskbroom.filters import BandedFilter
from cubeloom.models.whiskbroom.observation import Observation, Optics
from cubeloom.models.whiskbroom.prediction import predict
from cubeloom.operators import table
from cubeloom.operators.macropixel import MacroPixelCoder
from cubeloom.operators.optics import Blur, DenseBlur
from cubeloom.operators.orthogonal import orthogonalise
from cubeloom.operators.sensing import Sensing

RNG = np.random.default_rng(7)
SCENE = RNG.normal(size=(2, 12, 18)).astype(np.float32)
MASKS = RNG.integers(0, 2, (2, 3, 5, 3, 3)).astype(np.float32)
PSF = RNG.random((2, 3, 5))
PSF /= PSF.sum(axis=(1, 2), keepdims=True)
ALPHA, BETA, THROUGHPUT = (
    np.array([0.02, 0.1]),
    np.array([0.9, 0.7]),
    RNG.uniform(0.5, 1, (2, 3, 3)),
)


def sensing(psf=None, weights=None):
    masks = orthogonalise(MASKS, (4, 6), psf, weights)
    blur = None if psf is None else DenseBlur.from_psf(psf, 12, 18)
    return masks, Sensing(masks.rows, masks.noise_gain, blur)


def pair(operator):
    if isinstance(operator, Sensing):
        return lambda x: operator.forward(x[None]), lambda y: operator.adjoint(y, 12)[0]
    return operator.forward, operator.adjoint


@pytest.mark.parametrize(
    "operator",
    [
        MacroPixelCoder.from_masks(MASKS, ALPHA, BETA, THROUGHPUT),
        MacroPixelCoder.from_masks(RNG.random((3, 4, 11, 3, 3))),
        Blur(PSF),
        Blur(RNG.random((2, 31, 3))),
        DenseBlur.from_psf(PSF[0], 12, 18),
        sensing()[1],
        sensing(PSF[0], RNG.random((4, 6, 5)))[1],
    ],
)
def test_the_adjoint_is_the_transpose(operator):
    forward, adjoint = pair(operator)
    readings = forward(SCENE)
    other = np.random.default_rng(1).normal(size=readings.shape).astype(np.float32)
    assert np.vdot(readings, other) == pytest.approx(np.vdot(SCENE, adjoint(other)), rel=1e-4)


def test_the_worked_example_of_equation_11():
    a, b, x = 0.1, 0.8, np.array([3.0, 5.0, 7.0, 11.0])
    masks = np.array([[0, 0, 1, 1], [1, 1, 0, 1], [0, 1, 1, 0]]).reshape(1, 1, 3, 2, 2)
    readings = MacroPixelCoder.from_masks(masks, [a], [b]).forward(x.reshape(1, 2, 2))
    expected = np.array([[a, a, b, b], [b, b, a, b], [a, b, b, a]]) @ x
    np.testing.assert_allclose(readings.ravel(), expected, rtol=1e-6)


def test_a_mask_and_its_complement_collect_all_the_light():
    masks = np.concatenate([MASKS[:, :, :1], 1 - MASKS[:, :, :1]], axis=2)
    readings = MacroPixelCoder.from_masks(masks).forward(SCENE)
    light = SCENE.reshape(2, 4, 3, 6, 3).sum(axis=(2, 4))
    np.testing.assert_allclose(readings.sum(axis=3), light, atol=1e-5)


def test_every_blur_is_true_convolution_with_mirrored_borders():
    expected = ndimage.convolve(SCENE[0], PSF[0], mode="reflect")
    np.testing.assert_allclose(Blur(PSF).forward(SCENE)[0], expected, atol=1e-5)
    np.testing.assert_allclose(
        DenseBlur.from_psf(PSF[0], 12, 18).forward(SCENE)[0], expected, atol=1e-5
    )
    np.testing.assert_allclose(
        BandedFilter.from_psf(PSF[0], (12, 18))(SCENE[0]), expected, atol=1e-5
    )


def test_the_data_step_is_the_regularised_projection_and_drops_lost_readings():
    rng, damping = np.random.default_rng(3), 0.7
    weights = rng.uniform(0.3, 2, (4, 6, 5)) * (rng.random((4, 6, 5)) > 0.2)
    readings = rng.normal(size=(1, 4, 6, 5)).astype(np.float32)
    masks, operator = sensing(weights=weights)
    target = table.gather_readings(masks.mix(readings), (4, 6))
    projected = operator.project(SCENE[None, :1], target, operator.gains(np.array([damping])))

    phi = MacroPixelCoder.from_masks(MASKS).forward(np.eye(216).reshape(216, 12, 18))
    kept = weights.ravel() > 0
    phi, x = phi.reshape(216, -1).T[kept], SCENE[0].ravel()
    gram = phi @ phi.T + damping * np.diag(1 / weights.ravel()[kept])
    expected = x + phi.T @ np.linalg.solve(gram, readings.ravel()[kept] - phi @ x)
    np.testing.assert_allclose(projected.ravel(), expected, atol=1e-4)


@pytest.mark.parametrize("psf", [PSF[0], np.outer([0, 0.1, 0.9], [0.8, 0.2, 0, 0, 0])])
def test_with_blur_the_data_step_cannot_overshoot_even_at_the_borders(psf):
    matrix = sensing(psf)[1].forward(np.eye(216, dtype=np.float32).reshape(216, 1, 12, 18))
    assert np.linalg.norm(matrix.reshape(216, -1), 2) <= 1.001


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(("side", "exposures"), [(2, 3), (2, 6), (4, 8), (7, 34)])
def test_many_places_get_orthonormal_rows_that_span_their_masks(side, exposures, exact):
    rng = np.random.default_rng(4)
    masks = rng.integers(0, 2, (9, 15, exposures, side, side)).astype(np.float32)
    weights = rng.uniform(0.5, 2, masks.shape[:3]) * (rng.random(masks.shape[:3]) > 0.05)

    factored = orthogonalise(masks, (9, 15), weights=weights, exact=exact)

    rows = factored.rows.reshape(9, 15, -1, side**2)
    present = (masks * (weights > 0)[..., None, None]).reshape(9, 15, exposures, -1)
    projector = np.linalg.pinv(present.astype(float), rcond=1e-9) @ present
    np.testing.assert_allclose(rows.mT @ rows, projector, atol=1e-4)
    if not exact:
        noise = factored.mixing / np.maximum(weights, 1e-9)[:, :, None] @ factored.mixing.mT
        expected = factored.noise_gain[..., None] * np.eye(rows.shape[2])
        np.testing.assert_allclose(noise, expected, atol=1e-3)


def test_torch_and_numpy_take_the_same_data_step():
    _, operator = sensing(PSF[0])
    target, damping = operator.forward(SCENE[None, ::-1].copy()), np.float32([0.1, 2])
    tensor = torch.from_numpy
    blur = DenseBlur(tensor(operator.blur.vertical), tensor(operator.blur.horizontal))
    twin = Sensing(tensor(operator.rows), tensor(operator.noise_gain), blur)
    np.testing.assert_allclose(
        twin.project(tensor(SCENE[None]), tensor(target), twin.gains(tensor(damping))),
        operator.project(SCENE[None], target, operator.gains(damping)),
        atol=1e-5,
    )


@pytest.mark.parametrize("psf", [None, PSF[0]])
def test_the_fused_kernel_takes_the_operators_own_steps(psf):
    masks, operator = sensing(psf)
    shared, damping = SharedOperator(masks, psf, (12, 18)), np.float32([0.3])
    readings = np.ascontiguousarray(shared.forward(SCENE[1:]))
    fused, batched = SCENE[:1].copy(), SCENE[:1].copy()
    steps = (
        shared.fused_step(readings, damping, 1.5),
        shared.batched_step(readings, damping, 1.5),
    )
    first = operator.project(SCENE[None, :1], shared.gather(readings), operator.gains(damping))
    for number in range(3):
        steps[0](fused)
        steps[1](batched)
        np.testing.assert_allclose(fused, batched if number else first[0], atol=1e-5)


def test_the_compiled_forward_model_is_the_blur_then_the_mirrors():
    optics = Optics(ALPHA, BETA, PSF, THROUGHPUT)
    observation = Observation(np.zeros((2, 4, 6, 5), np.float32), MASKS, optics, np.zeros(2))
    coder = MacroPixelCoder.from_masks(MASKS, ALPHA, BETA, THROUGHPUT)
    np.testing.assert_allclose(
        predict(observation, SCENE), coder.forward(Blur(PSF).forward(SCENE)), atol=1e-5
    )
