"""STAC documents, as plain JSON values: an item for a product, and the catalogue of items."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from cubeloom.formats.times import iso_time

if TYPE_CHECKING:
    import xarray as xr

Document = dict[str, Any]

_VERSION = "1.1.0"
_EO_EXTENSION = "https://stac-extensions.github.io/eo/v1.1.0/schema.json"
_ASSETS = {
    "cube": ("Radiance, uncertainty and flags", "application/vnd.zarr; version=3", "data"),
    "quicklook": ("Quicklook", "image/png", "thumbnail"),
    "coverage": ("Map of the quality flags", "image/png", "overview"),
    "uncertainty": ("Map of the relative uncertainty", "image/png", "overview"),
}
_PROVENANCE = (
    "granule_id",
    "revision",
    "method",
    "fallback_reason",
    "calibration_id",
    "model_sha256",
    "mask_check",
    "software_version",
    "geolocation",
)


def stac_item(
    cube: xr.Dataset,
    item_id: str,
    assets: Mapping[str, str],
    root_href: str | None = None,
    fallback_time: datetime | None = None,
) -> Document:
    """Describe a cube; hrefs are paths relative to the item. Bench data gets no geometry.

    STAC demands a time, so a cube without one takes `fallback_time` or the present, and says so.
    """
    import numpy as np

    from cubeloom.products.footprint import footprint

    properties = _times(cube.attrs, fallback_time or datetime.now(UTC))
    for name in _PROVENANCE:
        if cube.attrs.get(name, "") != "":
            properties[f"cubeloom:{name}"] = np.asarray(cube.attrs[name]).item()
    for name in ("completeness", "estimated_psnr_db"):
        figures = np.asarray(cube.get(name, np.nan), float)
        if np.isfinite(figures).any():
            properties[f"cubeloom:{name}"] = round(float(figures[np.isfinite(figures)].mean()), 6)
    described = {name: _asset(name, href) for name, href in assets.items()}
    has_bands = "cube" in described and "wavelength_nm" in cube.coords
    if has_bands:
        described["cube"]["eo:bands"] = _bands(cube)
    return {
        "type": "Feature",
        "stac_version": _VERSION,
        "stac_extensions": [_EO_EXTENSION] if has_bands else [],
        "id": item_id,
        **footprint(cube),
        "properties": properties,
        "links": [_link(rel, root_href) for rel in ("root", "parent") if root_href],
        "assets": described,
    }


def stac_catalog(catalog_id: str, item_hrefs: Iterable[str]) -> Document:
    """A self-contained catalogue, to be stored as catalog.json; hrefs are relative to it."""
    items = [_link("item", href, "application/geo+json") for href in item_hrefs]
    return {
        "type": "Catalog",
        "stac_version": _VERSION,
        "id": catalog_id,
        "description": "Image cubes that cubeloom reconstructed from compressive measurements.",
        "links": [_link("root", "./catalog.json"), *items],
    }


def _times(attrs: Mapping[Any, Any], fallback: datetime) -> Document:
    if "time_coverage_start" not in attrs:
        return {"datetime": iso_time(fallback), "cubeloom:acquisition_time_known": False}
    start = iso_time(datetime.fromisoformat(attrs["time_coverage_start"]))
    if "time_coverage_end" not in attrs:
        return {"datetime": start}
    end = iso_time(datetime.fromisoformat(attrs["time_coverage_end"]))
    return {"datetime": start, "start_datetime": start, "end_datetime": end}


def _bands(cube: xr.Dataset) -> list[Document]:
    bands: list[Document] = [
        {"name": f"B{number}", "center_wavelength": round(float(centre) / 1000, 6)}
        for number, centre in enumerate(cube["wavelength_nm"].values, start=1)
    ]
    if "bandwidth_nm" in cube.coords:
        for band, width in zip(bands, cube["bandwidth_nm"].values, strict=True):
            band["full_width_half_max"] = round(float(width) / 1000, 6)
    return bands


def _asset(name: str, href: str) -> Document:
    if name not in _ASSETS:
        return {"href": href, "roles": ["metadata"]}
    title, media_type, role = _ASSETS[name]
    return {"href": href, "title": title, "type": media_type, "roles": [role]}


def _link(rel: str, href: str, media_type: str = "application/json") -> Document:
    return {"rel": rel, "href": href, "type": media_type}
