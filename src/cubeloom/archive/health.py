"""The archive's figures beside their limits, and the alerts that follow. It changes nothing."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from cubeloom.archive.alarms import recent_alarms
from cubeloom.archive.alerts import Alert
from cubeloom.archive.checks import CHECKS, Check, Evidence
from cubeloom.archive.monitor_settings import Limits
from cubeloom.archive.survey import Survey


def quantity(value: float, unit: str = "") -> str:
    """Three digits, and never an exponent."""
    value = round(value, 2 if unit in ("h", "d") else 4)
    digits = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{digits} {unit}".rstrip()


@dataclass(frozen=True)
class Figure:
    """A check's result. `value` is None while there is too little data."""

    check: Check
    value: float | None
    limit: float

    @property
    def meaning(self) -> str:
        return Limits.model_fields[self.check.setting].description or ""

    @property
    def alert(self) -> Alert | None:
        if self.value is None or self.value <= self.limit:
            return None
        check = self.check
        finding = check.finding.format(quantity(self.value, check.unit))
        message = f"{finding} (limit {quantity(self.limit, check.unit)}). {check.remedy}"
        return Alert(name=check.name, message=message, value=self.value, limit=self.limit)


class Health:
    """With `last_look`, what has happened since then counts too, however long ago it was."""

    def __init__(self, survey: Survey, last_look: datetime | None = None) -> None:
        self.survey, settings = survey, survey.archive.settings
        since = min(survey.time - settings.monitor.notice, last_look or survey.time)
        evidence = Evidence(survey, since)
        self.states = Counter(standing.state for standing in survey.standings)
        self.figures = [
            Figure(check, check.measure(evidence), getattr(settings.limits, check.setting))
            for check in CHECKS
        ]
        newest_alarms = reversed(list(recent_alarms(survey, since)))
        found = [*(figure.alert for figure in self.figures), *newest_alarms]
        self.alerts = [each for each in found if each and each.name not in settings.monitor.ignore]
