import hashlib
import io

import numpy as np
import pytest
from scipy.linalg import hadamard

from cubeloom.errors import InputError
from cubeloom.instrument.keys import MaskKey, find_key, load_key, write_new_key
from cubeloom.instrument.masks import blue_noise_masks, parse_masks, random_masks, walsh_masks


def test_generators_keep_their_golden_vectors(downlink):
    stream = hashlib.shake_256(b"cubeloom random masks\x00\x00\x00\x00").digest(1024)
    keyed = MaskKey(bytes(range(32)))

    assert np.packbits(random_masks(4, 8).table).tobytes() == stream
    assert stream[:8].hex() == "fcc64f21d14df19b"
    assert random_masks(4, 8).digest == "4bdbd142c37ab905"
    assert walsh_masks(4, 8).digest == "fe7f1bfee8f5868c"
    assert blue_noise_masks(4, 8).digest == "d02e9f4851ad9574"
    assert keyed.id == "17f599471bdf3ec0"
    assert (
        np.packbits(keyed.line(downlink.acquisition, 1))[:8].tobytes().hex() == "6ecff9c69fb4fdc3"
    )


def test_walsh_masks_are_hadamard_rows_from_all_on_upwards():
    table = walsh_masks(4, 16).table[0, 0]

    signs = 2 * table.reshape(16, 16).astype(int) - 1
    assert {*map(tuple, signs)} == {*map(tuple, hadamard(16))}
    changes = [np.count_nonzero(np.diff(m[0])) + np.count_nonzero(np.diff(m[:, 0])) for m in table]
    assert changes[:8] == [0, 1, 1, 2, 2, 2, 3, 3]


@pytest.mark.parametrize("make", [walsh_masks, blue_noise_masks])
@pytest.mark.parametrize(
    ("side", "exposures"), [(2, 1), (2, 4), (2, 7), (3, 9), (4, 2), (4, 8), (7, 20), (33, 9)]
)
def test_designed_masks_light_every_mirror_and_are_independent(make, side, exposures):
    table = make(side, exposures).table

    assert table.shape[2:] == (exposures, side, side)
    assert table[:, :, 0].all()
    ranks = np.linalg.matrix_rank(table.reshape(-1, exposures, side**2).astype(float))
    assert (ranks == min(exposures, side**2)).all()


def test_blue_noise_has_little_power_at_low_frequencies():
    def low_power(masks):
        spectrum = np.abs(np.fft.fft2(masks.table - 0.5)) ** 2
        return spectrum[..., [0, 1, 1], [1, 0, 1]].mean()

    assert low_power(blue_noise_masks(16, 16)) < 0.5 * low_power(random_masks(16, 16))


def saved(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def test_a_mask_file_keeps_its_digest_whatever_its_number_type():
    masks = walsh_masks(3, 5)

    assert parse_masks(masks.to_bytes(), "a").digest == masks.digest
    assert parse_masks(saved(masks=masks.table[0, 0].astype(">f8")), "a").digest == masks.digest


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"text",
        saved(other=1),
        saved(masks=np.ones((2, 3, 4))),
        saved(masks=-np.ones((2, 3, 3))),
    ],
    ids=["empty", "text", "no masks", "not square", "signed"],
)
def test_a_wrong_mask_file_is_refused(data):
    with pytest.raises(InputError, match=r"^mine\.npz: "):
        parse_masks(data, "mine.npz")


def test_keyed_masks_never_repeat_across_places_granules_or_keys(make_downlink):
    scans = [make_downlink(rows=rows, exposures=8).acquisition for rows in (4, 5)]
    keys = [MaskKey(bytes(32)), MaskKey(bytes(31) + b"\x01")]

    lines = [key.line(scan, row) for key in keys for scan in scans for row in range(4)]

    places = np.concatenate(lines).reshape(-1, 128)
    assert len(np.unique(places, axis=0)) == len(places)
    assert places.mean() == pytest.approx(0.5, abs=0.02)


def test_a_key_is_private_and_found_by_its_identifier(tmp_path):
    key = write_new_key(tmp_path / "a.key")

    assert (tmp_path / "a.key").stat().st_mode & 0o077 == 0
    assert repr(key) == "MaskKey()"
    assert find_key(key.id, tmp_path) == key
    assert find_key("0123456789abcdef", tmp_path) is None
    with pytest.raises(InputError, match="exists"):
        write_new_key(tmp_path / "a.key")
    with pytest.raises(InputError, match="suffix"):
        write_new_key(tmp_path / "a.txt")


def test_a_damaged_key_file_is_not_quoted(tmp_path):
    (tmp_path / "a.key").write_text("c0ffee" * 9)

    with pytest.raises(InputError, match="not a mask key") as refusal:
        load_key(tmp_path / "a.key")
    assert "c0ffee" not in str(refusal.value)
