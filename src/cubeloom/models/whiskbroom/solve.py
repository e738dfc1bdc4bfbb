"""From windows of readings to estimates: the steps that every method shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cubeloom.models.whiskbroom.observation import Observation
from cubeloom.models.whiskbroom.problem import Problem
from cubeloom.models.whiskbroom.spectrum import BandGroup


@dataclass(frozen=True, eq=False)
class Draft:
    """A problem's components, to be improved in place, and their orthogonal readings."""

    problem: Problem
    components: np.ndarray
    readings: np.ndarray


class Method(Protocol):
    """A prior that improves on the smooth solution."""

    name: str
    provider: str
    windows_at_once: int

    def refine(self, drafts: Sequence[Draft]) -> None: ...


def start(window: Observation, groups: Sequence[BandGroup]) -> list[Draft]:
    """Return the smooth solution of each band group."""
    problems = [Problem.pose(window, group) for group in groups]
    return [Draft(problem, *problem.start()) for problem in problems]


def refine(drafts: Sequence[Draft], method: Method) -> None:
    """Apply the method, then hold its result to each band's own readings."""
    method.refine(drafts)
    for draft in drafts:
        readings = draft.problem.reconcile(draft.components, draft.readings)
        draft.problem.restore(draft.components, readings)


def assemble(drafts: Sequence[Draft]) -> np.ndarray:
    """Return the (band, y, x) estimate that one window's drafts make up."""
    parts = [draft.problem.to_bands(draft.components) for draft in drafts]
    if len(parts) == 1:
        return parts[0]
    scene = np.empty((sum(map(len, parts)), *parts[0].shape[1:]), np.float32)
    for draft, part in zip(drafts, parts, strict=True):
        scene[draft.problem.group.bands] = part
    return scene
