"""The commands of docs/calibration.md, run as they are printed."""

import os
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np

from cubeloom.archive.archive import Archive
from cubeloom.products.score import score

PAGE = Path(__file__).parents[2] / "docs" / "calibration.md"


def test_calibrating_and_reprocessing_undo_a_drift_and_touch_nothing_else(tmp_path):
    with np.load(str(files("cubeloom") / "data" / "indian_pines.npz")) as demo:
        scene = {"cube": demo["cube"][:, :96, :96], "wavelength_nm": demo["wavelength_nm"]}
    np.savez(tmp_path / "scene.npz", **scene)
    page = PAGE.read_text(encoding="utf-8")
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True
    )

    def products(archive):
        made = Archive.open(tmp_path / archive).products.all().values()
        return {(each.start.month, each.revision): tmp_path / archive / each.cube for each in made}

    mission, ideal = products("mission"), products("ideal")
    assert set(mission) == {(1, 1), (3, 1), (3, 2)}
    biased, repaired, best = (
        score(cube, tmp_path / "truth.zarr").psnr_db
        for cube in (mission[3, 1], mission[3, 2], ideal[3, 1])
    )
    assert biased < best - 3
    assert abs(repaired - best) < 0.2
