"""Process and reprocess, written once; a runner decides where their steps execute."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import ParamSpec, TypeVar

from cubeloom.archive.archive import Archive
from cubeloom.archive.catalogue import update_catalogue
from cubeloom.archive.planning import Choices, Order, Plan, Planner
from cubeloom.archive.times import Period
from cubeloom.flows.ingest import Ingested, ingest
from cubeloom.flows.product import NEW_DATA_LOCK, Outcome, make_product, remake_product
from cubeloom.flows.progress import report_progress

P = ParamSpec("P")
T = TypeVar("T")
ProductStep = Callable[[str, Order], Outcome]


class ProcessOptions(Choices, frozen=True):
    """`wait` is for scheduled runs: partial granules get their set time to become whole."""

    files: Sequence[str] = ()
    prefix_bytes: int | None = None
    wait: bool = False


class ReprocessOptions(Choices, frozen=True):
    """Only granules that start from `since` and before `until`, and are in `granules` if given."""

    since: datetime | None = None
    until: datetime | None = None
    granules: Sequence[str] = ()


@dataclass(frozen=True)
class RunReport:
    """`left` gives the reason for each granule that needs a product and was not tried."""

    ingested: Sequence[Ingested]
    outcomes: Sequence[Outcome]
    left: dict[str, str]

    @property
    def made(self) -> int:
        return sum(outcome.result == "made" for outcome in self.outcomes)

    @property
    def failures(self) -> int:
        results = [each.result for each in self.ingested] + [each.result for each in self.outcomes]
        return results.count("failed")

    def summary(self) -> str:
        files = sum(each.result == "ingested" for each in self.ingested)
        return f"Files ingested: {files}. Products made: {self.made}. Failures: {self.failures}."


class Runner:
    """Runs steps here, one after the other."""

    def call(self, step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return step(*args, **kwargs)

    def each(self, step: ProductStep, location: str, orders: list[Order]) -> Iterator[Outcome]:
        """One outcome for each order, as they finish."""
        return (step(location, order) for order in orders)


def process(location: str, options: ProcessOptions, runner: Runner | None = None) -> RunReport:
    """Ingest what has arrived, then make every product that is due."""
    runner = runner or Runner()
    with Archive.open(location).storage.workspace.lock(NEW_DATA_LOCK, shared=True):
        ingested = runner.call(ingest, location, options.files, options.prefix_bytes)
        outcomes: list[Outcome] = []
        # Look again afterwards: a run that ingested more meanwhile has left those granules to us.
        while True:
            plan = runner.call(plan_new_data, location, options)
            tried = {outcome.order.name for outcome in outcomes}
            orders = [order for order in plan.orders if order.name not in tried]
            if not orders:
                break
            outcomes += _carry_out(orders, make_product, location, runner)
        runner.call(publish_catalogue, location)
    unmade = {outcome.order.granule.granule_id for outcome in outcomes if not outcome.product}
    left = {name: reason for name, reason in plan.left.items() if name not in unmade}
    return RunReport(ingested, outcomes, left)


def reprocess(location: str, options: ReprocessOptions, runner: Runner | None = None) -> RunReport:
    """Remake the products that are out of date, from the stored granules."""
    runner = runner or Runner()
    plan = runner.call(plan_outdated, location, options)
    outcomes = _carry_out(plan.orders, remake_product, location, runner)
    runner.call(publish_catalogue, location)
    return RunReport([], outcomes, plan.left)


def plan_new_data(location: str, options: ProcessOptions) -> Plan:
    return Planner(Archive.open(location), options).new_data(options.wait)


def plan_outdated(location: str, options: ReprocessOptions, dry_run: bool = False) -> Plan:
    period = Period.parse(options.since, options.until, ("--since", "--until"))
    archive = Archive.open(location, only_looking=dry_run)
    return Planner(archive, options).outdated(period, options.granules)


def publish_catalogue(location: str) -> None:
    update_catalogue(Archive.open(location))


def _carry_out(
    orders: list[Order], step: ProductStep, location: str, runner: Runner
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    if orders:
        report_progress("Making products", 0, len(orders))
        for outcome in runner.each(step, location, orders):
            outcomes.append(outcome)
            report_progress("Making products", len(outcomes), len(orders))
    return sorted(outcomes, key=lambda outcome: (outcome.order.granule.start, outcome.order.name))
