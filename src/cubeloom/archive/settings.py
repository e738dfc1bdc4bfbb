"""The archive's settings file."""

import os
import textwrap
from pathlib import Path
from typing import Literal

import tomli_w
from pydantic import Field, field_validator

from cubeloom.archive.monitor_settings import Limits, Monitor, Schedule
from cubeloom.instrument.tables import Table
from cubeloom.products.identity import METHODS

SETTINGS_FILE = "settings.toml"
KEYS_VARIABLE = "CUBELOOM_KEYS"

Device = Literal["auto", "cpu", "cuda"]


class Processing(Table):
    """How products are made."""

    method: str = Field(
        default="auto",
        description=f"For a granule's first product, one of: {', '.join(METHODS)}.",
    )
    device: Device = Field(default="auto", description="auto, cpu or cuda.")
    model: str = Field(
        default="", description="Absolute path of an ONNX model to use in place of the shipped one."
    )
    key_folder: str = Field(
        default="",
        description="Absolute path of the folder of *.key files for keyed masks, outside the "
        f"archive. {KEYS_VARIABLE} overrides it.",
    )
    wait_minutes: float = Field(
        default=120,
        ge=0,
        le=1e7,
        description="How long scheduled runs wait for the rest of a partial granule, counted from "
        "its latest new packets.",
    )
    max_attempts: int = Field(
        default=3, ge=1, description="Runs that try a failing granule before it waits for --retry."
    )

    @field_validator("method")
    @classmethod
    def _known_method(cls, method: str) -> str:
        if method.lower() not in METHODS:
            raise ValueError(f"must be one of {', '.join(METHODS)}")
        return method.lower()

    @field_validator("model", "key_folder")
    @classmethod
    def _absolute(cls, path: str) -> str:
        if path and not Path(path).expanduser().is_absolute():
            raise ValueError("must be an absolute path, since runs start in any folder")
        return path

    @property
    def model_path(self) -> Path | None:
        return Path(self.model).expanduser() if self.model else None

    @property
    def key_path(self) -> Path | None:
        folder = os.environ.get(KEYS_VARIABLE) or self.key_folder
        return Path(folder).expanduser() if folder else None


class Inbox(Table):
    """How files are taken from the inbox."""

    settle_s: float = Field(
        default=2,
        ge=0,
        le=3600,
        description="A file is taken once it has not changed for this long.",
    )


class Calibrating(Table):
    """How sets are estimated from calibration sequences."""

    source_uncertainty: float = Field(
        default=0,
        ge=0,
        le=0.5,
        description="Relative standard deviation of the flat source's radiance, such as 0.01, from "
        "its certificate. The simulator's source is exact.",
    )
    max_residual: float = Field(
        default=6,
        gt=0,
        description="A set is refused if a fit is off by more standard deviations than this.",
    )


class Settings(Table):
    """Every key has a default."""

    processing: Processing = Processing()
    inbox: Inbox = Inbox()
    calibration: Calibrating = Calibrating()
    schedule: Schedule = Schedule()
    monitor: Monitor = Monitor()
    limits: Limits = Limits()

    def to_commented_toml(self) -> str:
        """The settings as a file for people to edit, each key under its description."""
        lines = []
        for name, table in self:
            lines.append(f"[{name}]")
            for key, value in table.model_dump(mode="json", exclude_none=True).items():
                description = type(table).model_fields[key].description or ""
                lines += [f"# {line}" for line in textwrap.wrap(description, 98)]
                lines.append(tomli_w.dumps({key: value}).rstrip())
            lines.append("")
        return "\n".join(lines)
