"""The training loop: seeded, resumable, with a validation curve."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cubeloom.errors import InputError
from cubeloom.models.networks.layers import NETWORKS, State, Unrolled
from cubeloom.models.training.batches import PATCH_SIDE, Batch, make_round, stream_batches
from cubeloom.models.training.cases import CaseSource, any_instrument
from cubeloom.models.training.optimiser import Optimiser
from cubeloom.models.training.scenes import TrainingScene
from cubeloom.operators.optics import DenseBlur
from cubeloom.operators.sensing import Sensing

Curve = list[tuple[int, float]]
"""Steps taken, and the validation gain over the smooth solution in dB."""


@dataclass(frozen=True)
class Recipe:
    """`pixels` is the size of a batch; a checkpoint and a validation end every `epoch` steps."""

    method: str
    steps: int
    rate: float = 1e-3
    pixels: int = 6 * PATCH_SIDE**2
    seed: int = 0
    epoch: int = 2000
    validation_rounds: int = 40

    def rate_at(self, step: int) -> float:
        """Warm up, then fall linearly to zero."""
        return self.rate * min((step + 1) / min(100, 1 + self.steps / 10), 1 - step / self.steps)


def train(
    recipe: Recipe,
    scenes: Sequence[TrainingScene],
    validation: Sequence[TrainingScene],
    checkpoint: Path,
    source: CaseSource = any_instrument,
    weights: Mapping[str, Tensor] | None = None,
    device: str = "cpu",
    on_step: Callable[[int, Curve], None] = lambda step, curve: None,
) -> tuple[Unrolled, Curve]:
    """Train from `weights` or from scratch; go on from the checkpoint if there is one.

    Each epoch's data follows from the seed and its number, so a resumed run equals an unbroken one.
    """
    torch.manual_seed(recipe.seed)
    network = NETWORKS[recipe.method]()
    if weights is not None:
        network.load_state_dict(weights)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser, curve = (
        Optimiser(network, torch.bfloat16 if _has_bfloat16(device) else torch.float32),
        Curve(),
    )
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        if saved["recipe"] != asdict(recipe):
            raise InputError(
                f"{checkpoint}: it belongs to a run with other settings ({saved['recipe']}). "
                "Repeat those to resume it, or delete it to start again."
            )
        network.load_state_dict(saved["weights"])
        optimiser.load_state_dict(saved["optimiser"])
        curve = saved["curve"]
    rng = np.random.default_rng(0)
    checks = [
        make_round(validation, source, recipe.pixels, rng, batches=1)[0]
        for _ in range(recipe.validation_rounds)
    ]
    curve = curve or [(0, _validate(network, checks, device))]
    for first in range(curve[-1][0], recipe.steps, recipe.epoch):
        batches = stream_batches(scenes, source, recipe.pixels, (recipe.seed, first))
        for step in range(first, min(first + recipe.epoch, recipe.steps)):
            error, state = _relative_error(network, next(batches), device)
            # The constant keeps flat patches, which hardly count in a scene's PSNR, from ruling.
            loss = torch.log(error + 0.05).mean() + network.penalty(state)
            network.zero_grad()
            loss.backward()
            if torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True).isfinite():
                optimiser.step(step, recipe.rate_at(step))
            on_step(step + 1, curve)
        curve.append((step + 1, _validate(network, checks, device)))
        saved = {"weights": network.state_dict(), "optimiser": optimiser.state_dict()}
        partial = checkpoint.with_name(checkpoint.name + ".partial")
        torch.save(saved | {"recipe": asdict(recipe), "curve": curve}, partial)
        partial.replace(checkpoint)
    return network.eval(), curve


def _relative_error(network: Unrolled, batch: Batch, device: str) -> tuple[Tensor, State]:
    """Return each patch's squared error over its scene's smooth solution's, and the last state."""
    given = {name: torch.from_numpy(array).to(device) for name, array in batch.items()}
    blur = DenseBlur(given["vertical"], given["horizontal"]) if "vertical" in given else None
    sensing = Sensing(given["rows"], given["noise_gain"], blur)
    with torch.autocast(device, torch.bfloat16, enabled=_has_bfloat16(device)):
        change, state = network(
            sensing,
            *(given[name] for name in ("detail", "resolution", "misfit", "damping", "optics")),
        )
    return (change - given["error"]).square().mean(dim=(1, 2, 3)) / given["scene_error"], state


def _has_bfloat16(device: str) -> bool:
    """Emulated bfloat16 is many times slower than float32."""
    return bool(
        torch.cuda.is_bf16_supported()
        if device == "cuda"
        else torch.cpu._is_avx512_bf16_supported()
    )


@torch.no_grad()
def _validate(network: Unrolled, batches: Sequence[Batch], device: str) -> float:
    gains = [
        (np.square(batch["error"]).mean(axis=(1, 2, 3)) / batch["scene_error"]).sum()
        / _relative_error(network, batch, device)[0].sum().item()
        for batch in batches
    ]
    return float(np.mean(10 * np.log10(gains)))
