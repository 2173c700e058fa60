"""What a column's heading and values show it to be."""

import re
from collections.abc import Sequence

from .cells import key_of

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


def holds_dates(heading: str, texts: Sequence[str]) -> bool:
    """Whether a column of text holds dates or times of day."""
    if _DATE_HEADING.fullmatch(key_of(heading)) and any(map(_has_digit, texts)):
        return True
    return any(texts) and all(_DATE.match(text.lower()) for text in texts if text)


def holds_identifiers(heading: str, texts: Sequence[str]) -> bool:
    """Whether a column of text names its rows, and not their classes."""
    distinct = len(set(texts))
    if _ID_HEADING.search(heading.strip()) and key_of(heading) not in ("classid", "labelid"):
        return True
    if len(texts) >= _MANY_ROWS:
        return distinct > 0.9 * len(texts)
    return distinct == len(texts) > 1 and (all(map(_has_digit, texts)) or holds_files(texts))


def holds_amounts(heading: str, texts: Sequence[str]) -> bool:
    """Whether a column of text holds measurements, which must not pass for names of any kind."""
    if _ID_HEADING.search(heading.strip()) or holds_dates(heading, texts):
        return False
    return 2 * sum(bool(_AMOUNT.fullmatch(text)) for text in texts) > len(texts)


def holds_prose(texts: Sequence[str]) -> bool:
    """Whether most cells differ, and have three words or more."""
    wordy = {text for text in texts if sum(word[0].isalpha() for word in text.split()) >= 3}
    return 2 * len(wordy) > len(texts)


def holds_files(texts: Sequence[str]) -> bool:
    return all(_FILE.fullmatch(text) for text in texts)


def _has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))
