"""One HTML page with no script and no link to anything else. Every list in it has a bound."""

import base64
import io
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from statistics import fmean

import humanize
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from PIL import Image

from cubeloom import __version__
from cubeloom.archive.alerts import standing as standing_alerts
from cubeloom.archive.archive import Archive
from cubeloom.archive.calibration_diff import band_figures
from cubeloom.archive.calibrations import LedgerEntry
from cubeloom.archive.health import Health, quantity
from cubeloom.archive.records import Product
from cubeloom.archive.report.trends import Trends
from cubeloom.archive.survey import Survey
from cubeloom.archive.times import Period
from cubeloom.products import quicklook

MAX_ROWS = 20
THUMBNAIL_PIXELS = 320
_URGENCY = {"failed": 0, "held": 1, "due": 2, "waiting": 3, "partial": 4}


@dataclass(frozen=True)
class SetRow:
    """A calibration set, averaged over its bands."""

    entry: LedgerEntry
    alpha: float
    beta: float
    blur_sigma: float


def render_report(archive: Archive, period: Period, granules: int) -> str:
    """Health is as of now; `period` narrows the trends and the pictures."""
    survey = Survey(archive)
    health, history = Health(survey), archive.alerts.history()
    chosen = [each for each in survey.standings if each.granule.start in period]
    made = [each for each in chosen if each.product]
    made.sort(key=lambda each: each.granule.has_likely_time)
    unfinished = [each for each in reversed(survey.standings) if each.state in _URGENCY]
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"quantity": quantity, "when": _when, "prose": _prose}
    return environment.get_template("page.html").render(
        archive=archive,
        survey=survey,
        health=health,
        period=period,
        max_rows=MAX_ROWS,
        version=__version__,
        legend=quicklook,
        ago=lambda time: humanize.naturaltime(survey.time - time),
        alerts=health.alerts,
        raised=standing_alerts(history),
        history=history[::-1],
        trends=Trends(survey, chosen) if chosen else None,
        unfinished=sorted(unfinished, key=lambda each: _URGENCY[each.state]),
        products=len(made),
        gallery=made[::-1][:granules],
        picture=partial(_picture, archive),
        sets=[_set_row(archive, entry) for entry in survey.timeline.active[::-1][:MAX_ROWS]],
        quarantined=sorted(archive.quarantine.all().values(), key=lambda q: q.received)[::-1],
    )


def _picture(archive: Archive, product: Product, kind: quicklook.Kind) -> str | None:
    """A data URL; None if the file is gone or damaged, which must not cost the whole page."""
    try:
        stored = archive.storage.read(f"{product.folder}/{quicklook.FILE_NAMES[kind]}")
        image = Image.open(io.BytesIO(stored)).convert("RGB")
    except (OSError, SyntaxError):  # Pillow raises the latter for a broken chunk header.
        return None
    # Shrinking would lose a single flagged pixel, and lossy coding would change its colour.
    exact = kind == "coverage"
    if not exact:
        image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    image.save(encoded := io.BytesIO(), "WEBP", lossless=exact, quality=70)
    return f"data:image/webp;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _set_row(archive: Archive, entry: LedgerEntry) -> SetRow:
    calibration = archive.calibrations.load(entry, archive.instrument)
    figures = band_figures(calibration, archive.instrument.side)
    blur_sigma = fmean([*figures["blur_sigma_y"], *figures["blur_sigma_x"]])
    return SetRow(entry, fmean(calibration.alpha), fmean(calibration.beta), blur_sigma)


def _when(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M}"


def _prose(text: str) -> Markup:
    """A message with its `commands` set as code; all of it stays text."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return escape(text)
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if i % 2 else part for i, part in enumerate(parts))
