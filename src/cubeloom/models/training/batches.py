"""Batches of patches, cut from scenes that went through the reconstruction's own first steps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from cubeloom.errors import InputError
from cubeloom.models.networks.inputs import network_inputs
from cubeloom.models.training.cases import Case, CaseSource
from cubeloom.models.training.scenes import SMALLEST_SCENE, TrainingScene, random_crop
from cubeloom.models.whiskbroom.problem import Problem, rotate
from cubeloom.models.whiskbroom.spectrum import plan_groups
from cubeloom.operators import table
from cubeloom.operators.optics import DenseBlur

Batch = dict[str, np.ndarray]

PATCH_SIDE = 64
_BATCHES_A_ROUND = 8
_SHUFFLED_BATCHES = 300
_PICTURE_SHARE = 0.72
_COMPONENT_DRAWS = 5
_FRUITLESS_ATTEMPTS = 2000


def stream_batches(
    scenes: Sequence[TrainingScene], source: CaseSource, pixels: int, seed: Sequence[int]
) -> Iterator[Batch]:
    """Yield batches of about `pixels` micro-pixels for ever, with instruments well mixed."""
    rng, waiting = np.random.default_rng(seed), []
    while True:
        # Each patch serves twice, in different company, to spread the cost of simulating.
        waiting += make_round(scenes, source, pixels, rng, passes=2)
        while len(waiting) > _SHUFFLED_BATCHES:
            yield waiting.pop(rng.integers(len(waiting)))


def make_round(
    scenes: Sequence[TrainingScene],
    source: CaseSource,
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
    side = case.masks.shape[-1]
    patch = side * (SMALLEST_SCENE // side) if PATCH_SIDE % side else PATCH_SIDE
    size, patches = max(round(pixels / patch**2), 1), list[Batch]()
    for attempt in count():
        if len(patches) >= batches * size:
            break
        if attempt > _FRUITLESS_ATTEMPTS and not patches:
            raise InputError(
                f"{pool[0].name}: the smooth solution is already exact on these scenes. "
                "Give scenes with detail."
            )
        cube = random_crop(pool[rng.choice(len(pool), p=odds / odds.sum())], patch, 3, rng)
        patches += _patches(cube, case, patch, rng)
        case = draw()
    orders = [rng.permutation(len(patches))[: batches * size] for _ in range(passes)]
    return [
        {name: np.stack([patches[index][name] for index in chosen]) for name in patches[0]}
        for chosen in np.reshape(orders, (-1, size))
    ]


def _patches(cube: np.ndarray, case: Case, patch: int, rng: np.random.Generator) -> list[Batch]:
    observation = case.observe(cube, rng)
    group = plan_groups([observation])[0]
    # A granule is scaled as a whole, so parts of it are fainter or busier than unit detail.
    contrast = np.float32(np.exp(rng.uniform(-0.7, 0.4)))
    group = replace(
        group,
        analysis=group.analysis * contrast,
        synthesis=group.synthesis / contrast,
        noise=group.noise * contrast**2,
    )
    group = replace(group, common=observation.optics.select(np.array([0])).normalised())
    problem = Problem(observation, group)
    start, readings = problem.start()
    error = rotate(group.analysis, cube - group.offset[:, None, None]) - start
    start_error = np.square(error).mean(axis=(1, 2))
    band_error = np.square(rotate(group.synthesis, error)).mean(axis=(1, 2))
    if not (band_error > 1e-9 * np.square(group.offset)).all():
        return []
    # A component is drawn as often as it adds to the bands' relative errors.
    odds = (np.square(group.synthesis) / band_error[:, None]).mean(axis=0) * start_error
    odds = odds.astype(float) / (1 + group.noise / observation.side**2)
    chosen = np.unique(rng.choice(len(odds), _COMPONENT_DRAWS, p=odds / odds.sum()))
    operator, side = problem.operator, observation.side
    inputs = network_inputs(operator, start[chosen], readings[chosen], group.noise[chosen])
    shared = {"optics": inputs.optics}
    if case.psf is not None:
        blur = DenseBlur.from_psf(group.common.psf[0], patch, patch)
        shared |= {"vertical": blur.vertical, "horizontal": blur.horizontal}
    rows, noise_gain = (
        table.expand_table(part, *observation.places)
        for part in (operator.masks.rows, operator.masks.noise_gain)
    )
    patches = []
    for k, y, x in np.ndindex(len(chosen), cube.shape[1] // patch, cube.shape[2] // patch):
        pixels = np.s_[y * patch : (y + 1) * patch, x * patch : (x + 1) * patch]
        places = tuple(slice(edge.start // side, edge.stop // side) for edge in pixels)
        patches.append(
            shared
            | {
                "detail": inputs.detail[k, None, *pixels],
                "resolution": inputs.resolution[k, None, *pixels],
                "misfit": inputs.misfit[k, *places, None, None],
                "damping": inputs.damping[k, None],
                "rows": rows[places],
                "noise_gain": noise_gain[places],
                "error": error[chosen[k], None, *pixels],
                "scene_error": start_error[chosen[k]],
            }
        )
    return patches
