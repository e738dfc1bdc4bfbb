"""Match a container's variables to the names that we know, and notice the misspelt ones."""

import logging
import re
from collections.abc import Collection
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from cubeloom.errors import InputError
from cubeloom.formats.containers import Container, Stored
from cubeloom.formats.wavelengths import WAVELENGTH_NAMES, stated_units

_LOOKALIKES = {
    "psf": r".*(psf|blur|kernel).*|pfs|point_?spread.*",
    "noise_std": r".*noise.*|sigmas?|std(ev)?|var(iance)?|snr",
    "throughput": r"flat(_?field)?|vignetting|transmi.*",
    "reading_flags": r".*flags?|(in)?valid|saturated",
    "wavelength_nm": r"wave.*|wl|wvl|lambdas?",
    "alpha": r"alpha.+|alfa",
    "beta": r"beta.+",
    "dispersion_step": r"step|shift|dispersion.*",
    "nodata": r"_?(no_?data|fill|missing)_?(value)?",
}

_log = logging.getLogger(__name__)


def with_known_names(container: Container, known: Collection[str]) -> Container:
    """Give the variables that we know their own names, whatever their case.

    Numbers that were saved as attributes under such a name become variables too.
    """
    arrays: dict[str, Stored] = {}
    given: dict[str, str] = {}
    for name, stored in container.arrays.items():
        key = name.lower() if name.lower() in {*known, *WAVELENGTH_NAMES} else name
        if key in WAVELENGTH_NAMES:
            if name != "wavelength_nm" and "wavelength_nm" in container.arrays:
                continue
            key = "wavelength_nm"
            stored = replace(stored, attrs={"units": stated_units(name, stored.attrs)})
        if key in given:
            raise InputError(f"{container.name}: has both `{given[key]}` and `{name}`. Keep one.")
        arrays[key], given[key] = stored, name
    attrs = dict(container.attrs)
    for name in {*known, "wavelength_nm"} & {*attrs} - {*arrays}:
        if not isinstance(attrs[name], str | None):
            values = np.asarray(attrs.pop(name))
            arrays[name] = Stored(values.shape, values.__getitem__)
    band = arrays.get("band")
    if band and "wavelength_nm" not in arrays and band.attrs.get("units", "1") != "1":
        arrays["wavelength_nm"] = band
    return Container(container.name, arrays, attrs)


def unused_names(container: Container, known: Collection[str]) -> list[str]:
    """Log and return the variables that play no part; refuse one that was meant to."""
    absent = [name for name in known if name not in container.arrays]
    unused = [
        name
        for name, stored in container.arrays.items()
        if name not in known and stored.axes != (name,)
    ]
    for name in unused:
        meant = get_close_matches(name.lower(), absent, n=1, cutoff=0.8) or [
            other for other in absent if re.fullmatch(_LOOKALIKES.get(other, ""), name.lower())
        ]
        if meant and not name.startswith("unused_"):
            raise InputError(
                f"{container.name}: `{name}` is not a name that cubeloom reads, and `{meant[0]}` "
                f"is absent. Rename it `{meant[0]}` if it is that, or else `unused_{name}`."
            )
    if unused:
        _log.warning("%s: not used: %s", container.name, ", ".join(unused))
    return unused
