"""The network methods: feed the leading principal components through an exported graph."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cubeloom.errors import MethodError
from cubeloom.models.networks.inputs import network_inputs
from cubeloom.models.networks.session import CUDA, Session
from cubeloom.models.whiskbroom.observation import Optics
from cubeloom.models.whiskbroom.solve import Draft
from cubeloom.models.whiskbroom.spectrum import BandGroup
from cubeloom.operators import table
from cubeloom.operators.optics import DenseBlur

Feed = dict[str, np.ndarray]

_NEGLIGIBLE_SHARE = 0.05
"""Of the bands' detail: on less, the network gains a few hundredths of a dB."""

WIDEST_BLUR_SIGMA = 1.6
_GPU_BATCH = 8


class Network:
    """On a GPU, windows of one shape run as a batch, which is halved whenever memory runs out."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.name, self.provider = session.method, session.provider
        self.windows_at_once = _GPU_BATCH if self.provider == CUDA else 1

    def check_covers(self, side: int, optics: Optics) -> None:
        """Refuse an instrument unlike those that the weights were trained on."""
        # A Gaussian's squares sum to 1 / (4 pi sigma^2).
        sigma = 1 / np.sqrt(4 * np.pi * np.square(optics.normalised().psf).sum(axis=(1, 2)).min())
        sides = self.session.sides
        if side not in sides or sigma > WIDEST_BLUR_SIGMA:
            raise MethodError(
                f"{self.name} covers S from {sides[0]} to {sides[-1]} and blurs up to "
                f"{WIDEST_BLUR_SIGMA} micro-pixels sigma; this has S = {side} and {sigma:.1f}. "
                "Use --method tv or deep-prior."
            )

    def refine(self, drafts: Sequence[Draft]) -> None:
        names = [given.name for given in self.session.runtime.get_inputs()]
        by_shape: dict[object, list[tuple[Feed, np.ndarray]]] = defaultdict(list)
        for draft in drafts:
            for feed, component in zip(_feeds(draft), draft.components, strict=False):
                jobs = by_shape[tuple(feed[name].shape for name in names)]
                jobs.append(({name: feed[name] for name in names}, component))
                if len(jobs) >= self.windows_at_once:
                    self._drain(jobs)
        for jobs in by_shape.values():
            self._drain(jobs)

    def _drain(self, jobs: list[tuple[Feed, np.ndarray]]) -> None:
        """Run the jobs, add each result to its components, and empty the list."""
        while jobs:
            feeds, targets = zip(*jobs[: self.windows_at_once], strict=True)
            batch = {
                name: first[None] if len(feeds) == 1 else np.stack([feed[name] for feed in feeds])
                for name, first in feeds[0].items()
            }
            try:
                (changes,) = self.session.runtime.run(None, batch)
            except Exception as error:  # ONNX Runtime's errors have no narrower base
                if len(feeds) > 1 and any(
                    sign in str(error).lower() for sign in ("memory", "alloc")
                ):
                    self.windows_at_once = (len(feeds) + 1) // 2
                    continue
                raise MethodError(
                    f"{self.name} failed in ONNX Runtime ({error}). Use --method tv."
                ) from error
            if not np.isfinite(changes).all():
                raise MethodError(f"{self.name} gave values that are not finite. Use --method tv.")
            for target, change in zip(targets, changes, strict=True):
                target += change[0]
            del jobs[: len(feeds)]


def _worthwhile(group: BandGroup) -> int:
    """Count the components that go through the network; the others keep the smooth solution."""
    recoverable = (group.shares / (1 + group.noise / 4)).mean(axis=0)
    beyond = np.cumsum(recoverable[::-1])[::-1]
    return max(int(np.count_nonzero(beyond > _NEGLIGIBLE_SHARE * beyond[0])), 1)


def _feeds(draft: Draft) -> list[Feed]:
    """Return the graph's inputs, without their batch axis, for each worthwhile component."""
    chosen = slice(_worthwhile(draft.problem.group))
    operator, noise = draft.problem.operator, draft.problem.group.noise[chosen]
    inputs = network_inputs(operator, draft.components[chosen], draft.readings[chosen], noise)
    rows = operator.masks.rows
    no_blur = np.ones((1, 1, 1), np.float32)
    blur = (
        DenseBlur(no_blur, no_blur)
        if operator.psf is None
        else DenseBlur.from_psf(operator.psf, *operator.shape)
    )
    shared = {
        "rows": rows,
        "noise_gain": operator.masks.noise_gain,
        "vertical": blur.vertical,
        "horizontal": blur.horizontal,
    }
    return [
        shared
        | {
            "detail": inputs.detail[k, None],
            "resolution": inputs.resolution[k, None],
            "misfit": table.gather_readings(inputs.misfit[k, None], rows.shape[:2])[0],
            "damping": inputs.damping[k, None],
            "optics": inputs.optics,
        }
        for k in range(len(noise))
    ]
