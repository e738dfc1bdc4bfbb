import numpy as np
import pytest

from cubeloom.models import tv
from cubeloom.models.tv import SpectralTerm, minimise_tv


def denoise(noisy, weight, **options):
    """Minimise weight TV(x) + |x - noisy|^2 / 2."""
    step = 0.05

    def data_step(estimate):
        estimate += (noisy - estimate) * step / (step + weight)

    options = {"max_iterations": 3000, "tolerance": 1e-5} | options
    return minimise_tv(noisy, data_step, step=step, **options)


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def test_the_minimum_is_that_of_scikit_image():
    restoration = pytest.importorskip("skimage.restoration")
    noisy = noise(2, 11, 14)

    result = denoise(noisy, 0.1)

    expected = restoration.denoise_tv_chambolle(
        noisy.astype(float), 0.1, eps=0, max_num_iter=2000, channel_axis=0
    )
    assert result.converged
    np.testing.assert_allclose(result.estimate, expected, atol=2e-3)


@pytest.mark.parametrize("component", [0, 2])
def test_an_edge_shrinks_by_the_weight_of_its_spectrum(component):
    spectral = SpectralTerm.smooth(3)
    edge = np.broadcast_to(np.repeat([-1, 1], 4), (5, 8))
    scene = (spectral.basis[component, :, None, None] * edge).astype(np.float32)

    result = denoise(scene, 0.2, spectral=spectral)

    # Each side, 4 pixels wide, moves by weight / 4.
    expected = scene * (1 - 0.2 * spectral.weights[component] / 4)
    np.testing.assert_allclose(result.estimate, expected, atol=2e-3)


def test_the_learned_term_makes_the_scenes_own_spectrum_cheapest():
    spectrum = np.array([0.6, 0, 0.8], np.float32)

    spectral = SpectralTerm.learn(spectrum[:, None, None] * noise(7, 9))

    assert abs(spectral.basis[0] @ spectrum) == pytest.approx(1)
    assert spectral.weights[1] > 10 * spectral.weights[0]


@pytest.mark.parametrize("spectral", [None, SpectralTerm.smooth(3)])
def test_threads_leave_no_seam(spectral, monkeypatch):
    monkeypatch.setattr(tv, "SAMPLES_A_THREAD", 1)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    options = {"spectral": spectral, "max_iterations": 15}

    alone, shared = (denoise(noise(3, 10, 13), 0.2, threads=n, **options) for n in (1, 3))

    assert not alone.converged
    np.testing.assert_array_equal(alone.estimate, shared.estimate)
