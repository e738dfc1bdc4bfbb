"""CCSDS unsegmented time: unsigned 32-bit TAI seconds since 1958, and 16 bits of fraction."""

from bisect import bisect_right
from datetime import UTC, datetime, timedelta

from cubeloom.errors import InputError
from cubeloom.formats.times import as_utc

TICKS_PER_SECOND = 1 << 16
TICK_LIMIT = 1 << 48  # reached in February 2094
EPOCH = datetime(1958, 1, 1, tzinfo=UTC)

# TAI - UTC was 10 s in 1972 and grew by one at the start of each of these months (IERS Bulletin C).
_FIRST_OFFSET_S = 10
_JANUARIES = (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)
_JULIES = (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)
_LEAPS_UTC = sorted(
    datetime(year, month, 1, tzinfo=UTC)
    for month, years in ((1, _JANUARIES), (7, _JULIES))
    for year in years
)
_LEAPS_TAI_S = [
    (leap - EPOCH).total_seconds() + offset_s
    for offset_s, leap in enumerate(_LEAPS_UTC, _FIRST_OFFSET_S)
]


def to_ticks(time: datetime) -> int:
    """The time code of a UTC time; a time with no zone counts as UTC."""
    time = as_utc(time)
    seconds = (time - EPOCH).total_seconds() + _FIRST_OFFSET_S + bisect_right(_LEAPS_UTC, time)
    ticks = round(seconds * TICKS_PER_SECOND)
    if not 0 <= ticks < TICK_LIMIT:
        raise InputError(
            f"{time:%Y-%m-%d} does not fit the packets' time code. Give a time from 1958 to 2093."
        )
    return ticks


def to_utc(ticks: int) -> datetime:
    """The UTC time of a time code; a leap second repeats 23:59:59."""
    seconds = ticks / TICKS_PER_SECOND
    return EPOCH + timedelta(
        seconds=seconds - _FIRST_OFFSET_S - bisect_right(_LEAPS_TAI_S, seconds)
    )
