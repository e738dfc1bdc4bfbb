"""An archive: its collections, its settings and its instrument."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cubeloom import __version__
from cubeloom.archive.alerts import AlertStore
from cubeloom.archive.bundles import Collection
from cubeloom.archive.calibrations import CalibrationStore
from cubeloom.archive.estimates import Estimate
from cubeloom.archive.mask_sets import MaskStore
from cubeloom.archive.records import (
    ALARMS_FILE,
    Attempt,
    Delivery,
    Product,
    Quarantined,
    Receipt,
    StoredGranule,
)
from cubeloom.archive.settings import SETTINGS_FILE, Settings
from cubeloom.archive.storage import Storage, open_storage
from cubeloom.archive.times import Period
from cubeloom.errors import InputError
from cubeloom.instrument.tables import parse_table

if TYPE_CHECKING:
    from cubeloom.instrument.acquisition import Alarm
    from cubeloom.instrument.description import Instrument

FORMAT_VERSION = 1
FORMAT_FILE = "cubeloom.json"
INSTRUMENT_FILE = "instrument.toml"
INBOX = "inbox"
_UNFINISHED_FILE = ".unfinished"


class Archive:
    """A handle that holds no state but the two editable files, each read once."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.location = storage.location
        self.name = self.location.rpartition("/")[2]
        self.deliveries = Collection(storage, "deliveries", Delivery)
        self.quarantine = Collection(storage, "quarantine", Quarantined)
        self.receipts = Collection(storage, "receipts", Receipt)
        self.granules = Collection(storage, "granules", StoredGranule)
        self.sequences = Collection(storage, "sequences", StoredGranule)
        self.products = Collection(storage, "products", Product)
        self.attempts = Collection(storage, "attempts", Attempt)
        self.estimates = Collection(storage, "estimates", Estimate)
        self.calibrations = CalibrationStore(storage)
        self.masks = MaskStore(storage)
        self.alerts = AlertStore(storage)

    @classmethod
    def open(cls, location: str | Path, *, only_looking: bool = False) -> "Archive":
        """Open an existing archive. Who is `only_looking` leaves even the indexes as they are."""
        storage = open_storage(location)
        storage.saves_indexes = not only_looking
        try:
            version = int(json.loads(storage.read(FORMAT_FILE))["format_version"])
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{location}: not a cubeloom archive. Check the path, or run `cubeloom init`."
            ) from None
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{storage.url(FORMAT_FILE)}: damaged. Restore it from a backup; "
                f"this version writes {_format_marker().decode().strip()}."
            ) from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{location}: the archive has format version {version}, which is newer than "
                f"cubeloom {__version__} knows ({FORMAT_VERSION}). Upgrade cubeloom."
            )
        return cls(storage)

    @classmethod
    def create(cls, location: str | Path, instrument: "Instrument") -> "Archive":
        """Make an archive with the instrument's masks and its nominal calibration."""
        from cubeloom.instrument.calibration import nominal_calibration
        from cubeloom.instrument.masks import instrument_masks

        masks, calibration = instrument_masks(instrument), nominal_calibration(instrument)
        archive = cls(storage := open_storage(location))
        present = set(storage.names(""))
        if FORMAT_FILE in present:
            raise InputError(f"{location}: is an archive already. Use it, or choose another path.")
        ours = {SETTINGS_FILE, INSTRUMENT_FILE, *(each.folder for each in archive.collections)}
        if _UNFINISHED_FILE not in present and (taken := sorted(present & ours)):
            raise InputError(
                f"{location}: already holds {taken[0]}, a name that an archive needs. "
                "Choose a new folder."
            )
        storage.write(_UNFINISHED_FILE, b"")
        storage.write(SETTINGS_FILE, Settings().to_commented_toml().encode())
        storage.write(INSTRUMENT_FILE, instrument.to_toml().encode())
        storage.make_folder(INBOX)
        archive.masks.add(masks)
        if archive.masks.add(masks):  # Only a sound store refuses the same name again.
            raise InputError(
                f"{location}: the server let a second writer replace an object, so two runs could "
                "overwrite each other. Use a server that honours If-None-Match on PUT."
            )
        archive.calibrations.activate(calibration, instrument, Period(), source="nominal")
        storage.write(FORMAT_FILE, _format_marker())
        storage.delete_file(_UNFINISHED_FILE)
        return archive

    @property
    def collections(self) -> tuple[Collection[Any], ...]:
        return (
            self.masks.sets,
            self.calibrations.ledger,
            self.deliveries,
            self.quarantine,
            self.receipts,
            self.sequences,
            self.estimates,
            self.granules,
            self.products,
            self.attempts,
            self.alerts.ledger,
        )

    @cached_property
    def settings(self) -> Settings:
        return parse_table(Settings, self._text(SETTINGS_FILE), self.storage.url(SETTINGS_FILE))

    @cached_property
    def instrument(self) -> "Instrument":
        from cubeloom.instrument.description import parse_instrument

        return parse_instrument(self._text(INSTRUMENT_FILE), self.storage.url(INSTRUMENT_FILE))

    def check_editable_files(self) -> None:
        """Refuse broken settings now, so that no delivery or granule is blamed for them."""
        _ = self.settings, self.instrument

    def inbox_names(self) -> list[str]:
        """What lies in the inbox. Hidden files are other programs' business."""
        return sorted(name for name in self.storage.names(INBOX) if not name.startswith("."))

    def pending_deliveries(self) -> dict[str, Delivery]:
        """The deliveries that are kept but not yet ingested, in the order they came."""
        names = set(self.deliveries.names()) - self.receipts.all().keys()
        found = [(name, delivery) for name in names if (delivery := self.deliveries.get(name))]
        return dict(sorted(found, key=lambda pair: pair[1].received))

    def alarms(self, sha256: str) -> list["Alarm"]:
        """The alarms that came with the delivery of this receipt."""
        from cubeloom.instrument.acquisition import Alarm

        listed = json.loads(self.receipts.read(sha256, ALARMS_FILE))
        return [Alarm.model_validate(alarm) for alarm in listed]

    def _text(self, path: str) -> str:
        url = self.storage.url(path)
        try:
            return self.storage.read(path).decode("utf-8-sig")
        except FileNotFoundError:
            raise InputError(f"{url}: missing. Restore it from a backup.") from None
        except UnicodeDecodeError:
            raise InputError(f"{url}: not UTF-8 text. Save it as UTF-8.") from None


def _format_marker() -> bytes:
    return f"{json.dumps({'format_version': FORMAT_VERSION})}\n".encode()
