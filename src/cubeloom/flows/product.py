"""The product step: a granule is calibrated, reconstructed and published."""

import json
import posixpath
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cubeloom.archive.archive import Archive
from cubeloom.archive.bundles import DamageError
from cubeloom.archive.catalogue import CATALOGUE_FILE
from cubeloom.archive.planning import Order
from cubeloom.archive.records import CUBE_STORE, ITEM_FILE, Attempt, AttemptOutcome, Product
from cubeloom.archive.storage import Draft
from cubeloom.archive.survey import gaps, missing_key
from cubeloom.archive.times import now
from cubeloom.errors import CubeloomError, InputError
from cubeloom.flows.failures import describe, is_out_of_space

if TYPE_CHECKING:
    import xarray as xr

    from cubeloom.flows.figures import BandChange

NEW_DATA_LOCK = "new-data"
ELSEWHERE = "another run has made it, or is making it"
KILLED = "the run was killed while making it, perhaps for lack of memory"


class HeldError(CubeloomError):
    """The granule is sound, but does not fit the masks, key, instrument or calibration at hand."""


@dataclass(frozen=True)
class Outcome:
    """What became of an order."""

    order: Order
    result: Literal["made", "elsewhere", "unchanged", "held", "failed"]
    reason: str = ""
    product: Product | None = None
    changes: tuple["BandChange", ...] = ()

    def notes(self) -> list[str]:
        """What an operator should know of a product that was made."""
        if self.product is None:
            return []
        fell_back = self.product.fallback_reason
        notes = (gaps(self.order.granule), fell_back and f"fell back: {fell_back}")
        return [note for note in notes if note]

    def to_row(self) -> dict[str, Any]:
        """A row of a run's quality table."""
        product = self.product
        return {
            "granule": self.order.granule.granule_id,
            "revision": self.order.revision,
            "result": self.result,
            "completeness": self.order.granule.completeness,
            "method": product and product.method,
            "estimated_psnr_db": product and product.mean_psnr_db,
            "calibration_id": self.order.recipe.calibration_id,
            "note": "; ".join(self.notes()) or self.reason,
        }

    def change_rows(self) -> list[dict[str, Any]]:
        return [{"product": self.order.name, **asdict(change)} for change in self.changes]


def make_product(location: str, order: Order) -> Outcome:
    """Make one product. An error comes back as the outcome, so that the other granules go on."""
    return _attempt(Archive.open(location), order, compare=False)


def remake_product(location: str, order: Order) -> Outcome:
    """The same, once no run is busy with new data, and with each band's change."""
    archive = Archive.open(location)
    with archive.storage.workspace.lock(NEW_DATA_LOCK):
        pass
    return _attempt(archive, order, compare=True)


def write_product(archive: Archive, order: Order, draft: Draft) -> Product:
    """Write the cube, its pictures and its STAC item into a draft."""
    from cubeloom.flows.figures import per_band, saturated_fraction
    from cubeloom.products.quicklook import FILE_NAMES, write_quicklooks
    from cubeloom.products.reconstruction import reconstruct
    from cubeloom.products.stac import stac_item

    granule, recipe = order.granule, order.recipe
    nominal = bool(order.calibration and order.calibration.nominal)
    provenance = {
        "granule_id": granule.granule_id,
        "revision": order.revision,
        "product_key": recipe.key,
        "input_sha256": " ".join(granule.inputs),
        "settings_digest": recipe.settings,
        "granule_completeness": granule.completeness,
        "ask_again": "; ".join(granule.ask_again),
    }
    if order.calibration:
        provenance |= {"calibration_id": recipe.calibration_id, "nominal_calibration": int(nominal)}
    with archive.granules.open(granule.name) as folder:
        measurements = _measurements(archive, order, folder / granule.store)
        started = time.perf_counter()
        cube = reconstruct(
            measurements,
            store=draft.path / CUBE_STORE,
            method=recipe.method,
            device=order.device,
            model=order.model,
            fallback=order.fallback,
            attrs=provenance,
        )
        reconstruction_s = time.perf_counter() - started
    write_quicklooks(cube, draft.path)
    item = stac_item(
        cube,
        order.name,
        assets={"cube": CUBE_STORE} | {Path(name).stem: name for name in FILE_NAMES.values()},
        root_href=posixpath.relpath(CATALOGUE_FILE, archive.products.folder_of(order.name, draft)),
        fallback_time=granule.start,
    )
    (draft.path / ITEM_FILE).write_text(json.dumps(item, indent=1))
    return Product(
        granule_id=granule.granule_id,
        revision=order.revision,
        start=granule.start,
        completeness=granule.completeness,
        made=now(),
        recipe=recipe,
        method=cube.attrs["method"],
        fallback_reason=cube.attrs["fallback_reason"],
        execution_provider=cube.attrs["execution_provider"],
        nominal_calibration=nominal,
        saturated_fraction=saturated_fraction(cube),
        reconstruction_s=round(reconstruction_s, 3),
        wavelength_nm=per_band(cube, "wavelength_nm"),
        estimated_psnr_db=per_band(cube, "estimated_psnr_db"),
        residual=per_band(cube, "residual"),
    )


