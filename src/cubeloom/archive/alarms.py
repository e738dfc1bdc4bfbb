"""On-board alarms as alerts, with time and place."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from cubeloom.archive.alerts import Alert, Place
from cubeloom.archive.survey import Survey
from cubeloom.archive.times import format_time

if TYPE_CHECKING:
    from cubeloom.instrument.acquisition import Alarm
    from cubeloom.instrument.description import Instrument

MAX_PLACES = 50


def recent_alarms(survey: Survey, since: datetime) -> Iterator[Alert]:
    """The alerts for alarms that were first received after `since`. A replay raises none."""
    receipts = [(sha256, each) for sha256, each in survey.receipts.items() if each.alarms]
    granules = {name for _, each in receipts if each.received > since for name in each.granules}
    seen: set[Alarm] = set()
    for sha256, receipt in sorted(receipts, key=lambda pair: pair[1].received):
        if not granules.isdisjoint(receipt.granules):
            alarms = [alarm for alarm in survey.archive.alarms(sha256) if alarm not in seen]
            seen.update(alarms)
            if receipt.received > since:
                yield from alarm_alerts(alarms, survey.archive.instrument, sha256)


def alarm_alerts(alarms: Sequence["Alarm"], instrument: "Instrument", sha256: str) -> list[Alert]:
    """One alert for each granule and kind in a delivery, so that a fire front is not hundreds."""
    groups: defaultdict[tuple[str, str], list[Alarm]] = defaultdict(list)
    for alarm in sorted(alarms, key=lambda alarm: -alarm.value):
        groups[alarm.granule_id, alarm.kind].append(alarm)
    alerts = []
    for (granule_id, kind), group in sorted(groups.items()):
        places = tuple(_place(alarm, instrument) for alarm in group[:MAX_PLACES])
        if kind == "cloud":
            what = f"Cloud over {places[0].value * 100:.0f} % of the scene around"
        else:
            what = "Hot spot at" if len(group) == 1 else f"{len(group)} hot spots, the strongest at"
        message = f"{what} {places[0]}, {format_time(places[0].time)}, in granule {granule_id}."
        subject = f"{granule_id}.{sha256[:8]}"
        alerts.append(
            Alert(name=kind, subject=subject, message=message, value=len(group), places=places)
        )
    return alerts


def _place(alarm: "Alarm", instrument: "Instrument") -> Place:
    import numpy as np

    from cubeloom.formats.geolocation import Pointing

    nadir = Pointing(instrument.scan.satellite_longitude_deg, 0, 0, 0)
    east, north = map(float, nadir.locate(np.array(alarm.x_rad), np.array(alarm.y_rad)))
    on_earth = math.isfinite(north)
    return Place(
        time=alarm.time,
        latitude_deg=round(north, 4) if on_earth else None,
        longitude_deg=round(math.remainder(east, 360), 4) if on_earth else None,
        row=alarm.row,
        column=alarm.column,
        value=alarm.value,
    )
