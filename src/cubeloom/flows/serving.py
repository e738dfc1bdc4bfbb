"""Run an archive's deployments on their schedules, until a signal says to stop."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import PrefectClient
from prefect.runner import Runner
from prefect.settings import get_current_settings
from prefect.states import Cancelled

from cubeloom.archive.archive import Archive
from cubeloom.archive.times import now
from cubeloom.errors import CubeloomError
from cubeloom.flows import cluster
from cubeloom.flows.deployments import Deployment, deployments_of
from cubeloom.flows.orchestration import process_flow, reprocess_flow
from cubeloom.flows.prefect_session import check_server

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def serve(archive: Archive, port: int, dask: str | None, ready: Callable[[str], None]) -> None:
    """Use the configured server, or start one. `ready` is given its address when runs can start."""
    deployments = deployments_of(archive)
    with ExitStack() as running:
        if dask:
            task_runner = cluster.task_runner(
                running.enter_context(cluster.dask_client(dask, None))
            )
            deployments = [
                replace(each, flow=each.flow.with_options(task_runner=task_runner))
                if each.flow in (process_flow, reprocess_flow)
                else each
                for each in deployments
            ]
        address = running.enter_context(_server(port))
        try:
            asyncio.run(_run(deployments, lambda: ready(address)))
        except httpx.HTTPError as error:
            raise CubeloomError(
                f"{address}: the Prefect server did not take the deployments ({error}). "
                "Check its log, and PREFECT_API_AUTH_STRING or PREFECT_API_KEY."
            ) from error


@contextmanager
def _server(port: int) -> Iterator[str]:
    settings = get_current_settings()
    if not settings.api.url:
        from cubeloom.flows.local_server import local_server

        with local_server(port) as address:
            yield address
        return
    check_server(settings.api.url, "unset the variable to have one started here")
    yield settings.ui_url or settings.api.url


async def _run(deployments: list[Deployment], ready: Callable[[], None]) -> None:
    """Each flow has its own runner with one slot, so a long run holds up only its own next tick.

    Unlike a concurrency limit on the server, such a slot is not kept by a run that was killed.
    """
    runners = [
        Runner(each.flow.name, limit=1, pause_on_shutdown=False, prefetch_seconds=0)
        for each in deployments
    ]
    ids = [
        await runner.aadd_flow(
            each.flow, each.name, parameters=each.parameters, schedules=each.schedules
        )
        for runner, each in zip(runners, deployments, strict=True)
    ]
    async with get_client() as client:
        await _skip_late_ticks(client, ids)
        tasks = [asyncio.create_task(runner.start()) for runner in runners]
        skipping = asyncio.create_task(_keep_skipping(client, ids))
        while not all(each.started for each in runners) and not any(t.done() for t in tasks):
            await asyncio.sleep(0.05)
        # Only now: each runner installs a handler that would stop it alone.
        stop = asyncio.Event()
        for number in STOP_SIGNALS:
            if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # nohup
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        ready()
        stopping = asyncio.create_task(stop.wait())
        await asyncio.wait([stopping, skipping, *tasks], return_when=asyncio.FIRST_COMPLETED)
        skipping.cancel()
        await asyncio.gather(*(runner.astop() for runner in runners if runner.started))
        results = await asyncio.gather(skipping, *tasks, return_exceptions=True)
    if not stop.is_set():
        cause = next((each for each in results if isinstance(each, Exception)), None)
        raise CubeloomError(
            f"{client.api_url}: lost the Prefect server; the log above says how. "
            "Start `cubeloom serve` again when it answers; nothing is lost."
        ) from cause


async def _keep_skipping(client: PrefectClient, ids: list[UUID]) -> None:
    while True:
        await asyncio.sleep(get_current_settings().runner.poll_frequency)
        with suppress(httpx.HTTPError):  # The runners decide when the server counts as lost.
            await _skip_late_ticks(client, ids)


async def _skip_late_ticks(client: PrefectClient, ids: list[UUID]) -> None:
    """Every run does all that is due, so of a schedule's late ticks only the last is kept.

    Runs that people asked for may have other parameters, and all stay.
    """
    while True:  # The server answers a page at a time, oldest first.
        due = await client.get_scheduled_flow_runs_for_deployments(ids, now())
        ticks = [run for run in due if run.auto_scheduled]
        last = {run.deployment_id: run for run in ticks}
        if len(last) == len(ticks):
            return
        for run in ticks:
            if run is not last[run.deployment_id]:
                await client.set_flow_run_state(
                    run.id, Cancelled(name="Skipped", message="A later tick does this."), force=True
                )
