import numpy as np
import pytest

from cubeloom.instrument.optics import Airy, Gaussian, Kernel, Shift, Smear, Throughput, compose


def moments(psf):
    """Centroid and variance along y and x."""
    profiles = psf.sum(axis=1), psf.sum(axis=0)
    offsets = [np.arange(len(profile)) - len(profile) // 2 for profile in profiles]
    centre = [profile @ x for profile, x in zip(profiles, offsets, strict=True)]
    return centre, [p @ (x - c) ** 2 for p, x, c in zip(profiles, offsets, centre, strict=True)]


def test_blurs_before_the_mirrors_add_their_variances_and_shifts():
    chain = [Gaussian(sigma=[0.8, 1.1]), Smear(length=2), Shift(dy=[0, 0.3], dx=-1.4)]

    psf, throughput = compose(chain, bands=2, side=3)

    centre, variance = moments(psf[1])
    np.testing.assert_allclose(centre, [0.3, -1.4], atol=3e-3)
    np.testing.assert_allclose(variance, [1.1**2, 1.1**2 + 0.5], rtol=0.01)
    np.testing.assert_allclose(psf.sum(axis=(1, 2)), 1)
    assert (throughput == 1).all()


def test_an_airy_pattern_is_dark_at_its_radius():
    psf = compose([Airy(radius=5)], bands=1, side=2)[0][0]

    profile = psf[len(psf) // 2, len(psf) // 2 :]
    assert profile[:8].argmin() == 5
    assert profile[5] < 0.01 * profile[0]


def test_a_flux_conserving_blur_after_the_mirrors_cancels():
    lopsided = Kernel(side="after", values=[[0, 1, 5], [0, 9, 2], [1, 0, 0]])

    psf, throughput = compose([Gaussian(side="after", sigma=2), lopsided], bands=2, side=4)

    assert psf.shape == (2, 1, 1)
    np.testing.assert_allclose(throughput, 1)


def test_a_chain_out_of_the_lights_order_is_refused():
    with pytest.raises(ValueError, match="light's order"):
        compose([Throughput(side="before", values=[[1.0]]), Gaussian(sigma=1)], bands=1, side=1)


def test_a_measured_blur_may_dip_below_zero_but_a_throughput_may_not():
    psf, _ = compose([Kernel(values=[[-0.1, 2, 0.1]])], bands=1, side=1)

    np.testing.assert_allclose(psf, [[[-0.05, 1, 0.05]]])
    with pytest.raises(ValueError, match="negative"):
        Throughput(values=[[-0.1, 1], [1, 1]])
