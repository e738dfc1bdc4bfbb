"""Kill a run, or fill its disk, before each write that it makes."""

import errno
import itertools
import os
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from cubeloom.archive.integrity import find_faults
from cubeloom.flows import product as product_step

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")

_listeners = []


def _on_audit_event(event, arguments):
    if not _listeners:
        return
    if event == "os.rename":
        _listeners[0](event, str(arguments[1]))
    elif event == "os.remove" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        _listeners[0](event, str(arguments[0]))


sys.addaudithook(_on_audit_event)


@contextmanager
def before_each_write(root, act):
    """Call `act(number)` before each distinct write under the archive, the first time it is made.

    The many files of one zarr store count as one step: none is visible before its bundle is.
    """
    seen, numbers = set(), itertools.count()

    def listen(event, path):
        if path.startswith(str(root)) and "/locks/" not in path:
            step = (event, re.sub(r"(\.zarr/).*|\w+(\.png)$", r"\1\2", path))
            if step not in seen:
                seen.add(step)
                act(next(numbers))

    _listeners.append(listen)
    try:
        yield
    finally:
        _listeners.clear()


def dies(run):
    """Whether `run`, in a child process, ends by SIGKILL."""
    if (child := os.fork()) == 0:
        try:
            run()
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


def kill(station, step):
    def run():
        with before_each_write(station.root, lambda n: n == step and os.kill(os.getpid(), 9)):
            station.process()

    return dies(run)


def fill_the_disk(station, step):
    refused = []

    def refuse(number):
        if number >= step:
            refused.append(number)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with before_each_write(station.root, refuse), suppress(OSError):
        station.process()
    return bool(refused)


def visible_state(root):
    """What a reader or the next run can see, and whether unfinished files lie about."""
    paths = {path.relative_to(root) for path in root.rglob("*") if path.is_file()}
    unfinished = {path for path in paths if path.parts[0] == ".work"}
    return frozenset(paths - unfinished), any(".zarr" in str(path) for path in unfinished)


@pytest.mark.parametrize("interrupt", [kill, fill_the_disk])
def test_the_next_run_completes_what_was_cut_short_at_any_write(station, processed, interrupt):
    expected = processed().cube().radiance
    packets = station.packets()
    station.drop("pass.bin", packets)
    station.drop("junk.bin", [b"no packets here"])

    recovered = set()
    for step in itertools.count():
        trial = station.copy(f"step {step}")
        if not interrupt(trial, step):
            break
        if (state := visible_state(trial.root)) in recovered:
            continue
        recovered.add(state)
        assert not find_faults(trial.archive, lambda *progress: None), step
        made_before = len(trial.archive.products.names())

        report = trial.process()

        archive = trial.archive
        assert (report.failures, made_before + report.made) == (0, 1), step
        assert trial.states() == [("complete", 1)], step
        np.testing.assert_array_equal(trial.cube().radiance, expected)
        [receipt] = archive.receipts.all().values()
        assert receipt.account.packets["accepted"] == len(packets), step
        kept = (archive.deliveries, archive.quarantine, archive.granules)
        assert [len(each.names()) for each in kept] == [1, 1, 1], step
        assert not archive.inbox_names() + archive.storage.names(".work/scratch"), step
        assert archive.products.names()[0] in (trial.root / "catalog.json").read_text(), step
    assert step > 25
    assert len(recovered) > 10


def test_a_granule_that_kills_runs_goes_last_and_scheduled_runs_give_it_up(station, monkeypatch):
    write_product = product_step.write_product

    def die_on_the_first_day(archive, order, draft):
        if order.granule.start.day == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return write_product(archive, order, draft)

    for day in (1, 2):
        station.drop(f"{day}.bin", station.packets(day))
    with monkeypatch.context() as patch:
        patch.setattr(product_step, "write_product", die_on_the_first_day)
        deaths = [dies(lambda: station.process(wait=True)) for _ in range(5)]

    assert deaths == [True] * 4 + [False]
    assert station.states() == [("failed", None), ("complete", 1)]
    assert station.process().made == 1


def test_everything_is_on_disk_before_the_inbox_file_goes(station, monkeypatch):
    station.drop("pass.bin", station.packets())
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.append(os.fstat(fd).st_ino), fsync(fd)))
    at_removal = []
    _listeners.append(lambda _, path: path.endswith("inbox/pass.bin") and at_removal.extend(synced))
    try:
        station.process()
    finally:
        _listeners.clear()

    kept = [station.root, station.root / "deliveries", *station.root.glob("deliveries/**/*")]
    assert {path.stat().st_ino for path in kept} <= set(at_removal)


@pytest.mark.parametrize("locks", [True, False])
def test_two_runs_at_once_publish_everything_once(station, monkeypatch, locks):
    """Without locks, the runs are as those of two machines that share an object store."""
    if not locks:
        workspace, lock = type(station.archive.storage.workspace), _unlocked
        real_lock = workspace.lock
        monkeypatch.setattr(workspace, "claim", lock)
        monkeypatch.setattr(
            workspace,
            "lock",
            lambda self, name, **how: (real_lock if name == "scratch" else lock)(self, name, **how),
        )
    packets = station.packets()
    station.drop("a.bin", packets[:6])
    station.drop("b.bin", packets[4:])
    station.drop("c.bin", station.packets(2))

    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda _: station.process(wait=True), range(2)))

    assert [report.failures for report in reports] == [0, 0]
    assert sum(report.made for report in reports) == 2
    assert station.states() == [("complete", 1)] * 2
    assert not find_faults(station.archive, lambda *progress: None)


@contextmanager
def _unlocked(*arguments, **options):
    yield True
