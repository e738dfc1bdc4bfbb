"""Start a run the way the user chose: with or without Prefect, here or on Dask."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from cubeloom.archive.archive import Archive
from cubeloom.flows import cluster, runs
from cubeloom.flows.prefect_session import prefect_session, result_of
from cubeloom.flows.progress import report_progress
from cubeloom.flows.runs import ProcessOptions, ReprocessOptions, RunReport


@dataclass(frozen=True)
class Execution:
    """`dask` is a scheduler's address, or `local` for a cluster of `workers` on this machine."""

    direct: bool = False
    dask: str | None = None
    workers: int | None = None


def launch(
    location: str, options: ProcessOptions | ReprocessOptions, execution: Execution
) -> RunReport:
    """Run process or reprocess, as the options' type says. Bad input is refused first."""
    archive = Archive.open(location)
    archive.check_editable_files()
    options.check()
    with ExitStack() as running:
        if not execution.direct:
            report_progress("Starting Prefect")
            running.enter_context(prefect_session())
        client = None
        if address := execution.dask or (execution.workers and cluster.LOCAL):
            report_progress("Connecting to Dask")
            client = running.enter_context(cluster.dask_client(address, execution.workers))
        if execution.direct:
            runner = cluster.DaskRunner(client) if client else runs.Runner()
            if isinstance(options, ProcessOptions):
                return runs.process(archive.location, options, runner)
            return runs.reprocess(archive.location, options, runner)

        from cubeloom.flows.orchestration import process_flow, reprocess_flow

        flow: Any = process_flow if isinstance(options, ProcessOptions) else reprocess_flow
        if client:
            flow = flow.with_options(task_runner=cluster.task_runner(client))
        return result_of(flow(archive.location, options, return_state=True), RunReport)
