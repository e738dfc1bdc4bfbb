"""How far the latest calibration found the instrument to have moved."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from cubeloom.archive.calibrations import SET_FILE, Timeline
from cubeloom.archive.estimates import Estimate
from cubeloom.archive.survey import Survey
from cubeloom.archive.times import Period

if TYPE_CHECKING:
    from cubeloom.instrument.calibration import Calibration

_BLUR_FIGURES = ("blur_sigma_y", "blur_sigma_x", "shift_y", "shift_x")


@dataclass(frozen=True)
class Drift:
    """The largest change in any band."""

    response_percent: float
    blur_micro_pixels: float


def latest_drift(survey: Survey, since: datetime) -> Drift | None:
    """From the set in force to a newer estimate; or, if it is new itself, from the one before."""
    archive, current = survey.archive, survey.timeline.at(survey.time)
    if current is None:
        return None
    earlier = Timeline(each for each in survey.timeline.active if each is not current)
    if sound := [each for each in pending_estimates(survey) if not each.problems]:
        from cubeloom.instrument.calibration import parse_calibration

        old = archive.calibrations.load(current, archive.instrument)
        text = archive.estimates.read(sound[-1].name, SET_FILE).decode()
        new = parse_calibration(text, sound[-1].folder, archive.instrument)
    elif current.time > since and (previous := earlier.at(survey.time)):
        old, new = (archive.calibrations.load(e, archive.instrument) for e in (previous, current))
    else:
        return None
    return drift_between(old, new, archive.instrument.side)


def pending_estimates(survey: Survey) -> list[Estimate]:
    """Those that were never activated and are newer than the set in force; oldest first."""
    activated = {entry.calibration_id for entry in survey.timeline.activations}
    current = survey.timeline.at(survey.time)
    newer = Period(current.valid_from if current else None)
    estimates = sorted(survey.archive.estimates.all().values(), key=lambda e: (e.start, e.made))
    return [e for e in estimates if e.start in newer and e.calibration_id not in activated]


def drift_between(old: "Calibration", new: "Calibration", side: int) -> Drift:
    """The response is the counts behind an off and an on mirror, as a share of the old on level.

    So it does not matter how a set divides it between the gain and the mirrors.
    """
    from cubeloom.archive.calibration_diff import band_figures

    before, after = band_figures(old, side), band_figures(new, side)
    old_scale, new_scale = (each["gain"] * each["throughput_mean"] for each in (before, after))
    changes = [abs(new_scale * after[key] - old_scale * before[key]) for key in ("alpha", "beta")]
    return Drift(
        100 * float(max((change / (old_scale * before["beta"])).max() for change in changes)),
        float(max(abs(after[key] - before[key]).max() for key in _BLUR_FIGURES)),
    )
