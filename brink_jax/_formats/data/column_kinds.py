"""What a column's heading and first cells show it to be."""

import math
import re
from collections.abc import Sequence

from .cells import BOOLEANS, key_of, value_of

LABEL_KEYS = {"label", "labels", "class", "classes", "target", "y", "digit", "category", "species"}
TEXT_KEYS = {"text", "sentence", "message", "review", "tweet", "document", "sequence", "word"}
TEXT_LABEL_KEYS = LABEL_KEYS | {"language", "lang", "sentiment", "topic"}
#: Its heading is empty, and becomes "Unnamed: 0", "Unnamed: 0.1" as pandas reads it again.
PANDAS_INDEX = re.compile(r"|unnamed0\d*")
ROW_NUMBER = re.compile(r"id|index|idx|row|unnamed0\d*|imageid")
REMARK = re.compile(r"(note|comment|remark|description)s?")

#: From this many rows on, a column that hardly repeats a value holds no classes.
_MANY_ROWS = 20

_PIXEL = re.compile(
    r"(pixels?|pixel_?values?|pix|pxl?|p|img|image|gr[ae]y|[rgb]|red|green|blue)?#+"
    r"|(pixel|px)?([rgb]|red|green|blue)#+|(pixel|px)#+([rgb]|red|green|blue)|#x#|r#c#|row#col#"
)
#: The names that programs give to columns which had none.
_UNNAMED = re.compile(r"(x|v|c|f|col|column|var|field|unnamed)#")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"([a-z]+,? )?(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?:\d\d|\d{{8}}t\d{{4}}"
    rf"|\d\d?(st|nd|rd|th|\.)?[-/ ]?{_MONTH}([-/ ,]*\d|$)|{_MONTH}[-/ ]\d\d?)"
    r"|(19|20)\d\d[-/ ]?([qw]\d\d?|[-/]\d\d)$|\d\d?/(19|20)\d\d$"
)
_DATE_HEADING = re.compile(r"date|time|datetime|timestamp")
_ID_HEADING = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key)|identifier)$|[a-z]I[dD]$|^(?i:id[\W_])")
#: A number with a currency, a unit, a percent sign or thousands separators.
_AMOUNT = re.compile(
    r"[-+−(<>~]?([^\w\s#]|[A-Z]{3} )? ?-?\d[\d.,'’\s]*(\W{0,2}|\s?°?[^\W\d][^\W\d_]{0,2}(/\w+)?)"
)
_FILE = re.compile(r".+\.[A-Za-z][A-Za-z0-9]{1,3}")


class Column:
    """A column's place, its heading if the table has a header, and a sample of its cells.

    Attributes:
        values: The cells as numbers, or nothing unless they all are.
        is_text: It holds names of some kind: neither numbers nor amounts such as `5%`.
    """

    def __init__(self, place: int, heading: str, cells: Sequence[str]) -> None:
        self.place, self.heading, self.key = place, heading.strip(), key_of(heading)
        self.cells = list(map(str.strip, cells))
        distinct = set(self.cells)
        numbers = {cell: x for cell in distinct if math.isfinite(x := value_of(cell))}
        self.values = (
            [*map(numbers.__getitem__, self.cells)] if len(numbers) == len(distinct) else []
        )
        self.is_text = not (numbers or self._holds_amounts())

    def __str__(self) -> str:
        return self.heading[:30] or f"column {self.place + 1}"

    @property
    def is_boolean(self) -> bool:
        return all(cell.lower() in BOOLEANS for cell in self.cells)

    @property
    def is_whole(self) -> bool:
        return bool(self.values) and all(value.is_integer() for value in self.values)

    @property
    def is_small(self) -> bool:
        """Whether it holds small whole numbers, as labels are and most pixels are not."""
        return self.is_whole and 0 < max(self.values) < 50

    @property
    def holds_dates(self) -> bool:
        if _DATE_HEADING.fullmatch(self.key) and any(map(_has_digit, self.cells)):
            return True
        return any(self.cells) and all(_DATE.match(cell.lower()) for cell in self.cells if cell)

    @property
    def holds_identifiers(self) -> bool:
        """Whether its text names the rows, and not their classes."""
        distinct, count = len(set(self.cells)), len(self.cells)
        if _ID_HEADING.search(self.heading) and self.key not in ("classid", "labelid"):
            return True
        if count >= _MANY_ROWS:
            return distinct > 0.9 * count
        are_numbered = all(map(_has_digit, self.cells))
        return distinct == count > 1 and (are_numbered or holds_files(self.cells))

    def _holds_amounts(self) -> bool:
        if _ID_HEADING.search(self.heading) or self.holds_dates:
            return False
        return 2 * sum(bool(_AMOUNT.fullmatch(cell)) for cell in self.cells) > len(self.cells)


def named_as(names: Sequence[str]) -> str | None:
    """What columns of these names hold: "pixels", "features" or "either". A count is no name."""
    if any(
        [name.strip() for name in names] == [*map(str, range(n, n + len(names)))] for n in (0, 1, 2)
    ):
        return None
    forms = {key_of(re.sub(r"[0-9]+", "0", name)).replace("0", "#") for name in names}
    if all(_PIXEL.fullmatch(form) for form in forms):
        return "pixels" if forms != {"#"} else "either"
    return "either" if all(_UNNAMED.fullmatch(form) for form in forms) else "features"


def holds_prose(texts: Sequence[str]) -> bool:
    """Whether most cells differ, and have three words or more."""
    wordy = {text for text in texts if sum(word[0].isalpha() for word in text.split()) >= 3}
    return 2 * len(wordy) > len(texts)


def holds_files(texts: Sequence[str]) -> bool:
    return all(_FILE.fullmatch(text) for text in texts)


def _has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))
