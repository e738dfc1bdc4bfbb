"""Archives as each format version wrote them. These files are never made again."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import cubeloom
from cubeloom.archive.archive import FORMAT_VERSION, Archive
from cubeloom.archive.integrity import find_faults
from cubeloom.archive.survey import Survey
from cubeloom.flows import runs


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def root(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"format-{request.param}.tar.gz")) as packed:
        packed.extractall(tmp_path, filter="data")
    return tmp_path / "archive"


def states(root):
    standings = Survey(Archive.open(root)).standings
    return [(each.state, each.product and each.product.revision) for each in standings]


def test_an_archive_of_every_format_opens_elsewhere_and_is_intact(root):
    assert states(root) == [("complete", 2), ("held", None), ("complete", 1)]
    assert not find_faults(Archive.open(root), lambda *progress: None)
    products = cubeloom.open_archive(root).products(all_revisions=True)
    assert [each.completeness for each in products] == [0.8, 1, 1]
    assert all(each.open().radiance.shape == (3, 20, 24) for each in products)


@pytest.mark.parametrize("lost", [["products"], ["products", "granules", "receipts"]])
def test_its_granules_and_its_deliveries_still_give_the_same_scene(root, lost):
    before = cubeloom.open_archive(root).products()[0].open().radiance.values
    for folder in lost:
        shutil.rmtree(root / folder)

    assert runs.process(str(root), runs.ProcessOptions()).made == 2

    after = cubeloom.open_archive(root).products()[0].open().radiance.values
    assert np.abs(after - before).mean() < 0.02 * before.mean()
