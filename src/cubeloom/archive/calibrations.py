"""The calibration store: an append-only ledger of activations and withdrawals."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

from cubeloom.archive.bundles import Collection, Record
from cubeloom.archive.storage import Draft, Storage
from cubeloom.archive.times import Period, now
from cubeloom.errors import InputError

if TYPE_CHECKING:
    from cubeloom.instrument.calibration import Calibration
    from cubeloom.instrument.description import Instrument

SET_FILE = "calibration.toml"
_ALWAYS = datetime.min.replace(tzinfo=UTC)


class LedgerEntry(Record):
    """One change. The bundle of an activation holds the set."""

    number: int = 0
    action: Literal["activate", "withdraw"]
    calibration_id: str
    time: datetime
    valid_from: datetime | None = None
    valid_until: datetime | None = None
    nominal: bool = False
    source: str = ""

    @property
    def name(self) -> str:
        return f"{self.number:06d}"

    @property
    def period(self) -> Period:
        return Period(self.valid_from, self.valid_until)


class Timeline:
    """Which set applies when. `activations` holds all there have been, `active` those in force."""

    def __init__(self, entries: Iterable[LedgerEntry]) -> None:
        self.activations: list[LedgerEntry] = []
        self.active: list[LedgerEntry] = []
        for entry in entries:
            if entry.action == "activate":
                self.activations.append(entry)
                self.active.append(entry)
            else:
                self.active = [e for e in self.active if e.calibration_id != entry.calibration_id]
        ranked = sorted(self.active, key=lambda e: (e.valid_from or _ALWAYS, e.number))
        self._best_first = [(entry.period, entry) for entry in reversed(ranked)]

    def at(self, time: datetime) -> LedgerEntry | None:
        """Of the sets that cover a time: the latest `valid_from`, then the latest activated."""
        return next((entry for period, entry in self._best_first if time in period), None)

    def covers(self, calibration_id: str, time: datetime) -> bool:
        """Whether this set is in force at that time, even if another wins over it."""
        return any(
            entry.calibration_id == calibration_id and time in period
            for period, entry in self._best_first
        )


class CalibrationStore:
    """Sets are immutable and named by their digest; a change is one more entry in the ledger."""

    def __init__(self, storage: Storage) -> None:
        self.ledger = Collection(storage, "calibration", LedgerEntry)
        self._location = storage.location

    def timeline(self) -> Timeline:
        return Timeline(self.ledger.all().values())

    def find(self, prefix: str | None = None) -> LedgerEntry:
        """The latest activation of the set whose id starts so; with none, the newest in force."""
        timeline = self.timeline()
        if prefix is None:
            if timeline.active:
                return timeline.active[-1]
            raise InputError(
                f"{self._location}: every calibration set is withdrawn. "
                "Name one by its id, or add one with `cubeloom calibration add`."
            )
        found = {
            entry.calibration_id: entry
            for entry in timeline.activations
            if (prefix and entry.calibration_id.startswith(prefix.lower()))
            or (prefix == "nominal" and entry.nominal)
        }
        if len(found) != 1:
            raise InputError(
                f"{self._location}: {len(found) or 'no'} calibration sets match {prefix!r}. "
                "Take an id from `cubeloom calibration list`."
            )
        return found.popitem()[1]

    def text(self, entry: LedgerEntry) -> str:
        """An activation's set as TOML, checked against its checksum."""
        return self.ledger.read(entry.name, SET_FILE).decode()

    def load(self, entry: LedgerEntry, instrument: "Instrument") -> "Calibration":
        from cubeloom.instrument.calibration import parse_calibration

        source = f"calibration set {entry.calibration_id}"
        return parse_calibration(self.text(entry), source, instrument)

    def in_force(self, time: datetime, instrument: "Instrument") -> "Calibration":
        """What a new set for this time builds on: the one that wins then, else the nominal one."""
        from cubeloom.instrument.calibration import nominal_calibration

        entry = self.timeline().at(time)
        return self.load(entry, instrument) if entry else nominal_calibration(instrument)

    def activate(
        self, calibration: "Calibration", instrument: "Instrument", period: Period, *, source: str
    ) -> LedgerEntry:
        """Put a set in force in one step. Repeating the latest activation changes nothing."""
        from cubeloom.instrument.calibration import nominal_calibration

        calibration.check_fits(instrument, source)
        entry = LedgerEntry(
            action="activate",
            calibration_id=calibration.digest,
            time=now(),
            valid_from=period.start,
            valid_until=period.end,
            nominal=calibration.digest == nominal_calibration(instrument).digest,
            source=source,
        )
        for latest in self.timeline().active[-1:]:
            if (latest.calibration_id, latest.period) == (entry.calibration_id, period):
                return latest
        with self.ledger.storage.draft() as draft:
            (draft.path / SET_FILE).write_text(calibration.to_toml(), encoding="utf-8")
            return self._append(entry, draft)

    def withdraw(self, prefix: str) -> LedgerEntry:
        """End every activation of a set. The set itself stays, as provenance."""
        calibration_id = self.find(prefix).calibration_id
        if all(entry.calibration_id != calibration_id for entry in self.timeline().active):
            raise InputError(
                f"{self._location}: calibration set {calibration_id} is already withdrawn. "
                "See `cubeloom calibration list`."
            )
        entry = LedgerEntry(action="withdraw", calibration_id=calibration_id, time=now())
        return self._append(entry)

    def _append(self, entry: LedgerEntry, draft: Draft | None = None) -> LedgerEntry:
        while True:
            last = max((known.number for known in self.ledger.all().values()), default=0)
            entry = entry.model_copy(update={"number": last + 1})
            if published := self.ledger.publish(entry.name, entry, draft):
                return published
