from datetime import UTC, datetime
from itertools import count

import numpy as np
import pytest
import xarray as xr

from cubeloom.instrument.acquisition import new_acquisition
from cubeloom.instrument.delivery import read_delivery
from cubeloom.instrument.description import Band, Instrument
from cubeloom.instrument.packets import Packetiser


class Downlink:
    """A granule of random counts, and its packets one by one."""

    def __init__(self, rows=5, columns=7, start=datetime(2031, 5, 6, tzinfo=UTC), count=0, **keys):
        bands = [Band(wavelength_nm=nm) for nm in (500, 600, 3900)]
        defaults = {"bands": bands, "exposures": 2, "packets": {"max_bytes": 128}}
        self.instrument = Instrument(**defaults | keys)
        exposures = self.instrument.exposures
        self.acquisition = new_acquisition(
            self.instrument,
            kind="science",
            start=start,
            serial=1,
            rows=rows,
            columns=columns,
            exposures=exposures,
        )
        shape = (rows, columns, exposures, len(self.instrument.bands))
        self.counts = np.random.default_rng(3).integers(1, 16383, shape, np.uint16)
        self.packetiser = Packetiser(self.instrument, self.acquisition, count)
        self.data = b"".join(self.packetiser.line(*line) for line in enumerate(self.counts))
        self.size = self.acquisition.packet_bytes
        self.packets = [
            self.data[at : at + self.size] for at in range(0, len(self.data), self.size)
        ]


@pytest.fixture(scope="session")
def make_downlink():
    return Downlink


@pytest.fixture(scope="session")
def downlink():
    return Downlink()


@pytest.fixture
def ingest(tmp_path):
    """Deliver bytes of one granule; return the granule and the account."""
    numbers = count()

    def run(data, instrument, earlier=None, **options):
        path = tmp_path / f"delivery-{next(numbers)}"
        path.write_bytes(data)
        with read_delivery(path, instrument, **options) as delivery:
            (acquisition,) = delivery.acquisitions
            granule = delivery.merge(acquisition, path.with_suffix(".zarr"), earlier)
            account = delivery.account
        assert account.bytes.total() + account.rejected_bytes.total() == account.total_bytes
        return granule, account

    return run


@pytest.fixture(scope="session")
def make_scene():
    """A textured scene in arbitrary units."""

    def make(height=24, width=40, wavelength_nm=(450, 650, 850), **attrs):
        from scipy.ndimage import gaussian_filter

        noise = np.random.default_rng(5).standard_normal((len(wavelength_nm), height, width))
        cube = 1000 * np.exp(2 * gaussian_filter(noise, (1, 2, 2)))
        coords = {"wavelength_nm": ("band", np.array(wavelength_nm, float))}
        return xr.DataArray(cube.astype(np.float32), coords, ("band", "y", "x"), attrs=attrs)

    return make
