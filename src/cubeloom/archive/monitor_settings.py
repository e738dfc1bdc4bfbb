"""The settings tables for unattended running: schedules, limits, and where alerts go."""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Literal

from pydantic import Field, HttpUrl, ValidationError, field_validator

from cubeloom.errors import InputError
from cubeloom.instrument.tables import NonNegative, Table

WEBHOOK_VARIABLE = "CUBELOOM_WEBHOOK"
_INTERVAL = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(s|m|min|h|d)")
_UNIT_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
MIN_INTERVAL = timedelta(seconds=10)

AlertName = Literal[
    "silence", "backlog", "stuck", "quarantine", "packet_loss", "crc_rate", "saturation",
    "fallback_rate", "psnr_drop", "calibration_age", "calibration_refused", "calibration_drift",
    "blur_drift", "nominal_calibration", "hot_spot", "cloud",
]  # fmt: skip


def interval_of(schedule: str) -> timedelta | None:
    """The interval that a schedule gives, if it is one."""
    match = _INTERVAL.fullmatch(schedule)
    return timedelta(seconds=float(match[1]) * _UNIT_S[match[2]]) if match else None


class Schedule(Table):
    """When `cubeloom serve` starts each flow."""

    process: str = Field(
        default="1m",
        description="When `cubeloom serve` runs each flow: an interval (30s, 5m, 1h, 1d), a cron "
        'line in UTC ("0 2 * * *"), or "" for only when asked.',
    )
    monitor: str = "1m"
    calibrate: str = "1h"
    reprocess: str = ""
    activate_calibration: bool = Field(
        default=False, description="Whether calibrate also activates a set that passes its checks."
    )

    @field_validator("process", "monitor", "calibrate", "reprocess")
    @classmethod
    def _interval_or_cron(cls, schedule: str) -> str:
        schedule = " ".join(schedule.lower().split())
        interval = interval_of(schedule)
        if interval is not None and interval < MIN_INTERVAL:
            raise ValueError(f"must be at least {MIN_INTERVAL.seconds}s")
        if schedule and interval is None and len(schedule.split()) != 5:
            raise ValueError('must be an interval such as "5m", a cron line of five fields, or ""')
        return schedule


class Limits(Table):
    """An alert stands while its figure is over the limit."""

    silence_hours: NonNegative = Field(default=3, description="Time without new data.")
    backlog: int = Field(default=10, ge=0, description="Granules to make, plus files to ingest.")
    stuck: int = Field(default=0, ge=0, description="Granules that are failed or held.")
    quarantine: int = Field(default=0, ge=0, description="Files quarantined within notice_hours.")
    packet_loss_percent: NonNegative = Field(
        default=1, description="Packets that recent granules lack, once their wait is over."
    )
    crc_rate_percent: NonNegative = Field(
        default=0.1, description="Damaged packets in recent deliveries."
    )
    saturation_percent: NonNegative = Field(
        default=1, description="Saturated samples in recent products."
    )
    fallback_rate_percent: NonNegative = Field(
        default=10, description="Recent products that fell back to another method."
    )
    psnr_drop_db: NonNegative = Field(
        default=3, description="Fall of the recent products' median estimated PSNR."
    )
    calibration_age_days: NonNegative = Field(
        default=30, description="Age of the measured set in force."
    )
    calibration_refused: int = Field(
        default=0, ge=0, description="Latest calibration sequences in a row that gave no sound set."
    )
    calibration_drift_percent: NonNegative = Field(
        default=2, description="Change of any band's response that the latest calibration found."
    )
    blur_drift_micro_pixels: NonNegative = Field(
        default=0.1, description="Change of any band's blur width or shift, likewise."
    )
    nominal_calibration: int = Field(
        default=0, ge=0, description="Recent products made with the nominal set."
    )


class Monitor(Table):
    """What the monitor looks at, and whom it tells."""

    recent: int = Field(
        default=24, ge=1, description="How many of the latest granules or deliveries are recent."
    )
    notice_hours: float = Field(
        default=24,
        gt=0,
        le=1e5,
        description="How long an alert stands for something that happened once: an on-board "
        "alarm, a quarantined file, a step in the calibration.",
    )
    ignore: list[AlertName] = Field(
        default=[], description='Alerts that are never raised, such as ["cloud"].'
    )
    webhook: str = Field(
        default="",
        description="URL that gets a JSON POST when an alert is raised or cleared. "
        f"{WEBHOOK_VARIABLE} overrides it, and keeps a secret out of the archive.",
    )
    metrics_file: str = Field(
        default="", description="Absolute path of a local copy of metrics.prom."
    )

    @field_validator("metrics_file")
    @classmethod
    def _prometheus_file(cls, path: str) -> str:
        if path and not (Path(path).is_absolute() and path.endswith(".prom")):
            raise ValueError("must be an absolute path that ends in .prom")
        return path

    @property
    def notice(self) -> timedelta:
        return timedelta(hours=self.notice_hours)

    def webhook_url(self) -> str:
        """Checked here, and not with the other keys, whose messages would repeat the secret."""
        variable = os.environ.get(WEBHOOK_VARIABLE)
        url = (variable or self.webhook).strip()
        try:
            return url and str(HttpUrl(url))
        except ValidationError:
            source = WEBHOOK_VARIABLE if variable else "settings.toml: monitor.webhook"
            raise InputError(f"{source}: not a URL. Give it with https:// or http://.") from None
