import json

import numpy as np
import pytest

from cubeloom import reconstruct
from cubeloom.errors import InputError
from cubeloom.instrument.description import default_instrument
from cubeloom.models.training import batches
from cubeloom.models.training.trainer import Recipe
from cubeloom.studies.fine_tuning import fine_tune

RECIPE = Recipe("ista-cube", steps=6, rate=1e-4, pixels=2 * 64**2, validation_rounds=2)


def test_a_mission_trains_its_own_model_and_products_record_it(
    farmland, measure, tmp_path, monkeypatch
):
    monkeypatch.setattr(batches, "_SHUFFLED_BATCHES", 5)
    wavelength_nm, model = np.linspace(500, 830, 5), tmp_path / "models" / "mission.onnx"
    np.savez(tmp_path / "east.npz", cube=farmland[..., 56:], wavelength_nm=wavelength_nm)
    with pytest.raises(InputError, match="two scenes"):
        fine_tune([tmp_path], model, RECIPE)
    np.savez(tmp_path / "west.npz", cube=farmland[..., :72], wavelength_nm=wavelength_nm)

    scores = fine_tune([tmp_path], model, RECIPE, instrument=default_instrument())

    assert scores["new model"] == pytest.approx(scores["shipped ista-cube"], abs=0.3)
    assert scores["new model"] != scores["shipped ista-cube"]
    assert scores["new model"] > scores["tv"]
    card = json.loads(model.with_suffix(".json").read_text())
    assert (card["scenes"], card["held_back"]) == (["east.npz"], ["west.npz"])
    assert reconstruct(measure(farmland), model=model).attrs["model_sha256"] == card["sha256"]
    with pytest.raises(InputError, match="--overwrite"):
        fine_tune([tmp_path], model, RECIPE)
