"""Each recipe's cube as a function of its parameters, with the optimiser that moves them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cubeloom.models.deep_prior.generators import GENERATORS
from cubeloom.models.deep_prior.settings import PriorSettings
from cubeloom.models.deep_prior.tucker import Tucker
from cubeloom.models.tv import SpectralTerm, mix_planes

# Adam's rates for the Tucker core and factors, over its rate for the generator.
CORE_RATE, FACTOR_RATE = 3.0, 0.1


@dataclass(frozen=True, eq=False)
class Prior:
    """cube = offset + colours @ generate()

    The generator lives in torch, on any device. The cube and its gradient are NumPy arrays,
    so that any operator serves.
    """

    generate: Callable[[], Tensor]
    optimiser: torch.optim.Optimizer
    colours: np.ndarray
    offset: np.ndarray

    def cube(self) -> np.ndarray:
        """Return the present cube, without dropout."""
        with torch.no_grad():
            return self._to_cube(self.generate())

    def descend(self, gradient_at: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Take one step down a loss, given its gradient in the cube; return the cube before."""
        output = self.generate()
        cube = self._to_cube(output)
        pixels = gradient_at(cube).reshape(len(cube), -1).T @ self.colours
        gradient = torch.from_numpy(pixels).view(1, *cube.shape[1:], -1).permute(0, 3, 1, 2)
        self.optimiser.zero_grad()
        output.backward(gradient.to(output))
        self.optimiser.step()
        return cube

    def _to_cube(self, output: Tensor) -> np.ndarray:
        # The product with `colours` also turns channels last into planes.
        pixels = output.detach().permute(0, 2, 3, 1).flatten(end_dim=2).cpu().numpy()
        cube: np.ndarray = (self.colours @ pixels.T).reshape(output.shape[1:])
        cube += self.offset
        return cube


def random_prior(shape: tuple[int, ...], rho: float, settings: PriorSettings, device: str) -> Prior:
    """Build the published recipe, or the plain deep image prior, for a cube that peaks near 1."""
    bands = shape[0]
    generator = _placed(GENERATORS[settings.generator](bands, bands), device)
    if settings.recipe == "published":
        tucker = Tucker.random(shape, rho).to(device)
        parameters = [*generator.parameters(), *tucker.parameters()]

        def generate() -> Tensor:
            cube: Tensor = generator(nn.functional.dropout(tucker(), 0.2, torch.is_grad_enabled()))
            return cube
    else:
        noise = torch.rand(1, *shape).to(device, memory_format=torch.channels_last)
        parameters = [*generator.parameters()]

        def generate() -> Tensor:
            cube: Tensor = generator(noise)
            return cube

    optimiser = torch.optim.Adam(parameters, settings.rate, fused=True)
    return Prior(generate, optimiser, np.eye(bands, dtype=np.float32), np.zeros(1, np.float32))


def guided_prior(start: np.ndarray, rho: float, settings: PriorSettings, device: str) -> Prior:
    """Fit the Tucker input to `start`, and let a generator that starts at zero add to it.

    Both work in the spectral basis, half whitened, so that Adam's steps suit every component.
    """
    bands, spectral = len(start), SpectralTerm.learn(start)
    offset = start.mean(axis=(1, 2), keepdims=True)
    spreads = start.std() / np.sqrt(spectral.weights) + np.float32(1e-6)
    components = mix_planes(spectral.basis / spreads[:, None], start - offset)
    tucker = Tucker.fitted(components, rho).to(device)
    # The convolution kernels work on 16 channels at a time.
    generator = GENERATORS[settings.generator](bands, 16 if bands <= 16 else 32)
    for parameter in generator.last.parameters():
        nn.init.zeros_(parameter)
    _placed(generator, device)
    halved = device == "cpu" and torch.cpu._is_avx512_bf16_supported()

    def generate() -> Tensor:
        latent: Tensor = tucker()
        with torch.autocast("cpu", torch.bfloat16, enabled=halved):
            detail: Tensor = generator(latent)
        return latent + detail

    groups: list[dict[str, Any]] = [
        {"params": generator.parameters()},
        {"params": [tucker.core], "lr": CORE_RATE * settings.rate},
        {"params": tucker.factors, "lr": FACTOR_RATE * settings.rate},
    ]
    optimiser = torch.optim.Adam(groups, settings.rate, betas=(0.9, 0.99), fused=True)
    return Prior(generate, optimiser, spectral.basis.T * spreads, offset)


def _placed(generator: nn.Module, device: str) -> nn.Module:
    return generator.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]
