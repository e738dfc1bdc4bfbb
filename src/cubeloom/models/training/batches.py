"""Batches of patches, cut from scenes that went through the reconstruction's own first steps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from cubeloom.models.networks.inputs import network_inputs
from cubeloom.models.training.cases import Case, CaseSource
from cubeloom.models.training.scenes import TrainingScene, random_crop
from cubeloom.models.whiskbroom.problem import Problem, rotate
from cubeloom.models.whiskbroom.spectrum import plan_groups
from cubeloom.operators import table
from cubeloom.operators.optics import DenseBlur

Batch = dict[str, np.ndarray]

_BATCHES_A_ROUND = 6
_SHUFFLED_BATCHES = 200
_PICTURE_SHARE = 0.58


def stream_batches(
    scenes: Sequence[TrainingScene], source: CaseSource, planes: int, pixels: int, seed: Sequence[int]
) -> Iterator[Batch]:
    """Yield batches of about `pixels` micro-pixels for ever, with instruments well mixed."""
    rng, waiting = np.random.default_rng(seed), []
    for _ in count():
        # Each patch serves three times, in different company, to spread the cost of simulating.
        waiting += make_round(scenes, source, planes, pixels, rng, passes=3)
        while len(waiting) > _SHUFFLED_BATCHES:
            yield waiting.pop(rng.integers(len(waiting)))


def make_round(
    scenes: Sequence[TrainingScene],
    source: CaseSource,
    planes: int,
    pixels: int,
    rng: np.random.Generator,
    passes: int = 1,
    batches: int = _BATCHES_A_ROUND,
) -> list[Batch]:
    """Simulate scenes through instruments of one shape, and deal their patches into batches."""
    pictures = rng.random() < _PICTURE_SHARE
    pool = [scene for scene in scenes if scene.picture == pictures] or scenes
    odds = np.array([min(scene.cube[0].size, 600**2) ** 0.25 for scene in pool])
    draw = source(rng, pool[0].picture)
    case = draw()
    unit = math.lcm(2, case.masks.shape[-1])
    patch = unit * max(round(48 / unit), 1)
    size, patches = max(round(pixels / patch**2), 1), list[Batch]()
    while len(patches) < batches * size:
        cube = random_crop(pool[rng.choice(len(pool), p=odds / odds.sum())], patch, 3, rng)
        patches += _patches(cube, case, planes, patch, rng)
        case = draw()
    orders = [rng.permutation(len(patches))[: batches * size] for _ in range(passes)]
    return [
        {name: np.stack([patches[index][name] for index in chosen]) for name in patches[0]}
        for chosen in np.reshape(orders, (-1, size))
    ]


def _patches(cube: np.ndarray, case: Case, planes: int, patch: int, rng: np.random.Generator) -> list[Batch]:
    observation = case.observe(cube, rng)
    group = plan_groups([observation])[0]
    # A granule is scaled as a whole, so parts of it are fainter or busier than unit detail.
    contrast = np.float32(np.exp(rng.uniform(-0.7, 0.4)))
    group = replace(
        group, analysis=group.analysis * contrast, synthesis=group.synthesis / contrast, noise=group.noise * contrast**2
    )
    group = replace(group, common=observation.optics.select(np.array([0])).normalised())
    problem = Problem(observation, group)
    start, readings = problem.start()
    error = rotate(group.analysis, cube - group.offset[:, None, None]) - start
    band_error = np.square(rotate(group.synthesis, error)).mean(axis=(1, 2))
    if not (band_error > 1e-10 * np.square(group.offset)).all():
        return []
    # A component matters as much as it adds to the bands' relative errors.
    weight = (np.square(group.synthesis) / band_error[:, None]).mean(axis=0)
    starts = np.arange(0, len(start), planes)
    shares = np.add.reduceat(weight * np.square(error).mean(axis=(1, 2)), starts)
    first = rng.choice(starts, p=shares.astype(float) / shares.sum(dtype=float))
    chosen = slice(first, first + planes)
    operator, side = problem.operator, observation.side
    inputs = network_inputs(operator, start[chosen], readings[chosen], group.noise[chosen], planes)
    absent = planes - len(start[chosen])
    error = np.pad(error[chosen], [(0, absent), (0, 0), (0, 0)])
    weight = weight[chosen] / shares[first // planes]
    shared = {
        "damping": inputs.damping,
        "optics": inputs.optics,
        "weight": np.pad(weight, (0, absent), constant_values=1e-3),
    }
    if case.psf is not None:
        blur = DenseBlur.from_psf(group.common.psf[0], patch, patch)
        shared |= {"vertical": blur.vertical, "horizontal": blur.horizontal}
    rows, noise_gain = (
        table.expand_table(part, *observation.places) for part in (operator.masks.rows, operator.masks.noise_gain)
    )
    patches = []
    for y, x in np.ndindex(cube.shape[1] // patch, cube.shape[2] // patch):
        pixels = np.s_[:, y * patch : (y + 1) * patch, x * patch : (x + 1) * patch]
        places = tuple(slice(edge.start // side, edge.stop // side) for edge in pixels[1:])
        patches.append(
            shared
            | {
                "detail": inputs.detail[pixels],
                "resolution": inputs.resolution[pixels],
                "error": error[pixels],
                "misfit": table.gather_readings(inputs.misfit[:, *places], (patch // side, patch // side))[0],
                "rows": rows[places],
                "noise_gain": noise_gain[places],
            }
        )
    return patches
