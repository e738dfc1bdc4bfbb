"""Find an archive's products by time and quality, and open them."""

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from cubeloom.archive.archive import Archive
from cubeloom.archive.records import Product
from cubeloom.archive.survey import newest
from cubeloom.archive.times import Period
from cubeloom.errors import InputError

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class ListedProduct:
    """One revision of a granule's product. `estimated_psnr_db` is the mean over its bands."""

    granule_id: str
    revision: int
    start: datetime
    completeness: float
    estimated_psnr_db: float | None
    method: str
    calibration_id: str
    nominal_calibration: bool
    url: str = field(repr=False)

    def open(self) -> "xr.Dataset":
        """The cube; its pixels are read when they are used."""
        import xarray as xr

        cube: xr.Dataset = xr.open_zarr(self.url, chunks=None)
        return cube


class ArchiveReader:
    """A view of an archive's products that always shows the present ones."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    def __repr__(self) -> str:
        return f"open_archive({self._archive.location!r})"

    def products(
        self,
        since: str | datetime | None = None,
        until: str | datetime | None = None,
        *,
        min_completeness: float = 0.0,
        min_psnr_db: float | None = None,
        all_revisions: bool = False,
    ) -> list[ListedProduct]:
        """Each granule's newest product, oldest first, from `since` and before `until` (UTC)."""
        period = Period.parse(since, until, ("since", "until"))
        stored = self._archive.products.all().values()
        chosen = stored if all_revisions else newest(stored).values()
        return [
            product
            for product in sorted(map(self._listed, chosen), key=_order)
            if product.start in period
            and product.completeness >= min_completeness
            and (min_psnr_db is None or (product.estimated_psnr_db or 0) >= min_psnr_db)
        ]

    def open(self, granule_id: str, revision: int | None = None) -> "xr.Dataset":
        """A granule's cube: the newest revision, unless one is named."""
        for product in self.products(all_revisions=revision is not None):
            if product.granule_id == granule_id and revision in (None, product.revision):
                return product.open()
        wanted = "product" if revision is None else f"revision {revision}"
        raise InputError(
            f"{self._archive.location}: holds no {wanted} of granule {granule_id!r}. "
            "List what there is with `products(all_revisions=True)`."
        )

    def _listed(self, product: Product) -> ListedProduct:
        return ListedProduct(
            product.granule_id,
            product.revision,
            product.start,
            product.completeness,
            product.mean_psnr_db,
            product.method,
            product.recipe.calibration_id,
            product.nominal_calibration,
            self._archive.storage.url(product.cube),
        )


def open_archive(location: str | Path) -> ArchiveReader:
    """Open the archive in a folder or at an s3:// URL."""
    return ArchiveReader(Archive.open(location, only_looking=True))


def _order(product: ListedProduct) -> tuple[datetime, str, int]:
    return product.start, product.granule_id, product.revision
