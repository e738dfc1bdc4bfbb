"""The record of a calibration set that was estimated from a sequence, in force or not."""

from datetime import datetime

from cubeloom.archive.bundles import Record, json_sha256

REPORT_FILE = "report.html"


class Estimate(Record):
    """Its bundle holds the set and the report, unless nothing could be fitted.

    `sequence` names the revision that was used. `problems` are the reasons to refuse the set.
    """

    sequence: str
    start: datetime
    made: datetime
    calibration_id: str = ""
    problems: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.sequence}-{json_sha256([self.calibration_id, self.problems])[:8]}"

    @property
    def report(self) -> str | None:
        """The report's path, relative to the archive."""
        return f"{self.folder}/{REPORT_FILE}" if self.calibration_id else None
