import dataclasses

import pytest
import torch

from cubeloom.errors import InputError
from cubeloom.models.training import batches
from cubeloom.models.training.error_model import fit_error_model
from cubeloom.models.training.synthetic import synthetic_pictures
from cubeloom.models.training.trainer import Recipe, train
from cubeloom.models.whiskbroom.error_bars import TERMS
from cubeloom.models.whiskbroom.total_variation import TotalVariation

PICTURES = synthetic_pictures(3)


class Interrupted(Exception):
    pass


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_SHUFFLED_BATCHES", 5)
    recipe = Recipe("ista-cube", steps=4, pixels=64**2, epoch=2, validation_rounds=2)

    def interrupt(step, curve):
        if step == 3:
            raise Interrupted

    unbroken, curve = train(recipe, PICTURES[:2], PICTURES[2:], tmp_path / "unbroken")
    with pytest.raises(Interrupted):
        train(recipe, PICTURES[:2], PICTURES[2:], tmp_path / "broken", on_step=interrupt)
    with pytest.raises(InputError, match="other settings"):
        train(dataclasses.replace(recipe, seed=1), PICTURES[:2], PICTURES[2:], tmp_path / "broken")
    resumed, same_curve = train(recipe, PICTURES[:2], PICTURES[2:], tmp_path / "broken")
    assert [step for step, _ in curve] == [0, 2, 4]
    assert same_curve == curve
    assert unbroken.phases[0].write.weight.any()
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_the_error_model_is_fitted_in_the_form_that_the_error_bars_read():
    inner, inner_bias, outer, outer_bias = fit_error_model(
        PICTURES, TotalVariation(), cases=3, steps=5
    )
    assert (len(inner[0]), len(outer), len(outer[0]), len(outer_bias)) == (
        len(inner_bias),
        len(inner_bias),
        TERMS,
        TERMS,
    )
