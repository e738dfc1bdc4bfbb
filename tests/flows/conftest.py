import json
import shutil
import sys
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from cubeloom.archive.archive import Archive
from cubeloom.archive.survey import Survey
from cubeloom.cli.app import main
from cubeloom.flows import runs
from cubeloom.instrument.description import Band, Instrument, Packets
from cubeloom.instrument.simulator import simulate

TINY = Instrument(
    bands=[Band(wavelength_nm=550), Band(wavelength_nm=670), Band(wavelength_nm=790)],
    packets=Packets(max_bytes=256),
)
SETTINGS = '[processing]\nmethod = "tv"\n[inbox]\nsettle_s = 0\n'


def tiny_scene():
    y, x = np.mgrid[:20, :24]
    cube = np.stack([2 + np.sin(x / 5 + band) + (y > 8 + band) for band in range(3)])
    return xr.DataArray(
        cube.astype(np.float32),
        {"wavelength_nm": ("band", TINY.wavelength_nm)},
        ("band", "y", "x"),
    )


@dataclass
class Station:
    """An archive for a tiny instrument, and what an operator does with it."""

    location: str
    folder: Path

    @classmethod
    def create(cls, location, folder):
        Archive.create(location, TINY).storage.write("settings.toml", SETTINGS.encode())
        return cls(str(location), folder)

    @property
    def root(self):
        return Path(self.location)

    @property
    def archive(self):
        return Archive.open(self.location)

    def copy(self, name):
        return Station(str(shutil.copytree(self.root, self.folder / name)), self.folder)

    def packets(self, day=1, **options):
        """A granule's packets, one by one."""
        path, start = self.folder / "simulated.bin", datetime(2026, 3, day, tzinfo=UTC)
        simulate(tiny_scene(), TINY, path, overwrite=True, **{"start": start, **options})
        data, packets = path.read_bytes(), []
        while data:
            size = 7 + int.from_bytes(data[4:6])
            packets.append(data[:size])
            data = data[size:]
        return packets

    def scene_file(self):
        scene = tiny_scene()
        np.savez(self.folder / "scene.npz", cube=scene.values, wavelength_nm=scene.wavelength_nm)
        return self.folder / "scene.npz"

    def drop(self, name, packets):
        self.archive.storage.write(f"inbox/{name}", b"".join(packets))

    def process(self, **options):
        return runs.process(self.location, runs.ProcessOptions(**options))

    def reprocess(self, **options):
        return runs.reprocess(self.location, runs.ReprocessOptions(**options))

    def granules(self):
        """What `status --json` lists."""
        return json.loads(json.dumps([each.to_json() for each in Survey(self.archive).standings]))

    def states(self):
        return [(each["state"], each["revision"]) for each in self.granules()]

    def cube(self, index=0):
        url = self.archive.storage.url(self.granules()[index]["product"])
        return xr.open_zarr(url, chunks=None).load()


@pytest.fixture
def station(tmp_path):
    return Station.create(tmp_path / "archive", tmp_path)


@pytest.fixture
def station_at(tmp_path):
    return lambda location: Station.create(location, tmp_path)


@pytest.fixture(scope="session")
def _processed(tmp_path_factory):
    @cache
    def make(days):
        folder = tmp_path_factory.mktemp("processed")
        station = Station.create(folder / "archive", folder)
        for day in range(1, days + 1):
            station.drop(f"day{day}.bin", station.packets(day))
        assert station.process().made == days
        return station.root

    return make


@pytest.fixture
def processed(_processed, tmp_path):
    """A station with a finished product for each of the first days of March 2026."""
    return lambda days=1: Station(str(_processed(days)), tmp_path).copy(uuid.uuid4().hex)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command in this process; give its exit status and all that it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cubeloom", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        return ended.value.code, printed.out + printed.err

    return run
