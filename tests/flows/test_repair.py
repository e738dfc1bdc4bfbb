import shutil

import numpy as np
import pytest

from cubeloom.archive.integrity import find_faults


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


def faults(station):
    return find_faults(station.archive, lambda *progress: None)


def test_a_flipped_bit_or_a_missing_file_is_found_anywhere(processed):
    station = processed()
    station.granules()
    editable = ("settings.toml", "instrument.toml", "cubeloom.json")
    files = [
        path
        for path in station.root.rglob("*")
        if path.is_file() and ".work" not in path.parts and path.name not in editable
    ]
    assert len(files) > 30
    for path in files:
        sound = path.read_bytes()
        flip_a_bit(path)
        assert faults(station), f"flipped {path}"
        path.unlink()
        rebuilt_when_missing = path.parent.name == "index" or path.name == "catalog.json"
        assert rebuilt_when_missing or faults(station), f"deleted {path}"
        path.write_bytes(sound)
    assert not faults(station)


@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("products/*/cube.zarr/radiance/c/0/0/0", flip_a_bit),
        ("products/*/manifest.json", flip_a_bit),
        ("products/*", shutil.rmtree),
        ("granules/*/counts.zarr/counts/c", shutil.rmtree),
        ("granules/*", shutil.rmtree),
        ("*[st]s/*/manifest.json", None),
        ("index/products.json.gz", flip_a_bit),
    ],
)
def test_repair_remakes_derived_data_from_the_deliveries(processed, cli, pattern, harm):
    station = processed()
    before = station.granules(), station.cube().radiance
    if harm:
        harm(next(station.root.glob(pattern)))
    else:
        shutil.rmtree(station.root / "index")
        for folder in ("receipts", "granules", "products"):
            flip_a_bit(next(station.root.glob(f"{folder}/*/manifest.json")))

    assert cli("verify", station.root)[0] == 1
    assert cli("verify", station.root, "--repair")[0] == 0

    assert station.granules() == before[0]
    np.testing.assert_array_equal(station.cube().radiance, before[1])


def test_a_damaged_granule_gives_no_product_until_it_is_repaired(processed, cli):
    station = processed()
    shutil.rmtree(next(station.root.glob("products/*")))
    shutil.rmtree(next(station.root.glob("granules/*/counts.zarr/counts/c")))

    assert "verify --repair" in station.process().outcomes[0].reason
    assert station.states() == [("failed", None)]


def test_a_granule_is_kept_while_its_delivery_is_damaged_too(processed, cli):
    station = processed()
    flip_a_bit(next(station.root.glob("deliveries/*/delivery")))
    flip_a_bit(next(station.root.glob("granules/*/counts.zarr/cloud/zarr.json")))

    status, printed = cli("verify", station.root, "--repair")

    assert status == 1
    assert "give the same file to `cubeloom process` again" in printed
    assert station.states() == [("complete", 1)]
    station.drop("again.bin", station.packets())
    station.process()
    assert cli("verify", station.root, "--repair")[0] == 0
