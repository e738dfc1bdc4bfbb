"""Alerts, and the ledger that has each raised once and cleared once."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel

from cubeloom.archive.bundles import Collection, Record
from cubeloom.archive.storage import Storage


class Place(BaseModel, frozen=True):
    """Where an on-board alarm points. A line of sight into space has no latitude or longitude."""

    time: datetime
    latitude_deg: float | None
    longitude_deg: float | None
    row: int
    column: int
    value: float

    def __str__(self) -> str:
        north, east = self.latitude_deg, self.longitude_deg
        if north is None or east is None:
            return "off the Earth"
        return f"{abs(north):.3f} {'NS'[north < 0]}, {abs(east):.3f} {'EW'[east < 0]}"


class Alert(BaseModel, frozen=True):
    """Something for the operator. `subject` tells apart those of one name that stand together."""

    name: str
    subject: str = ""
    message: str
    value: float | None = None
    limit: float | None = None
    places: tuple[Place, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.name}.{self.subject}".rstrip(".")


class AlertChange(Record):
    """One entry of the ledger. A clearing repeats the alert as it was raised."""

    number: int
    action: Literal["raised", "cleared"]
    time: datetime
    alert: Alert

    @property
    def text(self) -> str:
        if self.action == "raised":
            return f"{self.alert.name} raised: {self.alert.message}"
        return f"{self.alert.name} cleared. It was: {self.alert.message}"


class AlertStore:
    """Entries are numbered and created only if absent, so two monitors cannot both raise one."""

    def __init__(self, storage: Storage) -> None:
        self.ledger = Collection(storage, "alerts", AlertChange)

    def history(self) -> list[AlertChange]:
        """Every change, oldest first."""
        return sorted(self.ledger.all().values(), key=lambda change: change.number)

    def record(self, alerts: Iterable[Alert], time: datetime) -> list[AlertChange]:
        """Bring the ledger in line with the alerts that stand now; return the new entries."""
        wanted = {alert.key: alert for alert in alerts}
        history = self.history()
        raised = {key: change.alert for key, change in standing(history).items()}
        steps: list[tuple[Literal["raised", "cleared"], Alert]] = []
        steps += [("cleared", alert) for key, alert in raised.items() if key not in wanted]
        steps += [("raised", alert) for key, alert in wanted.items() if key not in raised]
        added = []
        for action, alert in steps:
            number = history[-1].number + 1 if history else 1
            # Times rise strictly, whatever the clock does: they mark how far sending has got.
            time = max(time, history[-1].time + timedelta(microseconds=1)) if history else time
            change = AlertChange(number=number, action=action, time=time, alert=alert)
            if not (published := self.ledger.publish(f"{number:08d}", change)):
                break  # Another monitor is writing the same entries.
            history.append(published)
            added.append(published)
        return added


def standing(history: Iterable[AlertChange]) -> dict[str, AlertChange]:
    """The raisings that no clearing has followed, by the alert's key."""
    latest = {change.alert.key: change for change in history}
    return {key: change for key, change in latest.items() if change.action == "raised"}
