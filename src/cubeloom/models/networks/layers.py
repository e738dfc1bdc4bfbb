"""Two unrolled networks. They differ only in the phase that stands between the data steps."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from cubeloom.operators.sensing import Sensing


class Unrolled(nn.Module):
    """Alternate learned phases with the data step, and return the change to the smooth solution."""

    def __init__(self, phases: list[nn.Module]) -> None:
        super().__init__()
        self.phases = nn.ModuleList(phases)
        self.log_damping = nn.Parameter(torch.full((len(phases),), 1.5))

    def begin(self, detail: Tensor, resolution: Tensor, context: Tensor) -> Tensor:
        """Return the state that the first phase receives."""
        raise NotImplementedError

    def penalty(self, state: Tensor) -> Tensor:
        """Return what the last phase's state adds to the training loss."""
        return state.new_zeros(())

    def forward(
        self,
        sensing: Sensing,
        detail: Tensor,
        resolution: Tensor,
        misfit: Tensor,
        damping: Tensor,
        optics: Tensor,
    ) -> tuple[Tensor, Tensor]:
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

    def forward(self, estimate: Tensor, _: Tensor, asymmetry: Tensor) -> tuple[Tensor, Tensor]:
        lifted = self.lift(estimate)
        coefficients = self.transform(lifted)
        threshold = self.threshold.abs().to(coefficients.dtype)
        shrunk = coefficients - coefficients.clamp(-threshold, threshold)
        if self.training:  # one example estimates the symmetry loss at a fraction of its cost
            asymmetry = (
                asymmetry + (self.inverse(coefficients[:1]) - lifted[:1]).float().square().mean()
            )
        return self.lower(self.inverse(shrunk)), asymmetry


class IstaNetPlus(Unrolled):
    """The nine published phases."""

    def __init__(self, phases: int = 9, width: int = 32) -> None:
        super().__init__([IstaPhase(width) for _ in range(phases)])

    def begin(self, detail: Tensor, resolution: Tensor, context: Tensor) -> Tensor:
        return detail.new_zeros(())

    def penalty(self, state: Tensor) -> Tensor:
        return 0.01 * state


class HalvingConvolution(nn.Conv2d):
    """A 3 x 3 convolution of 2 x 2 blocks of pixels."""

    def __init__(self, planes: int, width: int) -> None:
        super().__init__(4 * planes, width, 3, padding=1)
        nn.init.zeros_(cast(Tensor, self.bias))

    def forward(self, planes: Tensor) -> Tensor:
        blocks = functional.pixel_unshuffle(planes, 2)
        return super().forward(blocks.contiguous(memory_format=torch.channels_last))


class CubePhase(nn.Module):
    """Residual blocks at half resolution, on features that pass from phase to phase.

    The activation is odd, like the task: a scene's negative should give the negative result.
    """

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.read = HalvingConvolution(2, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                _convolution(width, width), nn.Hardtanh(-0.4, 0.4), _convolution(width, width)
            )
            for _ in range(blocks)
        )
        self.write = _convolution(width, 4, bias=False, zero=True)

    def forward(
        self, estimate: Tensor, correction: Tensor, features: Tensor
    ) -> tuple[Tensor, Tensor]:
        features = self.read(torch.cat([estimate, 4 * correction], dim=1)) + features
        for block in self.blocks:
            features = block(features) + features
        return functional.pixel_shuffle(self.write(features).contiguous(), 2) / 4, features


class IstaCube(Unrolled):
    """A tenth of ISTA-Net+'s work, and told how well each micro-pixel was measured."""

    def __init__(self, phases: int = 8, width: int = 32, blocks: int = 1) -> None:
        super().__init__([CubePhase(width, blocks) for _ in range(phases)])
        self.survey = HalvingConvolution(1, width)
        self.situation = nn.Linear(3, width, bias=False)

    def begin(self, detail: Tensor, resolution: Tensor, context: Tensor) -> Tensor:
        state: Tensor = (self.survey(resolution) + self.situation(context)[..., None, None]) / 4
        return state


NETWORKS: dict[str, type[IstaNetPlus | IstaCube]] = {
    "ista-net-plus": IstaNetPlus,
    "ista-cube": IstaCube,
}
