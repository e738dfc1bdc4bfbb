"""How a reconstruction was asked for."""

import math
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path

from cubeloom.errors import InputError
from cubeloom.models.deep_prior.settings import PriorSettings
from cubeloom.products.identity import DEVICES, METHODS, model_path


@dataclass(frozen=True)
class Request:
    """The checked arguments of `reconstruct`, which explains them."""

    method: str = "auto"
    device: str = "auto"
    model: Path | None = None
    fallback: bool = False
    noise_std: float | str | None = None
    prior: PriorSettings = field(default_factory=PriorSettings)
    tile_places: int | None = None

    def __post_init__(self) -> None:
        noise, tile = self.noise_std, self.tile_places
        is_level = isinstance(noise, Real) and 0 <= float(noise) < math.inf
        for name, valid, remedy in [
            ("method", self.method in METHODS, f"one of {', '.join(METHODS)}"),
            ("device", self.device in DEVICES, f"one of {', '.join(DEVICES)}"),
            ("noise_std", is_level or noise in (None, "auto"), "a number, zero or more, or auto"),
            (
                "tile_places",
                tile is None or tile > 0,
                "a whole number, 1 or more",
            ),
        ]:
            if not valid:
                raise InputError(f"The {name} cannot be {getattr(self, name)!r}. Give {remedy}.")
        if self.model and not model_path(self.method, self.model):
            raise InputError(
                f"{self.model}: {self.method} uses no model. Drop --model, or change --method."
            )

    @property
    def may_fall_back(self) -> bool:
        return self.fallback or self.method == "auto"
