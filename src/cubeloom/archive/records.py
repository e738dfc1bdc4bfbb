"""The records in the archive's manifests. They are its format: add fields only with defaults."""

from dataclasses import astuple, dataclass
from datetime import datetime, timedelta
from typing import Literal

from cubeloom.archive.bundles import Record, json_sha256
from cubeloom.instrument.account import ByteAccount

DELIVERY_FILE = "delivery"
ALARMS_FILE = "alarms.json"
COUNTS_STORE = "counts.zarr"
MEASUREMENTS_STORE = "measurements.zarr"
CUBE_STORE = "cube.zarr"
ITEM_FILE = "item.json"
_CLOCK_TOLERANCE = timedelta(days=1)

AttemptOutcome = Literal["failed", "killed", "held", "unchanged"]


def revision_name(granule_id: str, revision: int) -> str:
    return f"{granule_id}.r{revision:03d}"


class Delivery(Record):
    """A file as it arrived. Its bundle is named by its SHA-256."""

    file_name: str
    size_bytes: int
    received: datetime
    prefix_bytes: int | None = None


class Quarantined(Delivery):
    """A file of which nothing could be used."""

    reason: str


class Receipt(Record):
    """Proof that a delivery is ingested, under the same name.

    `granules` gives the revision from which each granule holds it. Only packets have an account.
    """

    file_name: str
    received: datetime
    granules: dict[str, int]
    account: ByteAccount | None = None
    alarms: int = 0


class Revision(Record):
    """One of the numbered states of a granule or of its product."""

    granule_id: str
    revision: int
    start: datetime
    completeness: float

    @property
    def name(self) -> str:
        return revision_name(self.granule_id, self.revision)


class StoredGranule(Revision):
    """All that `deliveries` hold of a granule or a calibration sequence.

    `kind` is `packets` for telemetry, and otherwise the imager of a measurement file.
    """

    kind: Literal["packets", "macro-pixel", "cassi"]
    digest: str
    deliveries: list[str]
    received: datetime
    mask_digest: str = ""
    key_id: str = ""
    clock_problem: str = ""
    packets_expected: int = 0
    packets_missing: int = 0
    packets_in_conflict: int = 0
    ask_again: tuple[str, ...] = ()

    @property
    def inputs(self) -> list[str]:
        """The deliveries that its contents come from: a measurement file replaces the earlier."""
        return self.deliveries if self.kind == "packets" else self.deliveries[-1:]

    @property
    def has_likely_time(self) -> bool:
        """False if the on-board clock was reset, or dates it well after its arrival."""
        return not self.clock_problem and self.start < self.received + _CLOCK_TOLERANCE

    @property
    def store(self) -> str:
        return COUNTS_STORE if self.kind == "packets" else MEASUREMENTS_STORE


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a product's numbers, as digests. The device does not."""

    packets: str
    calibration_id: str
    method: str
    settings: str
    model: str
    algorithm_version: int

    @property
    def key(self) -> str:
        return json_sha256(astuple(self))[:16]


class Product(Revision):
    """A cube with its pictures and STAC item. In the per-band lists, None stands for unknown."""

    made: datetime
    recipe: Recipe
    method: str
    fallback_reason: str
    execution_provider: str
    nominal_calibration: bool
    saturated_fraction: float
    reconstruction_s: float
    wavelength_nm: list[float | None]
    estimated_psnr_db: list[float | None]
    residual: list[float | None]

    @property
    def cube(self) -> str:
        """The cube's path, relative to the archive."""
        return f"{self.folder}/{CUBE_STORE}"

    @property
    def mean_psnr_db(self) -> float | None:
        known = [value for value in self.estimated_psnr_db if value is not None]
        return round(sum(known) / len(known), 2) if known else None


class Attempt(Record):
    """A try at a product's next revision that left none."""

    granule_id: str
    revision: int
    recipe: Recipe
    device: str
    outcome: AttemptOutcome
    reason: str
    time: datetime
