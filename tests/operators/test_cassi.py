import numpy as np
import pytest

from cubeloom.operators.cassi import Cassi

SHOTS, BANDS, HEIGHT, WIDTH = 2, 4, 3, 5
GEOMETRIES = pytest.mark.parametrize(
    ("step", "coloured"), [(1, False), (2, True), (7, False), (-1, False), (0, True)]
)


def imager(step, coloured):
    shape = (SHOTS, *[BANDS] * coloured, HEIGHT, WIDTH)
    return Cassi.from_aperture(np.random.default_rng(0).random(shape), BANDS, step)


def dense(operator):
    units = np.eye(BANDS * HEIGHT * WIDTH).reshape(-1, BANDS, HEIGHT, WIDTH)
    return np.stack([operator.forward(unit).ravel() for unit in units], axis=1)


@GEOMETRIES
def test_the_adjoint_is_the_transpose(step, coloured):
    operator, rng = imager(step, coloured), np.random.default_rng(1)
    scene, frames = rng.random((BANDS, HEIGHT, WIDTH)), rng.random(operator.frames_shape)

    assert np.vdot(operator.forward(scene), frames) == pytest.approx(
        np.vdot(scene, operator.adjoint(frames))
    )


@pytest.mark.parametrize(("step", "column"), [(1, 5), (3, 9), (-2, 5), (0, 3)])
def test_a_point_of_one_colour_lands_at_its_shift_dimmed_by_its_own_filter(step, column):
    operator, scene = imager(step, coloured=True), np.zeros((BANDS, HEIGHT, WIDTH))
    scene[2, 1, 3] = 10

    expected = np.zeros(operator.frames_shape)
    expected[:, 1, column] = 10 * operator.aperture[:, 2, 1, 3]
    np.testing.assert_allclose(operator.forward(scene), expected, rtol=1e-6)


@GEOMETRIES
def test_the_data_step_is_exact_and_drops_dead_pixels(step, coloured):
    operator, rng = imager(step, coloured), np.random.default_rng(2)
    scene, frames = rng.random((BANDS, HEIGHT, WIDTH)), rng.random(operator.frames_shape)
    live = rng.random(frames.shape) > 0.3
    damping = np.where(live, rng.uniform(0.05, 0.5, frames.shape), np.nan)

    rows = dense(operator)[live.ravel()]
    misfit = frames[live] - rows @ scene.ravel()
    expected = rows.T @ np.linalg.solve(rows @ rows.T + np.diag(damping[live]), misfit)

    moved = operator.project(scene, np.where(live, frames, 99), operator.gains(damping)) - scene
    np.testing.assert_allclose(moved.ravel(), expected, atol=1e-5)


def test_torch_tensors_give_what_numpy_arrays_do():
    torch = pytest.importorskip("torch")
    operator, rng = imager(2, coloured=False), np.random.default_rng(3)
    scene = rng.random((BANDS, HEIGHT, WIDTH), np.float32)
    frames = rng.random(operator.frames_shape, np.float32)
    arrays = scene, frames, operator.gains(np.full_like(frames, 0.1))

    in_torch = Cassi(torch.tensor(operator.aperture), BANDS, 2).project(*map(torch.tensor, arrays))

    np.testing.assert_allclose(in_torch, operator.project(*arrays), atol=1e-5)
