"""Two unrolled networks. They differ only in the phase that stands between the data steps."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from cubeloom.operators.sensing import Sensing

State = tuple[Tensor, ...]


class Unrolled(nn.Module):
    """Alternate learned phases with the data step, and return the change to the smooth solution."""

    def __init__(self, phases: list[nn.Module]) -> None:
        super().__init__()
        self.phases = nn.ModuleList(phases)
        self.log_damping = nn.Parameter(torch.full((len(phases),), 1.5))

    def begin(self, detail: Tensor, resolution: Tensor, context: Tensor) -> State:
        """Return the state that the first phase receives."""
        raise NotImplementedError

    def penalty(self, state: State) -> Tensor:
        """Return what the last phase's state adds to the training loss."""
        return state[0].new_zeros(())

    def forward(
        self,
        sensing: Sensing,
        detail: Tensor,
        resolution: Tensor,
        misfit: Tensor,
        damping: Tensor,
        optics: Tensor,
    ) -> tuple[Tensor, State]:
        """Take batched `NetworkInputs`; return the change and the last state."""
        context = torch.cat([optics, torch.log(damping + 0.01) / 3], dim=1)
        state = self.begin(detail, resolution, context)
        change = correction = torch.zeros_like(detail)
        for index, phase in enumerate(self.phases):
            update, state = phase(detail + change, correction, state)
            # Readings must be met to more digits than the convolutions are trained with.
            with torch.autocast(detail.device.type, enabled=False):
                change = change + update.float()
                gains = sensing.gains(damping * self.log_damping[index].exp())
                correction = sensing.correction(change, misfit, gains)
                change = change + correction
        return change, state


def _convolution(inputs: int, outputs: int, bias: bool = True, zero: bool = False) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias)
    if zero:
        nn.init.zeros_(layer.weight)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class IstaPhase(nn.Module):
    """The phase of ISTA-Net+ (Zhang and Ghanem 2018); its state is the symmetry loss so far."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lift = _convolution(1, width, bias=False)
        self.transform, self.inverse = (
            nn.Sequential(
                _convolution(width, width, bias=False),
                nn.ReLU(),
                _convolution(width, width, bias=False),
            )
            for _ in range(2)
        )
        self.lower = _convolution(width, 1, bias=False, zero=True)
        self.threshold = nn.Parameter(torch.tensor(0.1))
        for kernel in [*self.transform.parameters(), *self.inverse.parameters()]:
            nn.init.xavier_normal_(kernel)

    def forward(self, estimate: Tensor, _: Tensor, state: State) -> tuple[Tensor, State]:
        (asymmetry,) = state
        lifted = self.lift(estimate)
        coefficients = self.transform(lifted)
        threshold = self.threshold.abs().to(coefficients.dtype)
        shrunk = coefficients - coefficients.clamp(-threshold, threshold)
        if self.training:  # one example estimates the symmetry loss at a fraction of its cost
            asymmetry = (
                asymmetry + (self.inverse(coefficients[:1]) - lifted[:1]).float().square().mean()
            )
        return self.lower(self.inverse(shrunk)), (asymmetry,)


class IstaNetPlus(Unrolled):
    """The nine published phases."""

    def __init__(self, phases: int = 9, width: int = 32) -> None:
        super().__init__([IstaPhase(width) for _ in range(phases)])

    def begin(self, detail: Tensor, resolution: Tensor, context: Tensor) -> State:
        return (detail.new_zeros(()),)

    def penalty(self, state: State) -> Tensor:
        return 0.01 * state[0]


class BlockConvolution(nn.Conv2d):
    """A 3 x 3 convolution of square blocks of pixels, which lowers the resolution."""

    def __init__(self, planes: int, width: int, block: int) -> None:
        super().__init__(block**2 * planes, width, 3, padding=1)
        nn.init.zeros_(cast(Tensor, self.bias))
        self.block = block

    def forward(self, planes: Tensor) -> Tensor:
        blocks = functional.pixel_unshuffle(planes, self.block)
        return super().forward(blocks.contiguous(memory_format=torch.channels_last))


class SpreadingConvolution(nn.Conv2d):
    """A 3 x 3 convolution that gives a 2 x 2 block of one plane, and starts at zero."""

    def __init__(self, width: int) -> None:
        super().__init__(width, 4, 3, padding=1, bias=False)
        nn.init.zeros_(self.weight)

    def forward(self, features: Tensor) -> Tensor:
        return functional.pixel_shuffle(super().forward(features).contiguous(), 2) / 4


def _padded(planes: Tensor) -> Tensor:
    """Add zeros below and to the right, up to whole blocks of 4 x 4."""
    below, right = (3 - (size + 3) % 4 for size in planes.shape[-2:])
    return functional.pad(planes, (0, right, 0, below))


class CubePhase(nn.Module):
    """A gated residual block at half resolution; its state is the features and the texture.

    A scene's negative should give the negative result, so the features' activation is odd. The
    texture, at quarter resolution, is even: it sees their local energy, and sets their gains.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.read = BlockConvolution(2, width, block=2)
        self.analyse, self.synthesise = _convolution(width, width), _convolution(width, width)
        self.classify, self.gate = _convolution(width, width), _convolution(width, width, zero=True)
        nn.init.ones_(cast(Tensor, self.gate.bias))
        self.write = SpreadingConvolution(width)

    def forward(self, estimate: Tensor, correction: Tensor, state: State) -> tuple[Tensor, State]:
        features, texture = state
        features = self.read(_padded(torch.cat([estimate, 4 * correction], dim=1))) + features
        responses = self.analyse(features)
        energy = (functional.avg_pool2d(responses * responses, 2) + 1e-4).sqrt()
        seen = self.classify(energy + texture).relu()
        gains = functional.interpolate(self.gate(seen), scale_factor=2)
        features = self.synthesise(functional.hardtanh(responses, -0.4, 0.4) * gains) + features
        update = self.write(features)
        height, width = estimate.shape[-2:]
        return update[..., :height, :width], (features, (texture + seen) / 2)


class IstaCube(Unrolled):
    """A sixth of ISTA-Net+'s work, and told how well each micro-pixel was measured."""

    def __init__(self, phases: int = 8, width: int = 32) -> None:
        super().__init__([CubePhase(width) for _ in range(phases)])
        self.surveys = nn.ModuleList(BlockConvolution(1, width, block) for block in (2, 4))
        self.situations = nn.ModuleList(nn.Linear(3, width, bias=False) for _ in self.surveys)

    def begin(self, detail: Tensor, resolution: Tensor, context: Tensor) -> State:
        features, texture = (
            survey(_padded(resolution)) + situation(context)[..., None, None]
            for survey, situation in zip(self.surveys, self.situations, strict=True)
        )
        return features / 4, texture


NETWORKS: dict[str, type[IstaNetPlus | IstaCube]] = {
    "ista-net-plus": IstaNetPlus,
    "ista-cube": IstaCube,
}
