"""Training scenes: pictures and spectral cubes, and random crops of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from cubeloom.errors import InputError

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
SMALLEST_SCENE = 66
"""Micro-pixels along each side: one training patch at the largest macro-pixel."""

_MOST_BANDS = 12


@dataclass(frozen=True, eq=False)
class TrainingScene:
    """A (band, y, x) float32 cube; `picture` tells photographs from spectral scenes."""

    name: str
    cube: np.ndarray
    picture: bool = False


def load_picture(path: Path) -> TrainingScene:
    try:
        with Image.open(path) as image:
            is_grey = len(image.getbands()) == 1 and image.mode != "P"
            pixels = np.asarray(image.convert("F" if is_grey else "RGB"), np.float32)
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: is no readable picture ({error}). Remove it.") from error
    return TrainingScene(path.name, np.atleast_3d(pixels).transpose(2, 0, 1), picture=True)


def hold_back(
    scenes: Sequence[TrainingScene], every: int = 10
) -> tuple[list[TrainingScene], list[TrainingScene]]:
    """Split off a tenth of the cubes and a fortieth of the pictures for validation."""
    cubes = [scene for scene in scenes if not scene.picture]
    pictures = [scene for scene in scenes if scene.picture]
    held = [
        kind[-1::-step] for kind, step in [(cubes, every), (pictures, 4 * every)] if len(kind) > 1
    ]
    validation = [scene for kind in held for scene in kind]
    return [scene for scene in scenes if scene not in validation], validation


def random_crop(
    scene: TrainingScene, patch: int, across: int, rng: np.random.Generator
) -> np.ndarray:
    """Cut up to `across` x `across` patches: turned, sometimes resized, in random bands."""
    cube = scene.cube
    # Enlarged pictures stand for the many instruments whose optics are softer than their pixels.
    choices = [1.0, rng.uniform(1, 2), 1 / rng.uniform(1.1, 1.7) if scene.picture else 1.0]
    shrink = rng.choice(choices, p=[0.55, 0.2, 0.25])
    shrink = min(shrink, min(cube.shape[1:]) / patch)
    size = [min(across, int(length / shrink / patch + 1e-9)) * patch for length in cube.shape[1:]]
    window = [
        min(round(length * shrink), limit)
        for length, limit in zip(size, cube.shape[1:], strict=True)
    ]
    y, x = (
        rng.integers(limit - length + 1)
        for length, limit in zip(window, cube.shape[1:], strict=True)
    )
    cube = _random_bands(cube[:, y : y + window[0], x : x + window[1]], scene.picture, rng)
    if window != size:
        cube = np.stack(
            [
                np.asarray(
                    Image.fromarray(band).resize((size[1], size[0]), Image.Resampling.LANCZOS)
                )
                for band in cube
            ]
        )
    if shrink < 1:  # real detail never ends as sharply as an interpolation's does
        grain = rng.uniform(0.002, 0.008) * np.ptp(scene.cube)
        cube = cube + np.float32(grain) * rng.standard_normal(size, np.float32)
    cube = np.rot90(cube, int(rng.integers(4)), (1, 2))
    return np.ascontiguousarray(cube[..., ::-1] if rng.random() < 0.5 else cube)


def _random_bands(cube: np.ndarray, picture: bool, rng: np.random.Generator) -> np.ndarray:
    if picture:
        return cube if rng.random() < 0.3 else cube.mean(axis=0, keepdims=True)
    if len(cube) > _MOST_BANDS:
        count = int(rng.integers(6, _MOST_BANDS + 1))
        width = rng.integers(max(len(cube) // (2 * count), 1), len(cube) // count + 1)
        first = rng.integers(len(cube) - count * width + 1)
        cube = (
            cube[first : first + count * width].reshape(count, width, *cube.shape[1:]).mean(axis=1)
        )
    if rng.random() < 0.15:
        return cube[rng.permutation(len(cube))[: rng.integers(1, 4)]]
    return cube
