"""Calibrate as a Prefect flow."""

from prefect import flow
from prefect.artifacts import create_table_artifact
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from cubeloom.flows.calibrate import CalibrateOptions, CalibrateReport, calibrate
from cubeloom.flows.orchestration import PrefectRunner, run_name


@flow(name="calibrate", flow_run_name=run_name, persist_result=False)
def calibrate_flow(archive: str, options: CalibrateOptions | None = None) -> State[CalibrateReport]:
    """Estimate a calibration set from the newest sequence."""
    report = calibrate(archive, options or CalibrateOptions(), PrefectRunner())
    if figures := list(report.figures):
        create_table_artifact(figures, key="cubeloom-calibration", description=report.summary)
    ended = Failed if report.result == "refused" else Completed
    return ended(message=report.summary, data=report)
