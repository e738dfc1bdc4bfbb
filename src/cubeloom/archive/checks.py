"""The figures that have a limit: how each is measured, and what to do when it is passed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import takewhile
from statistics import fmean, median

from cubeloom.archive.drift import Drift, latest_drift, pending_estimates
from cubeloom.archive.monitor_settings import AlertName
from cubeloom.archive.records import Product, Receipt
from cubeloom.archive.survey import Standing, Survey

BASELINE_WINDOWS = 7
MIN_PRODUCTS_COMPARED = 3


def packet_loss_percent(standings: Iterable[Standing]) -> float | None:
    """Packets missing or in conflict. Those that may still come are not lost yet."""
    granules = [each.granule for each in standings if each.state != "waiting"]
    lost = sum(each.packets_missing + each.packets_in_conflict for each in granules)
    return _percent(lost, sum(each.packets_expected for each in granules))


def crc_rate_percent(receipts: Iterable[Receipt]) -> float | None:
    counts = [each.account.packets for each in receipts if each.account]
    checked = ("accepted", "duplicate", "conflict", "damaged")
    total = sum(packets[fate] for packets in counts for fate in checked)
    return _percent(sum(packets["damaged"] for packets in counts), total)


def saturation_percent(products: Sequence[Product]) -> float | None:
    return 100 * fmean(each.saturated_fraction for each in products) if products else None


def fallback_rate_percent(products: Sequence[Product]) -> float | None:
    return _percent(sum(bool(each.fallback_reason) for each in products), len(products))


def median_psnr_db(products: Iterable[Product]) -> float | None:
    known = [psnr for each in products if (psnr := each.mean_psnr_db) is not None]
    return median(known) if known else None


def _percent(part: int, whole: int) -> float | None:
    return 100 * part / whole if whole else None


class Evidence:
    """The latest of everything, in the order it was received.

    The windows are counts, not times, so that an alert does not clear because data has stopped.
    What happened once counts if it happened after `since`.
    """

    def __init__(self, survey: Survey, since: datetime) -> None:
        self.survey, self.since = survey, since
        self._window = window = survey.archive.settings.monitor.recent
        standings = sorted(survey.standings, key=lambda each: each.granule.received)
        receipts = sorted(survey.receipts.values(), key=lambda each: each.received)
        self._all_products = [each.product for each in standings if each.product]
        self.products = self._all_products[-window:]
        self.standings = [each for each in standings if each.state != "waiting"][-window:]
        self.receipts = [each for each in receipts if each.account][-window:]

    @cached_property
    def drift(self) -> Drift | None:
        return latest_drift(self.survey, self.since)

    def silence_hours(self) -> float:
        last = self.survey.last_received or self.survey.timeline.activations[0].time
        return max((self.survey.time - last) / timedelta(hours=1), 0)

    def stuck(self) -> int:
        return sum(each.state in ("failed", "held") for each in self.survey.standings)

    def quarantined(self) -> int:
        files = self.survey.archive.quarantine.all().values()
        return sum(each.received > self.since for each in files)

    def psnr_drop_db(self) -> float | None:
        """A young archive compares its later half with its earlier."""
        products = self._all_products[-self._window * (BASELINE_WINDOWS + 1) :]
        if len(products) < 2 * MIN_PRODUCTS_COMPARED:
            return None
        count = min(self._window, len(products) // 2)
        before, now = median_psnr_db(products[:-count]), median_psnr_db(products[-count:])
        return None if before is None or now is None else max(before - now, 0)

    def calibrations_refused(self) -> int:
        latest_first = reversed(pending_estimates(self.survey))
        return len({each.start for each in takewhile(lambda each: each.problems, latest_first)})

    def calibration_age_days(self) -> float | None:
        entry = self.survey.timeline.at(self.survey.time)
        if entry is None or entry.nominal:
            return None
        return (self.survey.time - (entry.valid_from or entry.time)) / timedelta(days=1)


@dataclass(frozen=True)
class Check:
    """`measure` gives None while there is too little data. `finding` takes the figure as text."""

    name: AlertName
    setting: str
    title: str
    unit: str
    measure: Callable[[Evidence], float | None]
    finding: str
    remedy: str


CHECKS = (
    Check(
        "silence", "silence_hours", "Silence", "h",
        Evidence.silence_hours,
        "No new data for {}",
        "Look at the inbox, then ask the station.",
    ),
    Check(
        "backlog", "backlog", "Backlog", "",
        lambda seen: seen.survey.backlog + seen.survey.files_waiting,
        "Granules and files that wait: {}",
        "Check that process runs, and that it keeps up.",
    ),
    Check(
        "stuck", "stuck", "Failed or held", "",
        Evidence.stuck,
        "Granules that are failed or held: {}",
        "`cubeloom status` gives each one's reason.",
    ),
    Check(
        "quarantine", "quarantine", "Quarantined", "",
        Evidence.quarantined,
        "Files quarantined lately: {}",
        "`cubeloom status` gives each one's reason.",
    ),
    Check(
        "packet_loss", "packet_loss_percent", "Packet loss", "%",
        lambda seen: packet_loss_percent(seen.standings),
        "Recent granules lack {} of their packets",
        "Ask the station to replay what `cubeloom status` lists.",
    ),
    Check(
        "crc_rate", "crc_rate_percent", "CRC errors", "%",
        lambda seen: crc_rate_percent(seen.receipts),
        "{} of the packets in recent deliveries are damaged",
        "Have the station check its link and its file transfer.",
    ),
    Check(
        "saturation", "saturation_percent", "Saturation", "%",
        lambda seen: saturation_percent(seen.products),
        "{} of the samples in recent products are saturated",
        "Look for glint or fires; otherwise have the exposure or gain lowered.",
    ),
    Check(
        "fallback_rate", "fallback_rate_percent", "Fall-backs", "%",
        lambda seen: fallback_rate_percent(seen.products),
        "{} of recent products fell back to another method",
        "`cubeloom reprocess --dry-run` says why; remove the cause and reprocess.",
    ),
    Check(
        "psnr_drop", "psnr_drop_db", "PSNR fall", "dB",
        Evidence.psnr_drop_db,
        "The estimated PSNR has fallen by {}",
        "Compare the quicklooks; if the scenes are as before, calibrate.",
    ),
    Check(
        "calibration_age", "calibration_age_days", "Calibration age", "d",
        Evidence.calibration_age_days,
        "The calibration set in force is {} old",
        "Have a calibration sequence acquired, then run `cubeloom calibrate --activate`.",
    ),
    Check(
        "calibration_refused", "calibration_refused", "Refused sets", "",
        Evidence.calibrations_refused,
        "Calibration sequences in a row that gave no sound set: {}",
        "`cubeloom calibrate` says why.",
    ),
    Check(
        "calibration_drift", "calibration_drift_percent", "Response drift", "%",
        lambda seen: seen.drift.response_percent if seen.drift else None,
        "The latest calibration moves a band's response by {}",
        "Review the set, activate it, and reprocess.",
    ),
    Check(
        "blur_drift", "blur_drift_micro_pixels", "Blur drift", "px",
        lambda seen: seen.drift.blur_micro_pixels if seen.drift else None,
        "The latest calibration moves a band's blur by {}",
        "Review the set, activate it, and reprocess.",
    ),
    Check(
        "nominal_calibration", "nominal_calibration", "On nominal set", "",
        lambda seen: sum(each.nominal_calibration for each in seen.products),
        "Recent products on the nominal calibration: {}",
        "Activate a measured set that covers them, and reprocess.",
    ),
)  # fmt: skip