def record_failure(archive: Archive, order: Order, error: Exception) -> Outcome:
    """Count an error against the granule's attempts; a full disk is not the granule's fault."""
    result: Literal["held", "failed"] = "held" if isinstance(error, HeldError) else "failed"
    outcome = Outcome(order, result, describe(error))
    if not is_out_of_space(error):
        _record(archive, order, result, outcome.reason)
    return outcome


def _attempt(archive: Archive, order: Order, compare: bool) -> Outcome:
    workspace = archive.storage.workspace
    try:
        interrupted = workspace.was_interrupted(order.name)
        with workspace.claim(order.name) as claimed:
            if not claimed or archive.products.get(order.name):
                return Outcome(order, "elsewhere", ELSEWHERE)
            if interrupted:
                _record(archive, order, "killed", KILLED)
            with archive.storage.draft() as draft:
                product = write_product(archive, order, draft)
                if _repeats(product, order.previous):
                    _record(archive, order, "unchanged", product.fallback_reason)
                    return Outcome(order, "unchanged", product.fallback_reason)
                changes = _changes(archive, order, draft) if compare else ()
                published = archive.products.publish(order.name, product, draft)
        if published is None:
            return Outcome(order, "elsewhere", ELSEWHERE)
        return Outcome(order, "made", "", published, changes)
    except Exception as error:
        return record_failure(archive, order, error)


def _measurements(archive: Archive, order: Order, store: Path) -> "xr.Dataset":
    from cubeloom.formats.measurements import read_measurements
    from cubeloom.instrument.granule import open_granule
    from cubeloom.instrument.keys import find_key
    from cubeloom.instrument.radiometry import calibrate

    granule, instrument = order.granule, archive.instrument
    if order.calibration is None:
        return read_measurements(store)
    try:
        masks = (
            find_key(granule.key_id, archive.settings.processing.key_path)
            if granule.key_id
            else archive.masks.load(granule.mask_digest)
        )
        if masks is None:
            raise HeldError(missing_key(granule.key_id))
        calibration = archive.calibrations.load(order.calibration, instrument)
        return calibrate(open_granule(store), instrument, calibration, masks)
    except InputError as error:
        raise HeldError(str(error)) from error


def _repeats(product: Product, previous: Product | None) -> bool:
    """A retried fall-back that fell back again is no new revision."""
    return previous is not None and (
        (product.recipe, product.method) == (previous.recipe, previous.method)
    )


def _changes(archive: Archive, order: Order, draft: Draft) -> tuple["BandChange", ...]:
    from cubeloom.flows.figures import band_changes

    if order.previous:
        with suppress(DamageError), archive.products.open(order.previous.name) as old:
            return band_changes(old / CUBE_STORE, draft.path / CUBE_STORE)
    return ()


def _record(archive: Archive, order: Order, outcome: AttemptOutcome, reason: str) -> None:
    attempt = Attempt(
        granule_id=order.granule.granule_id,
        revision=order.revision,
        recipe=order.recipe,
        device=order.device,
        outcome=outcome,
        reason=reason,
        time=now(),
    )
    with suppress(OSError):  # The outcome still reaches the operator, and the work stays due.
        archive.attempts.publish(f"{order.name}.{uuid.uuid4().hex[:8]}", attempt)
