"""Calibrate: from a stored sequence to a set, its report and its activation."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from cubeloom.archive.archive import Archive
from cubeloom.archive.calibrations import SET_FILE
from cubeloom.archive.estimates import REPORT_FILE, Estimate
from cubeloom.archive.records import COUNTS_STORE, StoredGranule
from cubeloom.archive.survey import newest
from cubeloom.archive.times import Period, format_time, now
from cubeloom.errors import InputError
from cubeloom.flows.ingest import Ingested, ingest
from cubeloom.flows.progress import report_progress
from cubeloom.flows.runs import Runner
from cubeloom.formats.digests import file_sha256

if TYPE_CHECKING:
    from cubeloom.instrument.estimation.sets import Estimation

SETS_IN_TREND = 24


class CalibrateOptions(BaseModel, frozen=True):
    """`sequence` is the start of an id; by default the newest is taken, of `files` if given.

    A `scheduled` run leaves the inbox to `process`, and acts only on a sequence that is new.
    """

    activate: bool = False
    files: Sequence[str] = ()
    sequence: str | None = None
    scheduled: bool = False


@dataclass(frozen=True)
class CalibrateReport:
    """`figures` has a row for each band of the set."""

    result: Literal["idle", "estimated", "activated", "refused"]
    summary: str
    estimate: Estimate | None = None
    figures: Sequence[dict[str, str]] = ()
    ingested: Sequence[Ingested] = ()


def calibrate(
    location: str, options: CalibrateOptions, runner: Runner | None = None
) -> CalibrateReport:
    """Estimate a set from a sequence and, if asked and sound, put it in force from that time."""
    runner, archive = runner or Runner(), Archive.open(location)
    ingested = [] if options.scheduled else runner.call(ingest, location, options.files, None)
    with archive.storage.workspace.lock("calibrate"):
        if options.scheduled and (why := _nothing_new(archive, options)):
            return CalibrateReport("idle", why)
        sequence = _choose(archive, options, ingested)
        report_progress("Estimating")
        estimate, figures = runner.call(estimate_set, location, sequence)
        subject = f"Calibration set {estimate.calibration_id} from sequence {sequence.granule_id}"
        if estimate.problems:
            summary = f"sequence {sequence.granule_id}: refused: {'; '.join(estimate.problems)}."
            return CalibrateReport("refused", summary, estimate, figures, ingested)
        if not options.activate:
            summary = f"{subject} is sound; --activate puts it in force."
            return CalibrateReport("estimated", summary, estimate, figures, ingested)
        runner.call(activate_set, location, estimate)
    summary = f"{subject} is valid from {format_time(sequence.start)}."
    return CalibrateReport("activated", summary, estimate, figures, ingested)


def estimate_set(location: str, sequence: StoredGranule) -> tuple[Estimate, list[dict[str, str]]]:
    """Fit the sequence and keep the result, good or bad. The same result is kept only once."""
    from cubeloom.instrument.estimation.report import figures_table

    archive = Archive.open(location)
    archive.check_editable_files()
    estimate = Estimate(sequence=sequence.name, start=sequence.start, made=now())
    try:
        estimation = _fit(archive, sequence)
        problems = estimation.problems(archive.settings.calibration.max_residual)
        verdict = {"calibration_id": estimation.calibration.digest, "problems": tuple(problems)}
    except InputError as error:
        estimation, verdict = None, {"problems": (str(error).rstrip("."),)}
    estimate = estimate.model_copy(update=verdict)
    if not archive.estimates.get(estimate.name):
        with archive.storage.draft() as draft:
            if estimation:
                _write_files(archive, sequence, estimate, estimation, draft.path)
            archive.estimates.publish(estimate.name, estimate, draft)
    figures = figures_table(estimation) if estimation else []
    return archive.estimates.all()[estimate.name], figures


def activate_set(location: str, estimate: Estimate) -> None:
    from cubeloom.instrument.calibration import parse_calibration

    archive = Archive.open(location)
    in_force = archive.calibrations.timeline().at(estimate.start)
    if in_force is None or in_force.calibration_id != estimate.calibration_id:
        source = f"sequence {estimate.sequence}"
        text = archive.estimates.read(estimate.name, SET_FILE).decode()
        calibration = parse_calibration(text, source, archive.instrument)
        period = Period(estimate.start)
        archive.calibrations.activate(calibration, archive.instrument, period, source=source)


def _sequences(archive: Archive) -> list[StoredGranule]:
    """Oldest first, but those with a wrong clock before all: one dated 2093 would stay newest."""
    found = newest(archive.sequences.all().values()).values()
    return sorted(found, key=lambda each: (each.has_likely_time, each.start, each.received))


def _choose(archive: Archive, options: CalibrateOptions, ingested: list[Ingested]) -> StoredGranule:
    for file in ingested:
        if file.named and file.result not in ("ingested", "duplicate"):
            cause = file.detail.removeprefix(f"{file.file_name}: ")
            raise InputError(f"{file.file_name}: {cause}")
    found = _sequences(archive)
    if options.files:
        receipts = filter(None, (archive.receipts.get(file_sha256(Path(f))) for f in options.files))
        delivered = {granule_id for receipt in receipts for granule_id in receipt.granules}
        found = [each for each in found if each.granule_id in delivered]
    if not found:
        raise InputError(
            f"{', '.join(options.files) or archive.location}: holds no calibration sequence. "
            "Name one's packet file, or put it in the inbox; "
            "`cubeloom simulate --calibration-run` writes one."
        )
    for each in reversed(found):
        if each.granule_id.startswith(options.sequence or ""):
            return each
    raise InputError(
        f"--sequence: no id starts with {options.sequence!r}. "
        f"The latest are {', '.join(each.granule_id for each in found[-5:])}."
    )


def _nothing_new(archive: Archive, options: CalibrateOptions) -> str:
    """A set that was ever activated is done with, so that a schedule never undoes a withdrawal."""
    if not (found := _sequences(archive)):
        return "No calibration sequence has arrived."
    sequence = found[-1]
    activated = {entry.calibration_id for entry in archive.calibrations.timeline().activations}
    for estimate in archive.estimates.all().values():
        done = estimate.problems or not options.activate or estimate.calibration_id in activated
        if estimate.sequence == sequence.name and done:
            return f"No sequence is newer than {sequence.granule_id}."
    deadline = sequence.received + timedelta(minutes=archive.settings.processing.wait_minutes)
    if sequence.packets_missing and now() < deadline:
        return f"Waiting until {format_time(deadline)} for the rest of {sequence.granule_id}."
    return ""


def _fit(archive: Archive, sequence: StoredGranule) -> "Estimation":
    import numpy as np

    from cubeloom.instrument.estimation.sets import estimate
    from cubeloom.instrument.granule import Slot, open_granule
    from cubeloom.instrument.sequence import SequencePlan

    if sequence.clock_problem:
        raise InputError(sequence.clock_problem)
    with archive.sequences.open(sequence.name) as folder:
        granule = open_granule(folder / COUNTS_STORE)
        plan = SequencePlan.flown_in(granule.acquisition, archive.instrument)
        counts, received = np.asarray(granule.counts[...]), granule.received() == Slot.RECEIVED
    held = archive.calibrations.in_force(sequence.start, archive.instrument)
    source_uncertainty = archive.settings.calibration.source_uncertainty
    return estimate(counts, received, plan, archive.instrument, held, source_uncertainty)


def _write_files(
    archive: Archive,
    sequence: StoredGranule,
    estimate: Estimate,
    estimation: "Estimation",
    folder: Path,
) -> None:
    from cubeloom.instrument.estimation.report import Provenance, render_report

    refused = " REFUSED:" if estimate.problems else ""
    note = f"estimated from sequence {sequence.granule_id}{refused} {'; '.join(estimate.problems)}"
    calibration = estimation.calibration.model_copy(update={"note": note.strip()})
    (folder / SET_FILE).write_text(calibration.to_toml(), encoding="utf-8")
    starts = {entry.valid_from for entry in archive.calibrations.timeline().active}
    earlier = sorted(start for start in starts if start and start < sequence.start)
    provenance = Provenance(
        sequence_id=sequence.granule_id,
        start=sequence.start,
        completeness=sequence.completeness,
        earlier_sets={
            start: archive.calibrations.in_force(start, archive.instrument)
            for start in earlier[-SETS_IN_TREND:]
        },
    )
    page = render_report(estimation, provenance, archive.settings.calibration.max_residual)
    (folder / REPORT_FILE).write_text(page, encoding="utf-8")
