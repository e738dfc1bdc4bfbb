"""A laboratory's CSV file, as spreadsheets save it, to named columns of numbers."""

import csv
import io
import re
import unicodedata
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice, zip_longest
from pathlib import Path
from typing import SupportsIndex

import numpy as np

from cubeloom.errors import InputError
from cubeloom.instrument.calibration import PER_BAND_KEYS
from cubeloom.instrument.tables import read_text

MAX_ROWS = 100_000
MAX_TITLE_ROWS = 200

_SHARE = "%|percent|pct|fraction|ratio|1|0 1"
_COUNTS = "counts?|dn|adu|lsb"
# What a column may be called, and the units that may follow.
_COLUMNS = {
    "band": ("band|channel", "number|no|nr|id|index"),
    "wavelength": (
        r"(?:band |cent(?:re|er|ral) )?(?:wave ?lengths?|wl|lambda|λ)|(?:band )?cent(?:re|er)",
        "nm|[uμ]m|m|microns?|(?:nano|micro)met(?:er|re)s?",
    ),
    "alpha": ("(?:alpha|\N{GREEK SMALL LETTER ALPHA})(?: off)?", _SHARE),
    "beta": ("(?:beta|\N{GREEK SMALL LETTER BETA})(?: on)?", _SHARE),
    "gain": ("gain", rf"(?:{_COUNTS}) (?:per )?w m 2 sr 1 [uμ]m 1"),
    "dark": ("dark(?: level)?", _COUNTS),
    "read_noise": ("read ?noise", _COUNTS),
    "shot_noise": ("shot ?noise", _COUNTS),
}
_STD = "std|sd|stdev|sigma|\N{GREEK SMALL LETTER SIGMA}|u|unc|uncertainty|err|error"
_NUMBER = re.compile(r"([-+]?[\d.,]*\d[\d.,]*)(e[-+]?\d+)?(%?)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Sheet:
    """Columns by their standard names, with `_std` for an uncertainty. `lines` count from 1."""

    source: str
    lines: list[int]
    columns: dict[str, np.ndarray]
    wavelength_unit: str
    unused: list[str]

    def place(self, row: SupportsIndex) -> str:
        return f"{self.source}, row {self.lines[row]}"

    def error(self, row: SupportsIndex, message: str) -> InputError:
        return InputError(f"{self.place(row)}: {message}.")


def is_table(path: Path) -> bool:
    """By its name, or else by having a table's heading."""
    suffix = path.suffix.lower()
    return suffix in (".csv", ".tsv") or (suffix != ".toml" and bool(_delimiter(read_text(path))))


def read_sheet(path: Path) -> Sheet:
    source, text = str(path), read_text(path)
    if not (delimiter := _delimiter(text)):
        raise InputError(
            f"{source}: no row names the columns. Head them `wavelength_nm` or `band`, then any of "
            f"{', '.join(PER_BAND_KEYS)}, with the values below."
        )
    (line, heading), *rows = _from_heading(text, delimiter, source)
    rows = [(line, cells) for line, cells in rows if cells != heading and not _is_remark(cells)]
    if rows and not any(map(_split_number, rows[0][1])):  # units, in a row of their own
        heading = [
            " ".join(pair).strip() for pair in zip_longest(heading, rows.pop(0)[1], fillvalue="")
        ]
    named, unused = _name_columns(heading, f"{source}, row {line}")
    if not rows:
        raise InputError(f"{source}: has a heading but no values. Check that it was saved whole.")
    width = max(index for index, cell in enumerate(heading) if cell) + 1
    for line, cells in rows:
        if any(map(_split_number, cells[width:])):
            raise InputError(
                f"{source}, row {line}: has more values than the heading has names. "
                "With decimal commas, separate the columns by semicolons."
            )
        cells += [""] * (width - len(cells))
        if "band" in named:
            at = named["band"][0]
            cells[at] = re.sub(r"(?i)^(band|b|channel|ch|#) ?(?=\d)", "", cells[at])
    marks = _decimal_marks([cells[at] for _, cells in rows for at, _ in named.values()], delimiter)
    columns = {
        name: np.array(
            [_value(cells[at], name, unit, marks, f"{source}, row {line}") for line, cells in rows]
        )
        for name, (at, unit) in named.items()
    }
    wavelength_unit = named.get("wavelength", (0, ""))[1]
    return Sheet(source, [line for line, _ in rows], columns, wavelength_unit, unused)


def _words(cell: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFKC", cell))
    return " ".join(re.findall(r"[^\W_]+|%", spaced.lower()))


def _column(cell: str) -> tuple[str, str] | None:
    """The standard name of a heading, and what follows it: the unit."""
    for name, (spellings, _) in _COLUMNS.items():
        pattern = rf"((?:{_STD}) )?(?:{spellings})( (?:{_STD}))?(?: (?:in )?(.*))?"
        if match := re.fullmatch(pattern, _words(cell)):
            return name + "_std" * bool(match[1] or match[2]), match[3] or ""
    return None


def _heading_score(cells: list[str]) -> int:
    """The columns that a row names; 0 if it is no heading."""
    found = [column for cell in cells if "=" not in cell and (column := _column(cell))]
    return len(found) if len(found) > 1 and any(n in PER_BAND_KEYS for n, _ in found) else 0


def _delimiter(text: str) -> str | None:
    lines = islice(io.StringIO(text), MAX_TITLE_ROWS)
    scores = [(_heading_score(line.split(mark)), mark) for line in lines for mark in "\t;,|"]
    score, delimiter = max(scores, default=(0, ""))
    return delimiter if score else None


def _from_heading(text: str, delimiter: str, source: str) -> list[tuple[int, list[str]]]:
    """The rows with their line numbers, from the heading on."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [c.strip() for c in row]) for row in islice(reader, MAX_ROWS + 1)]
    except csv.Error as error:
        raise InputError(f"{source}, row {reader.line_num}: {error}. Save it as CSV.") from error
    if len(rows) > MAX_ROWS:
        raise InputError(f"{source}: has over {MAX_ROWS:,} rows. Thin the spectrum out.")
    return rows[np.argmax([_heading_score(cells) for _, cells in rows[:MAX_TITLE_ROWS]]) :]


def _name_columns(heading: list[str], place: str) -> tuple[dict[str, tuple[int, str]], list[str]]:
    """Each known column's position and unit, and the other headings."""
    named: dict[str, tuple[int, str]] = {}
    unused = []
    for index, cell in enumerate(heading):
        name, unit = _column(cell) or ("", "")
        known_unit = name and re.fullmatch(f"|{_COLUMNS[name.removesuffix('_std')][1]}", unit)
        if name in ("", "wavelength_std") or (name == "band" and not known_unit):
            for meant in get_close_matches(_words(cell), PER_BAND_KEYS, 1, cutoff=0.75):
                raise InputError(f"{place}: column {cell!r} is unknown. Is it `{meant}`?")
            unused += [cell] * bool(cell)
        elif not known_unit:
            raise InputError(
                f"{place}: column {cell!r} has the unit {unit!r}, which is not known for {name}. "
                "Give wavelengths in nm or um, alpha and beta as shares or in %, gain in counts "
                "per W m-2 sr-1 um-1, and dark and noise in counts."
            )
        elif name in named:
            raise InputError(f"{place}: two columns give {name}. Keep one.")
        else:
            named[name] = index, unit
    if "wavelength" in named:  # then `band` may hold any label
        named.pop("band", None)
    if not named.keys() & PER_BAND_KEYS:
        raise InputError(f"{place}: the heading cannot be read. Check its quotation marks.")
    for name in named:
        if name.removesuffix("_std") not in named:
            raise InputError(f"{place}: gives {name} without its values. Add or remove a column.")
    return named, unused


def _is_remark(cells: list[str]) -> bool:
    """An empty row, a comment, or one cell of text."""
    filled = [cell for cell in cells if cell]
    comment = re.match(r"#(?!\d)(?![A-Z/]+[!?0A])", "".join(filled))  # not #3, nor #REF! or #N/A
    return bool(comment) or not filled or (len(filled) == 1 and not _NUMBER.fullmatch(filled[0]))


def _read_with(digits: str, mark: str) -> str | None:
    """A number in Python's spelling, if it is one where `mark` is the decimal mark."""
    group = {".": ",", ",": "."}[mark]
    whole = rf"\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+"
    valid = re.fullmatch(rf"[-+]?(?:{whole})(?:[{mark}]\d*)?", digits)
    return digits.replace(group, "").replace(mark, ".") if valid else None


def _split_number(cell: str) -> re.Match[str] | None:
    ungrouped = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}\b|%)", "", cell)
    return _NUMBER.fullmatch(ungrouped.replace("\N{MINUS SIGN}", "-"))


def _decimal_marks(cells: list[str], delimiter: str) -> str:
    """The marks that the file's numbers leave possible: 0,02 settles what 3.300 means."""
    numbers = [match[1] for cell in cells if (match := _split_number(cell))]
    misfits = {mark: sum(_read_with(n, mark) is None for n in numbers) for mark in ".,"}
    possible = "".join(mark for mark in misfits if misfits[mark] == min(misfits.values()))
    return possible[0] if delimiter == "," else possible


def _value(cell: str, name: str, unit: str, marks: str, place: str) -> float:
    match = _split_number(cell)
    readings = {_read_with(match[1], mark) for mark in marks} - {None} if match else set()
    if len(readings) > 1:
        raise InputError(
            f"{place}: {name} is {cell!r}, which may have a decimal or a thousands mark. "
            "Leave out thousands marks, or write another number of decimals."
        )
    if match and readings and (not match[3] or re.match("alpha|beta", name)):
        value = float(f"{readings.pop()}{match[2] or ''}")
        if np.isfinite(value):
            return value / 100 if match[3] or unit in ("%", "percent", "pct") else value
    raise InputError(
        f"{place}: {name} is {repr(cell) if cell else 'empty'}. "
        "Give a plain number, with the decimal mark of the other rows."
    )
