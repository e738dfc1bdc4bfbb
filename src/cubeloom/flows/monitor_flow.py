"""The monitor as a Prefect flow, which also sends each change of an alert as an event."""

import asyncio

from prefect import flow, get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.client.schemas.objects import State
from prefect.events import Event, Resource
from prefect.events.clients import get_events_client
from prefect.states import Completed, Failed

from cubeloom.flows.monitor import MonitorReport, Notice, monitor
from cubeloom.flows.orchestration import run_name


@flow(name="monitor", flow_run_name=run_name, persist_result=False)
def monitor_flow(archive: str) -> State[MonitorReport]:
    """Compare the archive's figures with their limits; raise and clear alerts."""
    report = monitor(archive, {"prefect": lambda notice: asyncio.run(_emit(notice))})
    for change in report.changes:
        get_run_logger().warning("%s", change.text)
    if report.changes:
        rows = [{"alert": alert.name, "message": alert.message} for alert in report.alerts]
        create_table_artifact(rows, key="cubeloom-alerts", description=report.summary())
    message = " ".join([report.summary(), *report.problems])
    return (Failed if report.problems else Completed)(message=message, data=report)


async def _emit(notice: Notice) -> None:
    """Wait until the server has the event. `emit_event` would only queue it, and may lose it."""
    resource = {
        "prefect.resource.id": f"cubeloom.alert.{notice['key']}",
        "prefect.resource.name": notice["name"],
        "cubeloom.archive": notice["archive"],
    }
    event = Event(
        id=notice["id"],
        event=f"cubeloom.alert.{notice['action']}",
        occurred=notice["time"],
        resource=Resource(resource),
        payload=notice,
    )
    async with get_events_client(checkpoint_every=1) as client:
        await client.emit(event)
