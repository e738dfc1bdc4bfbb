"""Which products to make: for new data, and for a changed calibration, model or setting."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from cubeloom.archive.archive import Archive
from cubeloom.archive.bundles import json_sha256
from cubeloom.archive.calibrations import LedgerEntry
from cubeloom.archive.records import Product, Recipe, StoredGranule, revision_name
from cubeloom.archive.survey import Standing, Survey, next_revision
from cubeloom.archive.times import Period
from cubeloom.errors import InputError
from cubeloom.products.identity import ALGORITHM_VERSION, DEVICES, METHODS, model_digest, model_path

# The rest of the instrument file only steers the simulator, the framing or the nominal set.
_INSTRUMENT_IN_PRODUCTS: Any = {
    "name": True,
    "side": True,
    "bands": True,
    "scan": True,
    "detector": {"adc_bits"},
}


@dataclass(frozen=True)
class Order:
    """One revision of one product, with all that a worker needs to know to make it."""

    granule: StoredGranule
    revision: int
    recipe: Recipe
    calibration: LedgerEntry | None
    previous: Product | None
    device: str
    model: Path | None
    fallback: bool
    reason: str

    @property
    def name(self) -> str:
        return revision_name(self.granule.granule_id, self.revision)


@dataclass
class Plan:
    """The orders, and the granules that need a product but cannot have one, with the reason."""

    orders: list[Order] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)


class Choices(BaseModel, frozen=True):
    """What a run may choose. None leaves it to the granule's last product, or to the settings.

    `retry` lifts the bound on attempts; `fallback` lets a named method give way to TV.
    """

    method: str | None = None
    device: str | None = None
    model: str | None = None
    fallback: bool = False
    retry: bool = False

    def check(self) -> None:
        for option, value, known in (
            ("--method", self.method, METHODS),
            ("--device", self.device, DEVICES),
        ):
            if value is not None and value not in known:
                raise InputError(f"{option}: {value!r} is unknown. Choose from {', '.join(known)}.")
        if self.model and not Path(self.model).is_file():
            raise InputError(f"{self.model}: no such model file. Check the path.")
        if self.model and self.method and not model_path(self.method, Path(self.model)):
            raise InputError(f"--model: {self.method} uses no model. Leave it out.")


class Planner:
    """Turns a survey into orders."""

    def __init__(self, archive: Archive, choices: Choices) -> None:
        choices.check()
        self._archive, self._choices = archive, choices
        self._processing = archive.settings.processing
        self._device = choices.device or self._processing.device
        self._model = Path(choices.model) if choices.model else self._processing.model_path
        self._model_digest = cache(lambda method: model_digest(method, self._model))
        self._uses_model = cache(lambda method: model_path(method, self._model) is not None)
        described = archive.instrument.model_dump(mode="json", include=_INSTRUMENT_IN_PRODUCTS)
        self._instrument_digest = json_sha256(described)[:16]

    def order(
        self,
        granule: StoredGranule,
        calibration: LedgerEntry | None,
        previous: Product | None,
        reason: str = "",
    ) -> Order:
        """The revision that would follow `previous` if it were made now."""
        usual = previous.recipe.method if previous else self._processing.method
        method = self._choices.method or usual
        uses_model = granule.kind != "cassi" and self._uses_model(method)
        recipe = Recipe(
            packets=granule.digest,
            calibration_id=calibration.calibration_id if calibration else "",
            method=method,
            settings=self._instrument_digest if granule.kind == "packets" else "",
            model=self._model_digest(method) if uses_model else "",
            algorithm_version=ALGORITHM_VERSION,
        )
        gave_way = previous and previous.fallback_reason and previous.recipe.method == method
        return Order(
            granule=granule,
            revision=next_revision(previous),
            recipe=recipe,
            calibration=calibration,
            previous=previous,
            device=self._device,
            model=self._model if uses_model else None,
            fallback=self._choices.fallback or bool(gave_way),
            reason=reason,
        )

    def new_data(self, wait: bool = False) -> Plan:
        """Products that are due; with `wait`, not those whose missing packets may still come."""
        survey, plan = Survey(self._archive), Plan()
        for standing in survey.standings:
            if standing.state == "waiting" and (wait or not standing.granule.completeness):
                plan.left[standing.granule.granule_id] = f"waiting: {standing.reason}"
            elif standing.needs_product:
                self._add(plan, survey, standing, self._next(standing), wait)
        # A granule that killed the last run, say by its size, must not starve the others.
        interrupted = self._archive.storage.workspace.was_interrupted
        plan.orders.sort(key=lambda order: interrupted(order.name))
        return plan

    def outdated(self, period: Period, granule_ids: Collection[str] = ()) -> Plan:
        """Products that differ from what would be made now, or that fell back; newest first."""
        survey, plan = Survey(self._archive), Plan()
        if unknown := sorted(set(granule_ids) - survey.granules.keys()):
            raise InputError(
                f"{self._archive.location}: holds no granule {unknown[0]!r}. "
                "Take an id from `cubeloom status`."
            )
        for standing in reversed(survey.standings):
            granule = standing.granule
            if granule_ids and granule.granule_id not in granule_ids:
                continue
            if standing.product and granule.start in period:
                order = self._next(standing)
                if reason := "; ".join(_changes(standing.product, order.recipe)):
                    self._add(plan, survey, standing, replace(order, reason=reason), False)
        return plan

    def _next(self, standing: Standing) -> Order:
        return self.order(standing.granule, standing.calibration, standing.product, standing.reason)

    def _add(
        self, plan: Plan, survey: Survey, standing: Standing, order: Order, scheduled: bool
    ) -> None:
        """Kills count only against scheduled runs: after a crash, a plain run always goes on."""
        granule_id, alike = standing.granule.granule_id, (order.recipe, order.device)
        tries = [
            each
            for each in standing.attempts
            if (each.recipe, each.device) == alike and (scheduled or each.outcome != "killed")
        ]
        unbounded = self._choices.retry or self._choices.fallback
        if hold := survey.hold_reason(standing.granule):
            plan.left[granule_id] = f"held: {hold}"
        elif len(tries) >= self._processing.max_attempts and not unbounded:
            plan.left[granule_id] = (
                f"waits for --retry, after {len(tries)} tries: {tries[-1].reason}"
            )
        else:
            plan.orders.append(order)


def _changes(product: Product, new: Recipe) -> Iterable[str]:
    old = product.recipe
    if old.calibration_id != new.calibration_id:
        yield f"calibration {old.calibration_id} -> {new.calibration_id or 'none'}"
    if old.method != new.method:
        yield f"method {old.method} -> {new.method}"
    elif old.model != new.model:
        yield f"model {old.model[:12] or 'none'} -> {new.model[:12] or 'none'}"
    if old.settings != new.settings:
        yield "settings changed: the instrument description"
    if old.algorithm_version != new.algorithm_version:
        yield f"algorithm version {old.algorithm_version} -> {new.algorithm_version}"
    if product.fallback_reason:
        yield f"fell back to {product.method}: {product.fallback_reason}"
