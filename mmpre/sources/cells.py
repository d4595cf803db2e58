"""One cell or heading of a manifest, as text, a number, a path or a split."""

import difflib
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from mmpre.sources import keep
from mmpre.sources.problems import RowError, show
from mmpre.sources.rows import SPLITS

_SPLIT_NAMES = {
    **{name: name for name in SPLITS},
    **dict.fromkeys(["val", "valid", "validate", "dev"], "validation"),
    **dict.fromkeys(["testing", "testa", "testb", "testc", "testab", "testbc", "testac"], "test"),
    "training": "train",
}
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?")
_CLOCK = re.compile(r"(?:0 days,? )?(?:([0-9]{1,6}):(?=[0-5][0-9]:))?([0-9]{1,6}):([0-5][0-9](?:\.[0-9]+)?)")
THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_SPREADSHEET_DAMAGE = re.compile(r"#(NAME\?|REF!|VALUE!|N/A)|[0-9][.,][0-9]+E\+[0-9]+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def objects(values: Iterable[Any]) -> np.ndarray:
    """Returns a 1-D object array, even of lists."""
    return np.fromiter(values, dtype=object)


def column_name(heading: object) -> str:
    """Returns a heading as readers spell it: "Start Seconds " is "start_seconds"."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", str(heading)).lower()))


def split_name(text: str) -> str | None:
    """Returns "train", "validation" or "test" for the ways that manifests and folders spell them, else None."""
    return _SPLIT_NAMES.get(unicodedata.normalize("NFKC", text).lower())


def mistyped(name: str, valid: Iterable[str]) -> str | None:
    """Returns the valid name of which `name` looks like a slip. "height" is none of "weight", nor "idx" of "id"."""
    alike = [other for other in valid if len(other) > 2 and other[0] == name[:1] and not name.startswith(f"{other}_")]
    swapped = [other for other in alike if sorted(other) == sorted(name)]
    return next(iter(swapped or difflib.get_close_matches(name, alike, n=1, cutoff=0.8)), None)


def whole_number(text: str) -> int | None:
    """Returns the integer in "12", or in "12.0" or "1.2e+01" as pandas and NumPy write it; else None."""
    text = unicodedata.normalize("NFKC", text).strip().lower()
    if re.fullmatch(r"[+-]?[0-9]{1,18}(,0{1,2})?", text):
        return int(text.partition(",")[0])
    is_whole = _NUMBER.fullmatch(text) and float(text).is_integer() and abs(float(text)) < 2**53
    return int(float(text)) if is_whole else None


def as_text(value: Any) -> str:
    """Returns a JSON string or number as trimmed text with composed accents, and null as ""."""
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            raise RowError("bad_text", f"{show(value)} is not valid Unicode.", "Write it in UTF-8.")
        return unicodedata.normalize("NFC", value.strip())
    if not isinstance(value, int | float | None):
        raise RowError("bad_row", f"{show(value)} stands where one value belongs.", "Write text or a number.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None or value != value else str(value)


def as_path(value: Any) -> str:
    """Returns a file's name with forward slashes."""
    path = as_text(value)
    if not path:
        raise RowError("bad_path", "the row names no file.", "Fill in its path, or delete the row.")
    if _CONTROL.search(path):
        cause = f"the path {show(path)} holds a line break, tab or other control character."
        raise RowError("bad_path", cause, "Look for a stray quotation mark or a mix of separators.")
    if _SPREADSHEET_DAMAGE.fullmatch(path):
        cause = f"the path is {show(path)}: a spreadsheet took the name for a formula or a number."
        raise RowError("bad_path", cause, "Import that column as text, and save it again.")
    return path.replace("\\", "/")


def as_number(name: str, cell: str, decimal_comma: bool) -> float:
    """Returns a cell of the column `name` as a finite number, or NaN if it is absent."""
    text = unicodedata.normalize("NFKC", cell).lower().replace("\u2212", "-")
    if text in keep.ABSENT:
        return math.nan
    if decimal_comma and "." not in text:
        text = text.replace(",", ".")
    elif THOUSANDS.fullmatch(text.replace(".", ",") if decimal_comma else text):
        cause = f"`{name}` is {show(cell)}, in which the mark could stand for thousands or for decimals."
        raise RowError("bad_number", cause, "Write the column with decimal points and no thousands marks.")
    if name.endswith("_seconds") and (clock := _CLOCK.fullmatch(text)):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3])
    if not _NUMBER.fullmatch(text) or math.isinf(float(text)):
        clocks = ", or a time as MM:SS or H:MM:SS" if name.endswith("_seconds") else ""
        remedy = f"Write one such as 1234.5, without units or thousands marks{clocks}."
        raise RowError("bad_number", f"`{name}` is {show(cell)}, which is not a number.", remedy)
    return float(text)
