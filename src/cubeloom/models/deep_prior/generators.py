"""The three generators of Bacca et al. 2021, Figure 3. Each maps (1, band, y, x) to the same.

With `width` = `bands` = 10 they have the paper's 2,150, 8,160 and 92,190 parameters. For the
U-Net that takes the widths L to 4L of the authors' code, not the L to 3L of the paper's text.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn


class ResNet(nn.Module):
    """Two pairs of 3x3 and 1x1 convolutions, whose outputs are added."""

    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.first = nn.Sequential(*_layer(bands, width), *_layer(width, width, 1))
        self.second = nn.Sequential(*_layer(width, width), *_layer(width, width, 1))
        self.last = nn.Conv2d(width, bands, 1)

    def forward(self, latent: Tensor) -> Tensor:
        features = self.first(latent)
        cube: Tensor = self.last(features + self.second(features))
        return cube


class Autoencoder(nn.Module):
    """Two convolutions with pooling, undone by two transposed convolutions."""

    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_layer(bands, width),
            _pool(),
            *_layer(width, 2 * width),
            _pool(),
            nn.ConvTranspose2d(2 * width, 2 * width, 3, stride=2, padding=1, output_padding=1),
            nn.ReLU(inplace=True),
        )
        self.last = nn.ConvTranspose2d(2 * width, bands, 3, stride=2, padding=1, output_padding=1)

    def forward(self, latent: Tensor) -> Tensor:
        return _crop(self.last(self.body(latent)), like=latent)


class UNet(nn.Module):
    """Four levels of two convolutions each, with a skip across every level."""

    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        widths = [width * level for level in (1, 2, 3, 4)]
        climbs = list(pairwise(reversed(widths)))
        self.down = nn.ModuleList(_block(*pair) for pair in pairwise([bands, *widths]))
        self.up = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in climbs)
        self.merge = nn.ModuleList(_block(2 * narrow, narrow) for _, narrow in climbs)
        self.pool = _pool()
        self.last = nn.Conv2d(width, bands, 1)

    def forward(self, latent: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for down in self.down:
            levels.append(down(self.pool(levels[-1]) if levels else latent))
        features = levels.pop()
        for up, merge, skip in zip(self.up, self.merge, reversed(levels), strict=True):
            features = merge(torch.cat([_crop(up(features), like=skip), skip], dim=1))
        cube: Tensor = self.last(features)
        return cube


GENERATORS: dict[str, type[ResNet | Autoencoder | UNet]] = {
    "resnet": ResNet,
    "autoencoder": Autoencoder,
    "unet": UNet,
}


def _layer(inputs: int, outputs: int, side: int = 3) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, side, padding=side // 2), nn.ReLU(inplace=True)]


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(*_layer(inputs, outputs), *_layer(outputs, outputs))


def _pool() -> nn.Module:
    # Rounding up, and cropping on the way back, serves scenes of any size.
    return nn.MaxPool2d(2, ceil_mode=True)


def _crop(features: Tensor, like: Tensor) -> Tensor:
    return features[..., : like.shape[-2], : like.shape[-1]]
