"""The deep prior's settings. This module imports neither torch nor NumPy."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from cubeloom.errors import InputError

Recipe = Literal["guided", "published", "plain"]
Generator = Literal["resnet", "autoencoder", "unet"]


@dataclass(frozen=True)
class PriorSettings:
    """How the deep prior is fitted.

    Attributes
    ----------
    recipe
        `guided` is ours: it starts from an estimate, adds a penalty, averages its iterates and
        is steered by left-out readings. `published` is equation 5 of Bacca et al. 2021: a random
        start and the data loss alone. `plain` is the deep image prior: a fixed random input.
    rho
        The Tucker core's size over the cube's, along each axis (equation 8). By default the
        core has a little fewer entries than there are readings: 0.45 for one shot of ten bands.
    iterations
        By default at most 300 for `guided`, and the paper's 2,000 for the others.
    learning_rate
        Adam's, for the generator; by default 0.003 for `guided`, and the paper's 0.001.
    """

    recipe: Recipe = "guided"
    generator: Generator = "resnet"
    rho: float | None = None
    seed: int = 0
    iterations: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        recipes, generators = get_args(Recipe), get_args(Generator)
        for name, valid, remedy in [
            ("recipe", self.recipe in recipes, f"one of {', '.join(recipes)}"),
            ("generator", self.generator in generators, f"one of {', '.join(generators)}"),
            ("rho", self.rho is None or 0 < self.rho <= 1, "a number above 0 and at most 1"),
            ("seed", 0 <= self.seed < 2**63, "a whole number from 0 to 2^63 - 1"),
            ("iterations", self.steps > 0, "1 or more"),
            ("learning_rate", 0 < self.rate <= 1, "a number above 0 and at most 1"),
        ]:
            if not valid:
                raise InputError(
                    f"The deep prior's {name} cannot be {getattr(self, name)!r}. Give {remedy}."
                )

    def rank_factor(self, readings_a_sample: float) -> float:
        return self.rho or min(1.0, math.cbrt(0.85 * readings_a_sample))

    @property
    def steps(self) -> int:
        default = 300 if self.recipe == "guided" else 2000
        return default if self.iterations is None else self.iterations

    @property
    def rate(self) -> float:
        default = 3e-3 if self.recipe == "guided" else 1e-3
        return default if self.learning_rate is None else self.learning_rate
