"""Times as users give and read them: ISO 8601, UTC."""

from dataclasses import dataclass
from datetime import UTC, datetime

from cubeloom.errors import InputError
from cubeloom.formats.times import as_utc, iso_time


def now() -> datetime:
    return datetime.now(UTC)


def parse_time(time: str | datetime, source: str) -> datetime:
    """An aware UTC time; one without a zone counts as UTC."""
    try:
        parsed = datetime.fromisoformat(time.strip().upper()) if isinstance(time, str) else time
        return as_utc(parsed)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{source}: {time!r} is not an ISO 8601 time. Write it like 2026-03-01T12:00:00Z."
        ) from error


def format_time(time: datetime) -> str:
    return iso_time(time, "seconds")


@dataclass(frozen=True)
class Period:
    """From `start` up to but not including `end`; None leaves that side open."""

    start: datetime | None = None
    end: datetime | None = None

    @classmethod
    def parse(
        cls, start: str | datetime | None, end: str | datetime | None, sources: tuple[str, str]
    ) -> "Period":
        """Read both ends, which `sources` name for messages."""
        period = cls(
            None if start is None else parse_time(start, sources[0]),
            None if end is None else parse_time(end, sources[1]),
        )
        if period.start and period.end and period.end <= period.start:
            raise InputError(
                f"{sources[1]} {end} is not after {sources[0]} {start}. Give a later end."
            )
        return period

    def __str__(self) -> str:
        ends = (("from", self.start), ("until", self.end))
        return " ".join(f"{word} {format_time(end)}" for word, end in ends if end) or "for all time"

    def __contains__(self, time: datetime) -> bool:
        return (self.start is None or self.start <= time) and (self.end is None or time < self.end)
