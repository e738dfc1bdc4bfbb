"""The monitor step: judge the archive, write its metrics, and send each change of an alert."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx
from prometheus_client import generate_latest, write_to_textfile
from pydantic import AwareDatetime, BaseModel, ValidationError

from cubeloom.archive.alerts import Alert, AlertChange
from cubeloom.archive.archive import Archive
from cubeloom.archive.health import Health
from cubeloom.archive.metrics import METRICS_FILE, registry_of
from cubeloom.archive.survey import Survey
from cubeloom.errors import CubeloomError

BOOKMARKS_FILE = "monitor.json"
WEBHOOK_TIMEOUT_S = 10

Notice = dict[str, Any]
Channel = Callable[[Notice], None]


class NotSentError(CubeloomError):
    """A channel did not take a notice."""


class Bookmarks(BaseModel):
    """When the monitor last looked, and the time of the last change that each channel took."""

    last_look: AwareDatetime | None = None
    sent: dict[str, AwareDatetime] = {}

    @classmethod
    def read(cls, archive: Archive) -> "Bookmarks":
        try:
            return cls.model_validate_json(archive.storage.read(BOOKMARKS_FILE))
        except (FileNotFoundError, ValidationError):
            return cls()

    def write(self, archive: Archive) -> None:
        archive.storage.write(BOOKMARKS_FILE, self.model_dump_json().encode())


@dataclass(frozen=True)
class MonitorReport:
    """`problems` are channels or files that could not be served; the next run tries again."""

    alerts: list[Alert]
    changes: list[AlertChange]
    problems: list[str]

    def summary(self) -> str:
        raised = sum(change.action == "raised" for change in self.changes)
        cleared = len(self.changes) - raised
        return f"Alerts standing: {len(self.alerts)}. Raised: {raised}. Cleared: {cleared}."


def monitor(location: str, channels: Mapping[str, Channel] | None = None) -> MonitorReport:
    """One look. Changes go to the webhook, if one is set, and to the further `channels`."""
    archive = Archive.open(location)
    url = archive.settings.monitor.webhook_url()
    # With no webhook its bookmark still moves, so that a new one is not sent the whole history.
    channels = {"webhook": partial(_post, url) if url else lambda notice: None, **(channels or {})}
    with archive.storage.workspace.lock("monitor"):
        bookmarks = Bookmarks.read(archive)
        health = Health(Survey(archive), bookmarks.last_look)
        changes = archive.alerts.record(health.alerts, health.survey.time)
        bookmarks.last_look = health.survey.time
        bookmarks.write(archive)
        problems = _write_metrics(archive, health)
        for name, channel in channels.items():
            try:
                _send_new(archive, bookmarks, name, channel)
            except NotSentError as error:
                problems.append(f"{name}: {error}. The next run sends what is outstanding.")
    return MonitorReport(health.alerts, changes, problems)


def _write_metrics(archive: Archive, health: Health) -> list[str]:
    registry = registry_of(health)
    archive.storage.write(METRICS_FILE, generate_latest(registry))
    if copy := archive.settings.monitor.metrics_file:
        try:
            write_to_textfile(copy, registry)
        except OSError as error:
            return [f"{copy}: {error.strerror}. Check the setting monitor.metrics_file."]
    return []


def _send_new(archive: Archive, bookmarks: Bookmarks, name: str, channel: Channel) -> None:
    """In order, and with the bookmark after each: a kill repeats at most one, under the same id."""
    for change in archive.alerts.history():
        if name not in bookmarks.sent or change.time > bookmarks.sent[name]:
            channel(_notice(archive, change))
            bookmarks.sent[name] = change.time
            bookmarks.write(archive)


def _notice(archive: Archive, change: AlertChange) -> Notice:
    time = change.time.isoformat()
    return {
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"cubeloom:{change.alert.key}:{time}")),
        "action": change.action,
        "time": time,
        "archive": archive.location,
        "key": change.alert.key,
        **change.alert.model_dump(mode="json", exclude={"subject"}),
        "text": f"{archive.name}: {change.text}",
    }


def _post(url: str, notice: Notice) -> None:
    """A webhook's URL is often its secret, so no message or traceback may hold it."""
    try:
        response = httpx.post(url, json=notice, timeout=WEBHOOK_TIMEOUT_S)
    except httpx.HTTPError as error:
        raise NotSentError(f"not reached ({type(error).__name__})") from None
    if not response.is_success:
        raise NotSentError(f"answered with status {response.status_code}")
