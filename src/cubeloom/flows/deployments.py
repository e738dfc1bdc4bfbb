"""An archive's four deployments, as its settings describe them."""

import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from prefect import Flow
from prefect.schedules import Cron, Interval, Schedule

from cubeloom.archive.archive import Archive
from cubeloom.archive.monitor_settings import interval_of
from cubeloom.archive.settings import SETTINGS_FILE
from cubeloom.errors import InputError
from cubeloom.flows.calibrate_flow import calibrate_flow
from cubeloom.flows.monitor_flow import monitor_flow
from cubeloom.flows.orchestration import process_flow, reprocess_flow

# Counted from the start of `serve`, a daily tick would never come on a machine restarted daily.
_ANCHOR = datetime(2020, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Deployment:
    """With no schedule, it runs only when asked."""

    flow: Flow[..., Any]
    name: str
    parameters: dict[str, Any]
    schedules: list[Schedule]


def deployments_of(archive: Archive) -> list[Deployment]:
    """Their name ends in a digest of the location, so that archives can share a server."""
    digest = hashlib.sha256(archive.location.encode()).hexdigest()[:6]
    name = "-".join([*re.findall(r"\w+", archive.name), digest])
    activate = archive.settings.schedule.activate_calibration
    flows: list[tuple[Flow[..., Any], dict[str, Any]]] = [
        (process_flow, {"options": {"wait": True}}),
        (monitor_flow, {}),
        (calibrate_flow, {"options": {"scheduled": True, "activate": activate}}),
        (reprocess_flow, {}),
    ]
    return [
        Deployment(
            flow, name, {"archive": archive.location, **more}, _schedules(archive, flow.name)
        )
        for flow, more in flows
    ]


def _schedules(archive: Archive, flow_name: str) -> list[Schedule]:
    text = getattr(archive.settings.schedule, flow_name)
    if interval := interval_of(text):
        return [Interval(interval, anchor_date=_ANCHOR, timezone="UTC")]
    try:
        return [Cron(text, timezone="UTC")] if text else []
    except ValueError:
        raise InputError(
            f"{archive.storage.url(SETTINGS_FILE)}: schedule.{flow_name}: {text!r} is not a valid "
            'cron line. Give minute, hour, day, month and weekday, such as "0 2 * * *".'
        ) from None
