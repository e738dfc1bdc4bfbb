"""Train a network on a folder of scenes, and compare it with what ships on scenes held back."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from cubeloom.errors import InputError
from cubeloom.formats.containers import file_kind
from cubeloom.formats.outputs import check_output, staged_output
from cubeloom.formats.scenes import read_scene
from cubeloom.instrument.calibration import nominal_calibration
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.masks import instrument_masks
from cubeloom.instrument.optics import compose
from cubeloom.instrument.scene import to_radiance
from cubeloom.models.networks.runtime import Network
from cubeloom.models.networks.session import open_session
from cubeloom.models.networks.shipped import shipped_model
from cubeloom.models.training import scenes as training_scenes
from cubeloom.models.training.cases import Case, CaseSource, any_instrument
from cubeloom.models.training.publish import publish
from cubeloom.models.training.scenes import TrainingScene
from cubeloom.models.training.synthetic import synthetic_pictures
from cubeloom.models.training.trainer import Curve, Recipe, train
from cubeloom.models.whiskbroom import solve
from cubeloom.models.whiskbroom.spectrum import plan_groups
from cubeloom.models.whiskbroom.total_variation import TotalVariation
from cubeloom.products.score import psnr_db
from cubeloom.studies.variants import typical_snr

_ALL_SIDES = range(2, 34)
_PICTURES_A_SYNTHETIC_ONE = 4
_COMPARED_PIXELS = 384


def fine_tune(
    folders: Sequence[Path],
    output: Path,
    recipe: Recipe,
    *,
    instrument: Instrument | None = None,
    from_scratch: bool = False,
    device: str = "cpu",
    overwrite: bool = False,
    on_step: Callable[[int, Curve], None] = lambda step, curve: None,
) -> dict[str, float]:
    """Write the model, its weights and its card; return each method's PSNR on the held-back scenes.

    Without an instrument the network learns every instrument, as the shipped weights did.
    """
    outputs = [output.with_suffix(suffix) for suffix in (".onnx", ".pt", ".json")]
    for path in outputs:
        check_output(path, overwrite)
    scenes, held_back = training_scenes.hold_back(read_training_scenes(folders, instrument))
    if not held_back:
        raise InputError(
            f"{folders[0]}: training needs two scenes or more, of at least "
            f"{training_scenes.SMALLEST_SCENE} pixels a side, so that one can be held back. "
            "Add scenes, or cut a large one in parts."
        )
    names = [scene.name for scene in scenes if not scene.picture]
    pictures = len(scenes) - len(names)
    scenes += synthetic_pictures(pictures // _PICTURES_A_SYNTHETIC_ONE, recipe.seed)
    shipped = shipped_model(recipe.method)
    weights = None if from_scratch else torch.load(shipped.with_suffix(".pt"))
    source, checkpoint = _cases(instrument), output.with_suffix(".checkpoint")
    output.parent.mkdir(parents=True, exist_ok=True)
    network, curve = train(recipe, scenes, held_back, checkpoint, source, weights, device, on_step)
    about = {
        "instrument": instrument.name if instrument else "any",
        "started_from": "random weights" if from_scratch else open_session(shipped, "cpu").sha256,
        "recipe": asdict(recipe),
        "scenes": names,
        "pictures": pictures,
        "held_back": [scene.name for scene in held_back],
        "validation_gain_db": [(step, round(gain, 3)) for step, gain in curve],
    }
    sides = range(instrument.side, instrument.side + 1) if instrument else _ALL_SIDES
    with staged_output(outputs[0], overwrite) as staged:
        publish(network, recipe.method, sides, staged, about)
        for path in outputs[1:]:
            staged.with_suffix(path.suffix).replace(path)
    checkpoint.unlink()
    methods: dict[str, solve.Method] = {
        "new model": Network(open_session(outputs[0], "cpu")),
        f"shipped {recipe.method}": Network(open_session(shipped, "cpu")),
        "tv": TotalVariation(),
    }
    return {name: _mean_psnr_db(held_back, source, method) for name, method in methods.items()}


def read_training_scenes(
    folders: Sequence[Path], instrument: Instrument | None = None
) -> list[TrainingScene]:
    """Read the folders' pictures and scenes; with an instrument, scenes in its VIS-NIR bands."""
    scenes = []
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder}: is not a folder. Name the folder that holds the scenes.")
        for path in sorted(folder.iterdir()):
            if path.suffix.lower() in training_scenes.PICTURE_SUFFIXES:
                scenes.append(training_scenes.load_picture(path))
            elif file_kind(path):
                scenes.append(TrainingScene(path.name, _cube(path, instrument)))
    return [
        scene
        for scene in scenes
        if scene.cube.size and min(scene.cube.shape[1:]) >= training_scenes.SMALLEST_SCENE
    ]


def _cube(path: Path, instrument: Instrument | None) -> np.ndarray:
    scene = read_scene(path, need_wavelengths=instrument is not None)
    if instrument:
        cube = to_radiance(scene, instrument)[0][_trained_bands(instrument)]
    else:
        cube = scene.fillna(scene.mean(("y", "x"))).values
    varied: np.ndarray = cube[cube.std(axis=(1, 2)) > 0]
    return varied


def _trained_bands(instrument: Instrument) -> np.ndarray:
    solar = np.array([not band.is_thermal for band in instrument.bands])
    return solar if solar.any() else ~solar


def _cases(instrument: Instrument | None) -> CaseSource:
    if instrument is None:
        return any_instrument
    calibration, bands = nominal_calibration(instrument), _trained_bands(instrument)
    psf = compose(calibration.optics, len(bands), instrument.side)[0][bands].mean(axis=0)
    leak = float(np.mean(np.divide(calibration.alpha, calibration.beta)[bands]))
    masks = instrument_masks(instrument).table.astype(np.float32)
    snr = typical_snr(instrument)

    def source(rng: np.random.Generator, pictures: bool) -> Callable[[], Case]:
        # Darker and brighter scenes than the typical one have other SNRs.
        return lambda: Case(
            np.roll(masks, rng.integers(masks.shape[:2]), (0, 1)),
            psf if psf.size > 1 else None,
            leak,
            snr=snr * rng.lognormal(0, 0.3),
            loss=0.02 if rng.random() < 0.2 else 0.0,
        )

    return source


def _mean_psnr_db(
    scenes: Sequence[TrainingScene], source: CaseSource, method: solve.Method
) -> float:
    rng, scores = np.random.default_rng(0), []
    for scene in scenes:
        case = source(rng, scene.picture)()
        side = case.masks.shape[-1]
        height, width = (
            min(size, _COMPARED_PIXELS) // side * side for size in scene.cube.shape[1:]
        )
        truth = np.ascontiguousarray(scene.cube[:, :height, :width])
        observation = case.observe(truth, rng)
        drafts = solve.start(observation, plan_groups([observation]))
        solve.refine(drafts, method)
        scores.append(psnr_db(solve.assemble(drafts), truth).mean())
    return float(np.mean(scores))
