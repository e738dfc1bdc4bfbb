"""The generator's learned input: a Tucker product, as in equations 5 and 8 of Bacca et al. 2021."""

import numpy as np
import torch
from torch import Tensor, nn

from cubeloom.models.tv import cosine_basis


def ranks(shape: tuple[int, ...], rho: float) -> list[int]:
    return [max(1, int(rho * size + 0.5)) for size in shape]


class Tucker(nn.Module):
    """Z = core x1 spectral x2 vertical x3 horizontal; each factor is (size, rank)."""

    def __init__(self, core: Tensor, factors: list[Tensor]) -> None:
        super().__init__()
        self.core = nn.Parameter(core)
        self.factors = nn.ParameterList(factors)

    @classmethod
    def random(cls, shape: tuple[int, ...], rho: float) -> "Tucker":
        """Draw a small core, and factors that keep its variance."""
        sizes = ranks(shape, rho)
        factors = [torch.randn(size, r) / r**0.5 for size, r in zip(shape, sizes, strict=True)]
        return cls(0.005 * torch.randn(sizes), factors)

    @classmethod
    def fitted(cls, cube: np.ndarray, rho: float) -> "Tucker":
        """Keep the first planes of a (plane, y, x) cube, and their slowest cosines."""
        planes, rows, columns = ranks(cube.shape, rho)
        vertical = cosine_basis(cube.shape[1])[:rows].T
        horizontal = cosine_basis(cube.shape[2])[:columns].T
        factors = [np.eye(len(cube), planes, dtype=np.float32), vertical, horizontal]
        core = vertical.T @ cube[:planes] @ horizontal
        return cls(torch.tensor(core), [torch.tensor(factor).contiguous() for factor in factors])

    def forward(self) -> Tensor:
        """Return Z as (1, plane, y, x), stored channels last."""
        spectral, vertical, horizontal = self.factors
        planes = vertical @ self.core @ horizontal.T
        pixels: Tensor = planes.flatten(1).T @ spectral.T
        return pixels.view(1, len(vertical), len(horizontal), -1).permute(0, 3, 1, 2)
