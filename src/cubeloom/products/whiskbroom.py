"""Whiskbroom measurements to a cube: plan once, choose a method, then reconstruct tile by tile."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Protocol

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from cubeloom.errors import MethodError, MissingExtraError
from cubeloom.formats.cubes import Layers, Metrics
from cubeloom.formats.limits import check_limit
from cubeloom.models.networks.runtime import Network
from cubeloom.models.networks.session import open_session
from cubeloom.models.torch_device import torch_device
from cubeloom.models.whiskbroom import solve
from cubeloom.models.whiskbroom.deep_prior import DeepPrior
from cubeloom.models.whiskbroom.left_out import estimate_noise, try_method
from cubeloom.models.whiskbroom.spectrum import plan_groups
from cubeloom.models.whiskbroom.total_variation import TotalVariation
from cubeloom.products.identity import model_path
from cubeloom.products.quality import Assessor
from cubeloom.products.request import Request
from cubeloom.products.scan import Scan, Tile, trial_window

MAX_DEEP_PRIOR_SAMPLES = 2**26
_WORST_OVER_SMOOTH = 1.5
_NOISE_TRIAL_PIXELS = 192
_LARGEST_SIDE_FOR_ONE_BLAS_THREAD = 16


class Sink(Protocol):
    """Where tiles go: a zarr store, or memory."""

    def write(self, y0: int, x0: int, layers: Layers) -> None: ...

    def finish(self, metrics: Metrics, attrs: dict[str, Any]) -> xr.Dataset: ...


def reconstruct_whiskbroom(
    measurements: xr.Dataset, request: Request, new_sink: Callable[[int], Sink]
) -> xr.Dataset:
    """Reconstruct into a sink made for tiles of so many pixels; a new one if TV takes over."""
    scan = Scan(measurements)
    # After each product BLAS's threads spin on cores that the kernels need. Only large S repays it.
    with threadpool_limits(None if scan.side > _LARGEST_SIDE_FOR_ONE_BLAS_THREAD else 1, "blas"):
        try:
            return _reconstruct(scan, request, _choose_method(scan, request), new_sink, "")
        except (MethodError, MissingExtraError) as error:
            if not request.may_fall_back:
                raise
            return _reconstruct(scan, request, TotalVariation(), new_sink, str(error))


def _choose_method(scan: Scan, request: Request) -> solve.Method:
    if request.method == "deep-prior":
        samples = scan.bands * math.prod(scan.places) * scan.side**2
        check_limit(scan.source, "samples for the deep prior", samples, MAX_DEEP_PRIOR_SAMPLES)
        return DeepPrior(request.prior, torch_device(request.device))
    if (path := model_path(request.method, request.model)) is None:
        return TotalVariation()
    network = Network(open_session(path, request.device))
    if request.method not in ("auto", network.name):
        raise MethodError(
            f"{path}: is an {network.name} model, not {request.method}. Change --method or --model."
        )
    network.check_covers(scan.side, scan.optics)
    return network


def _reconstruct(
    scan: Scan,
    request: Request,
    method: solve.Method,
    new_sink: Callable[[int], Sink],
    fallback_reason: str,
) -> xr.Dataset:
    # The deep prior is too slow for trials, and learns from the whole scene, so it has one tile.
    is_deep = isinstance(method, DeepPrior)
    judged = TotalVariation() if is_deep else method
    size = max(scan.places) if is_deep else scan.tile_places(request.tile_places)

    # Whatever is global is fixed here, or tiles would show.
    noise_model = _settle_noise(scan, request.noise_std, judged)
    samples = scan.samples()
    groups = plan_groups(samples, scan.thermal)
    trial = try_method(trial_window(samples), groups, judged)
    suspect = trial.masks_fit is False
    if isinstance(method, Network) and not suspect and trial.over_smooth > _WORST_OVER_SMOOTH:
        raise MethodError(
            f"{method.name} contradicts the readings: it predicts left-out ones "
            f"{trial.over_smooth:.1f} times worse than plain smoothing. Use --method tv."
        )
    assessor = Assessor(scan, method.name, samples, suspect)
    sink, tiles = new_sink(size * scan.side), scan.tiles(size)

    def reconstruct_tiles(batch: list[Tile]) -> None:
        windows = [scan.window(tile.window) for tile in batch]
        drafts = [solve.start(window, groups) for window in windows]
        solve.refine([draft for parts in drafts for draft in parts], method)
        for tile, window, parts in zip(batch, windows, drafts, strict=True):
            y0, x0 = (axis.start * scan.side for axis in tile.core)
            sink.write(y0, x0, assessor.layers(tile, window, parts))

    while tiles:
        batch, tiles = tiles[: method.windows_at_once], tiles[method.windows_at_once :]
        reconstruct_tiles(batch)
    attrs = {
        "method": method.name,
        "requested_method": request.method,
        "fallback_reason": fallback_reason,
        "execution_provider": method.provider,
        "model_sha256": method.session.sha256 if isinstance(method, Network) else "",
        "mask_check": {True: "passed", False: "failed", None: "not run"}[trial.masks_fit],
        "noise_model": noise_model,
        "noise_std": None if scan.noise_std is None else scan.noise_std.ravel().tolist(),
        "prior_settings": asdict(request.prior) if is_deep else None,
    }
    return sink.finish(assessor.metrics() | {"left_out_error": trial.error}, attrs)


def _settle_noise(scan: Scan, asked: float | str | None, method: solve.Method) -> str:
    """Give the scan the noise that was asked for, and say where its noise comes from."""
    if asked == "auto":
        window = trial_window(scan.samples(), _NOISE_TRIAL_PIXELS)
        scan.set_noise(estimate_noise(window, scan.thermal, method))
        return "estimated from left-out readings"
    if asked is not None:
        scan.set_noise(np.full(scan.bands, asked))
    return "given" if asked is not None or scan.states_noise else "none: readings count as exact"
