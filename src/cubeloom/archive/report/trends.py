"""Figures against acquisition time, reduced to a fixed number of points for drawing."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from statistics import median

from matplotlib.ticker import MaxNLocator

from cubeloom.archive import checks
from cubeloom.archive.records import Product, Receipt
from cubeloom.archive.survey import Standing, Survey

MAX_POINTS = 120


@dataclass(frozen=True)
class Point:
    """`x` runs from 0 to 100 along the time axis."""

    x: float
    time: datetime
    value: float


@dataclass(frozen=True)
class Trend:
    title: str
    unit: str
    limit: float | None
    points: list[Point]
    ticks: list[float]

    def y(self, value: float) -> float:
        """From 0 at the top to 100 at the bottom."""
        low, high = self.ticks[0], self.ticks[-1]
        return round(100 * (high - value) / (high - low), 1)


@dataclass(frozen=True)
class Mark:
    """A time from which another calibration set applies, or none."""

    x: float
    time: datetime
    calibration_id: str


class Trends:
    """Each point is the figure that the alerts use, over the granules of one stretch of time.

    Granules with a wrong clock are left out: one dated 2093 would crush the axis.
    """

    def __init__(self, survey: Survey, standings: Sequence[Standing]) -> None:
        self._survey = survey
        dated = [each for each in standings if each.granule.has_likely_time] or standings
        self.start, self.end = dated[0].granule.start, dated[-1].granule.start
        stretches: defaultdict[int, list[Standing]] = defaultdict(list)
        for each in dated:
            stretches[round(self._x(each.granule.start) / 100 * (MAX_POINTS - 1))].append(each)
        self._stretches = list(stretches.values())
        self._deliveries: defaultdict[str, list[str]] = defaultdict(list)
        for sha256, receipt in survey.receipts.items():
            for granule_id in receipt.granules:
                self._deliveries[granule_id].append(sha256)

    @property
    def charts(self) -> list[Trend]:
        limits = self._survey.archive.settings.limits
        return [
            self._trend("Estimated PSNR", "dB", None, _of_products(checks.median_psnr_db)),
            self._trend("Packet loss", "%", limits.packet_loss_percent, checks.packet_loss_percent),
            self._trend("CRC errors", "%", limits.crc_rate_percent, self._crc_rate_percent),
            self._trend(
                "Saturation",
                "%",
                limits.saturation_percent,
                _of_products(checks.saturation_percent),
            ),
            self._trend(
                "Fall-backs",
                "%",
                limits.fallback_rate_percent,
                _of_products(checks.fallback_rate_percent),
            ),
            self._trend("Reconstruction time", "s", None, _of_products(_reconstruction_s)),
        ]

    @property
    def marks(self) -> list[Mark]:
        """At most one for each point's width."""
        timeline = self._survey.timeline
        ends = {end for each in timeline.active for end in (each.valid_from, each.valid_until)}
        times = [self.start, *sorted(t for t in ends if t and self.start < t <= self.end)]
        sets = [entry.calibration_id if (entry := timeline.at(t)) else "none" for t in times]
        marks = [
            Mark(self._x(time), time, new)
            for time, (old, new) in zip(times[1:], pairwise(sets), strict=True)
            if new != old
        ]
        return list({round(mark.x / 100 * MAX_POINTS): mark for mark in marks}.values())

    def _trend(
        self,
        title: str,
        unit: str,
        limit: float | None,
        measure: Callable[[list[Standing]], float | None],
    ) -> Trend:
        points = [
            Point(self._x(time := stretch[len(stretch) // 2].granule.start), time, value)
            for stretch in self._stretches
            if (value := measure(stretch)) is not None
        ]
        values = [point.value for point in points] or [0]
        if unit == "dB":
            low, high = min(values) - 1, max(values) + 1
        else:
            low, high = 0, max(*values, 1.2 * (limit or 0)) or 1
        ticks = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(low, high)
        return Trend(title, unit, limit, points, [float(tick) for tick in ticks])

    def _x(self, time: datetime) -> float:
        span = self.end - self.start
        return round(100 * ((time - self.start) / span), 2) if span else 50

    def _crc_rate_percent(self, standings: Iterable[Standing]) -> float | None:
        names = {name for each in standings for name in self._deliveries[each.granule.granule_id]}
        receipts: list[Receipt] = [self._survey.receipts[name] for name in names]
        return checks.crc_rate_percent(receipts)


def _of_products(
    measure: Callable[[list[Product]], float | None],
) -> Callable[[list[Standing]], float | None]:
    return lambda standings: measure([each.product for each in standings if each.product])


def _reconstruction_s(products: list[Product]) -> float | None:
    return median(each.reconstruction_s for each in products) if products else None
