"""Where each granule stands: what should exist, less what does."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal, TypeVar

from cubeloom.archive.archive import Archive
from cubeloom.archive.calibrations import LedgerEntry
from cubeloom.archive.mask_sets import missing_masks
from cubeloom.archive.records import Attempt, Product, Receipt, Revision, StoredGranule
from cubeloom.archive.settings import KEYS_VARIABLE
from cubeloom.archive.times import format_time, now
from cubeloom.errors import InputError

State = Literal["waiting", "held", "due", "failed", "partial", "complete"]
MAX_GAPS_SHOWN = 5

R = TypeVar("R", bound=Revision)


def newest(revisions: Iterable[R]) -> dict[str, R]:
    """The highest revision of each granule, by its id."""
    return {each.granule_id: each for each in sorted(revisions, key=lambda each: each.revision)}


@dataclass(frozen=True)
class Standing:
    """A granule with its newest product, the set that now applies, and the tries since."""

    granule: StoredGranule
    product: Product | None
    calibration: LedgerEntry | None
    attempts: list[Attempt]
    state: State
    reason: str

    @property
    def needs_product(self) -> bool:
        return self.state not in ("complete", "partial")

    def to_json(self) -> dict[str, object]:
        return {
            "id": self.granule.granule_id,
            "state": self.state,
            "reason": self.reason or None,
            "completeness": self.granule.completeness,
            "revision": self.product and self.product.revision,
            "product": self.product and self.product.cube,
            "start": format_time(self.granule.start),
            "ask_again": self.granule.ask_again,
        }


class Survey:
    """The archive at one moment, from its indexes alone. `standings` run oldest first."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.time = now()
        self.products = newest(archive.products.all().values())
        self.granules = newest(archive.granules.all().values())
        self.timeline = archive.calibrations.timeline()
        self._processing = archive.settings.processing
        self._mask_digests = set(archive.masks.sets.all())
        self._key_problems: dict[str, str] = {}
        self._attempts: defaultdict[tuple[str, int], list[Attempt]] = defaultdict(list)
        for attempt in sorted(archive.attempts.all().values(), key=lambda each: each.time):
            self._attempts[attempt.granule_id, attempt.revision].append(attempt)

    @cached_property
    def standings(self) -> list[Standing]:
        in_order = sorted(self.granules.values(), key=lambda each: (each.start, each.granule_id))
        return [self._standing(granule) for granule in in_order]

    @property
    def backlog(self) -> int:
        """Granules that lack the product they should have."""
        return sum(standing.needs_product for standing in self.standings)

    @cached_property
    def files_waiting(self) -> int:
        """Files in the inbox, and deliveries that are kept but not ingested."""
        pending = set(self.archive.deliveries.names()) - self.receipts.keys()
        return len(self.archive.inbox_names()) + sum(
            map(bool, map(self.archive.deliveries.get, pending))
        )

    @cached_property
    def receipts(self) -> dict[str, Receipt]:
        return self.archive.receipts.all()

    @cached_property
    def last_received(self) -> datetime | None:
        """When a delivery last brought a granule something new."""
        return max((granule.received for granule in self.granules.values()), default=None)

    def hold_reason(self, granule: StoredGranule) -> str:
        """What the archive lacks to make this granule's product; empty if nothing."""
        if granule.kind != "packets":
            return ""
        if granule.clock_problem:
            return granule.clock_problem
        if granule.key_id:
            if problem := self._key_problem(granule.key_id):
                return problem
        elif granule.mask_digest not in self._mask_digests:
            return missing_masks(granule.mask_digest)
        if self.timeline.at(granule.start) is None:
            return (
                f"no calibration set is valid at {format_time(granule.start)}. "
                "Add one with `cubeloom calibration add`."
            )
        return ""

    def _standing(self, granule: StoredGranule) -> Standing:
        product = self.products.get(granule.granule_id)
        calibration = self.timeline.at(granule.start) if granule.kind == "packets" else None
        inputs = (granule.digest, calibration.calibration_id if calibration else "")
        attempts = [
            attempt
            for attempt in self._attempts.get((granule.granule_id, next_revision(product)), ())
            if (attempt.recipe.packets, attempt.recipe.calibration_id) == inputs
        ]
        return Standing(
            granule, product, calibration, attempts, *self._state(granule, product, attempts)
        )

    def _state(
        self, granule: StoredGranule, product: Product | None, attempts: list[Attempt]
    ) -> tuple[State, str]:
        need = self._need(granule, product)
        if not need:
            notes = [gaps(granule)] if granule.completeness < 1 else []
            if attempts and attempts[-1].outcome != "unchanged":
                notes.append(f"reprocessing failed: {attempts[-1].reason}")
            return "partial" if granule.completeness < 1 else "complete", "; ".join(notes)
        if reason := self.hold_reason(granule):
            return "held", reason
        if granule.completeness == 0:
            return "waiting", f"no readings have arrived; {gaps(granule)}"
        if attempts and attempts[-1].outcome == "held":
            return "held", attempts[-1].reason
        if attempts:
            return "failed", f"{attempts[-1].reason} ({self._tries(attempts)})"
        deadline = granule.received + timedelta(minutes=self._processing.wait_minutes)
        if granule.completeness < 1 and self.time < deadline and not _made_of(product, granule):
            return "waiting", f"until {format_time(deadline)}; {gaps(granule)}"
        return "due", need

    def _need(self, granule: StoredGranule, product: Product | None) -> str:
        if product is None:
            return "no product yet"
        if not _made_of(product, granule):
            return "new packets" if granule.kind == "packets" else "a new measurement file"
        used = product.recipe.calibration_id
        if used and not self.timeline.covers(used, granule.start):
            return f"calibration set {used} was withdrawn"
        return ""

    def _tries(self, attempts: list[Attempt]) -> str:
        last, limit = attempts[-1], self._processing.max_attempts
        count = sum((each.recipe, each.device) == (last.recipe, last.device) for each in attempts)
        if count < limit:
            return f"attempt {count} of {limit}"
        return f"tried {count} times; remove the cause, then run `cubeloom process --retry`"

    def _key_problem(self, key_id: str) -> str:
        from cubeloom.instrument.keys import find_key

        if key_id not in self._key_problems:
            try:
                found = find_key(key_id, self._processing.key_path)
                self._key_problems[key_id] = "" if found else missing_key(key_id)
            except InputError as error:
                self._key_problems[key_id] = f"mask key {key_id} is missing, and {error}"
        return self._key_problems[key_id]


def next_revision(newest: Revision | None) -> int:
    return newest.revision + 1 if newest else 1


def missing_key(key_id: str) -> str:
    return (
        f"mask key {key_id} is missing, or the key at hand is another. Put its *.key file in the "
        f"folder that {KEYS_VARIABLE} or the setting processing.key_folder names."
    )


def _made_of(product: Product | None, granule: StoredGranule) -> bool:
    return product is not None and product.recipe.packets == granule.digest


def gaps(granule: StoredGranule) -> str:
    """What a partial granule lacks."""
    missing, notes = granule.ask_again, []
    if missing:
        more = len(missing) - MAX_GAPS_SHOWN
        rest = f" and {more} more (`status --json` lists all)" if more > 0 else ""
        notes.append(f"ask again for {', '.join(missing[:MAX_GAPS_SHOWN])}{rest}")
    if granule.packets_in_conflict:
        notes.append(
            f"packets in conflict, of which no copy is used: {granule.packets_in_conflict}"
        )
    return "; ".join(notes)
