"""Make products on Dask, a granule to a task. The scheduler redoes a dead worker's work."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from cubeloom.archive.archive import Archive
from cubeloom.archive.planning import Order
from cubeloom.errors import InputError, require
from cubeloom.flows.product import Outcome, record_failure
from cubeloom.flows.runs import ProductStep, Runner

LOCAL = "local"
CONNECT_TIMEOUT_S = 10
# Dask's own probes run up to a thousand times a second, and its trimming makes every large array
# fault its pages in anew.
_LEAN_WORKERS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "500ms",
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


@contextmanager
def dask_client(address: str, workers: int | None) -> Iterator[Any]:
    """Connect to a scheduler; `local` starts one on loopback, with one-thread workers."""
    distributed = require("distributed", "dask", "--dask")
    if address == LOCAL:
        with (
            require("dask.config", "dask", "--dask").set(_LEAN_WORKERS),
            distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                memory_limit=None,
                silence_logs=logging.ERROR,
            ) as cluster,
            distributed.Client(cluster, set_as_default=False) as client,
        ):
            yield client
        return
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--dask: no Dask scheduler answers at {address} ({error}). "
            f"Check the address, or give `--dask {LOCAL}`."
        ) from error
    with client:
        yield client


def task_runner(client: Any) -> Any:
    """The same cluster, for a Prefect flow."""
    return require("prefect_dask", "dask", "--dask").DaskTaskRunner(
        address=client.scheduler.address
    )


class DaskRunner(Runner):
    """Dask without Prefect."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def each(self, step: ProductStep, location: str, orders: list[Order]) -> Iterator[Outcome]:
        futures = [self._client.submit(step, location, order, pure=False) for order in orders]
        return gather(location, futures, orders, lambda outcome: outcome)


def gather(
    location: str, futures: Sequence[Any], orders: Sequence[Order], unwrap: Callable[[Any], Outcome]
) -> Iterator[Outcome]:
    """Outcomes as they finish. A granule that kills worker after worker fails alone."""
    as_completed = require("distributed", "dask", "--dask").as_completed
    order_of = dict(zip(futures, orders, strict=True))
    for future in as_completed(futures, loop=futures[0].client.loop):
        try:
            yield unwrap(future.result())
        except Exception as error:
            yield record_failure(Archive.open(location), order_of[future], error)
