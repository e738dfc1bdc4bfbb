"""Times as files hold them: ISO 8601, UTC."""

from datetime import UTC, datetime


def as_utc(time: datetime) -> datetime:
    """A time without a zone counts as UTC."""
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def iso_time(time: datetime, timespec: str = "auto") -> str:
    """Such as 2026-03-01T12:00:00Z; `timespec` is as for `datetime.isoformat`."""
    return as_utc(time).isoformat(timespec=timespec).replace("+00:00", "Z")
