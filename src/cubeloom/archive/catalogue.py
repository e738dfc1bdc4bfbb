"""The static STAC catalogue, which links the item of each granule's newest product."""

import json
import re
from collections.abc import Iterable

from cubeloom.archive.archive import Archive
from cubeloom.archive.records import ITEM_FILE, Product
from cubeloom.archive.survey import newest
from cubeloom.products.stac import stac_catalog

CATALOGUE_FILE = "catalog.json"
_ITEM_HREF = re.compile(rf"\./products/([^/]+)/(?:\w+/)?{re.escape(ITEM_FILE)}")


def read_catalogue(archive: Archive) -> bytes | None:
    try:
        return archive.storage.read(CATALOGUE_FILE)
    except FileNotFoundError:
        return None


def update_catalogue(archive: Archive) -> None:
    """Rewrite the catalogue until it agrees with the products, which other runs may add to."""
    while True:
        stored = read_catalogue(archive)
        products = newest(archive.products.all().values()).values()
        if stored == (expected := _render(map(_item_href, products))):
            return
        archive.storage.write(CATALOGUE_FILE, expected)


def linked_products(stored: bytes) -> set[str] | None:
    """The names of the products that a catalogue links; None if it is not as it was written."""
    try:
        items = {link["href"] for link in json.loads(stored)["links"] if link["rel"] == "item"}
        found = [_ITEM_HREF.fullmatch(item) for item in items]
    except (ValueError, KeyError, TypeError):
        return None
    return {each[1] for each in found if each} if all(found) and stored == _render(items) else None


def _item_href(product: Product) -> str:
    return f"./{product.folder}/{ITEM_FILE}"


def _render(items: Iterable[str]) -> bytes:
    return json.dumps(stac_catalog("cubeloom", sorted(items)), indent=1).encode()
