"""The manual's commands and Python examples, run as they are printed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```(sh|python)\n(.*?)```", re.DOTALL)
# tests/flows/test_drift.py runs this page, and judges what it makes.
RUN_ELSEWHERE = "calibration.md"


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if page.name != RUN_ELSEWHERE and EXAMPLE.search(page.read_text("utf-8"))
    ],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, sample_scene_file, tmp_path):
    shutil.copy(sample_scene_file, tmp_path / "scene.npz")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        interpreter = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
        done = subprocess.run(
            [*interpreter, code], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ]
