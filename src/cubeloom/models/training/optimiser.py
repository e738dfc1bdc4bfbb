"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each kernel's gradient covariance.

Neighbouring micro-pixels are so alike that plain Adam spends most of its steps on a few directions.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM, _MEMORY, _WEIGHT_DECAY = 0.9, 0.99, 0.15


class Optimiser:
    """Kernels of one shape are stacked, so that a step is a few batched products."""

    def __init__(self, network: nn.Module, rotation_type: torch.dtype = torch.float32) -> None:
        by_shape = defaultdict(list)
        for parameter in network.parameters():
            by_shape[parameter.shape if parameter.ndim == 4 else None].append(parameter)
        self._adam = torch.optim.Adam(by_shape.pop(None), betas=(_MOMENTUM, _MEMORY), fused=True)
        self._stacks = list(by_shape.values())
        self._states: list[dict[str, Tensor]] = [{} for _ in self._stacks]
        self._rotation_type = rotation_type

    @torch.no_grad()
    def step(self, number: int, rate: float) -> None:
        """Take the step with this number, counted from zero."""
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        for kernels, state in zip(self._stacks, self._states, strict=True):
            gradient = torch.stack([_flat(kernel.grad) for kernel in kernels])
            for kernel, direction in zip(
                kernels, self._direction(gradient, state, number), strict=True
            ):
                _flat(kernel).mul_(1 - rate * _WEIGHT_DECAY).sub_(direction, alpha=rate)

    def _direction(self, gradient: Tensor, state: dict[str, Tensor], number: int) -> Tensor:
        rounded = gradient.to(self._rotation_type)
        if not state:
            state |= {"mean": torch.zeros_like(gradient), "power": torch.zeros_like(gradient)}
        refresh = number in (4, 12, 28, 60, 120) or number % 200 == 0
        for name, factor in [("left", rounded), ("right", rounded.mT)]:
            if number % 4 == 0:
                covariance = (factor @ factor.mT).float()
                state[name] = state.get(name, covariance).lerp(covariance, 0.03)
            if refresh:
                scale = state[name].abs().amax(dim=(1, 2), keepdim=True) + 1e-30
                state[f"{name}_basis"] = torch.linalg.eigh(state[name] / scale)[1].to(rounded.dtype)
        left, right = state["left_basis"], state["right_basis"]
        mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM).to(rounded.dtype)
        power = state["power"].lerp_(
            (left.mT @ rounded @ right).float().square(), max(1 - _MEMORY, 1 / (number + 1))
        )
        scaled = ((left.mT @ mean @ right) / (power.sqrt() + 1e-12)).clamp_(-2, 2)
        return left @ scaled.to(rounded.dtype) @ right.mT

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "kernels": self._states}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self._adam.load_state_dict(saved["adam"])
        self._states = saved["kernels"]


def _flat(kernel: Any) -> Tensor:
    """View a channels-last kernel as (output, everything else)."""
    flat: Tensor = kernel.permute(0, 2, 3, 1).view(len(kernel), -1)
    return flat
