"""The runs as Prefect flows. Prefect launches and shows; it holds no state that we need."""

from collections.abc import Callable, Iterator
from typing import Any

from prefect import flow, get_run_logger, runtime, task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.states import Completed, Failed
from prefect.task_runners import ThreadPoolTaskRunner

from cubeloom.archive.planning import Order
from cubeloom.archive.times import format_time
from cubeloom.flows import runs
from cubeloom.flows.prefect_session import result_of
from cubeloom.flows.product import Outcome
from cubeloom.flows.runs import P, ProcessOptions, ProductStep, ReprocessOptions, RunReport, T


def run_name() -> str:
    """Such as `process mission 2026-03-01T12:00:00Z`, for a flow with an `archive` parameter."""
    run = runtime.flow_run
    archive = str(run.parameters["archive"]).rpartition("/")[2]
    name = f"{run.flow_name} {archive} {format_time(run.scheduled_start_time)}"
    return name.replace("{", "{{").replace("}", "}}")  # Prefect formats the name once more.


@flow(name="process", flow_run_name=run_name, persist_result=False)
def process_flow(archive: str, options: ProcessOptions | None = None) -> State[RunReport]:
    """Ingest what has arrived, then make every product that is due."""
    return _conclude(runs.process(archive, options or ProcessOptions(), PrefectRunner()))


@flow(name="reprocess", flow_run_name=run_name, persist_result=False)
def reprocess_flow(archive: str, options: ReprocessOptions | None = None) -> State[RunReport]:
    """Remake the products whose calibration, model or settings are out of date."""
    return _conclude(runs.reprocess(archive, options or ReprocessOptions(), PrefectRunner()))


@task(
    name="product",
    task_run_name="product {order.name}",
    cache_policy=NO_CACHE,
    persist_result=False,
)
def _product_task(step: ProductStep, location: str, order: Order) -> State[Outcome]:
    outcome = step(location, order)
    if outcome.result == "failed":
        return Failed(message=outcome.reason, data=outcome)
    return Completed(message=f"{outcome.result} {outcome.reason}".strip(), data=outcome)


class PrefectRunner(runs.Runner):
    """Runs each step as a task: in this thread, unless the flow was given another task runner."""

    def call(self, step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        name = step.__name__.replace("_", " ")
        as_task = task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)
        return as_task(step)(*args, **kwargs)

    def each(self, step: ProductStep, location: str, orders: list[Order]) -> Iterator[Outcome]:
        context = FlowRunContext.get()
        if context is None or isinstance(context.task_runner, ThreadPoolTaskRunner):
            for order in orders:
                yield _outcome(_product_task(step, location, order, return_state=True))
        else:
            from cubeloom.flows.cluster import gather

            futures: list[Any] = [_product_task.submit(step, location, order) for order in orders]
            yield from gather(location, [each.wrapped_future for each in futures], orders, _outcome)


def _outcome(state: State[Any]) -> Outcome:
    return result_of(state, Outcome)


def _conclude(report: RunReport) -> State[RunReport]:
    logger = get_run_logger()
    for file in report.ingested:
        logger.info("%s %s: %s", file.result, file.file_name, file.detail)
    for granule_id, reason in report.left.items():
        logger.info("%s: %s", granule_id, reason)
    if report.outcomes:
        rows = [outcome.to_row() for outcome in report.outcomes]
        create_table_artifact(rows, key="cubeloom-quality", description=report.summary())
    if changes := [row for outcome in report.outcomes for row in outcome.change_rows()]:
        create_table_artifact(changes, key="cubeloom-changes", description="Each band's change")
    return (Failed if report.failures else Completed)(message=report.summary(), data=report)
