"""What each word of a text may become. All but a swap is one character's change."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence

import numpy as np

Swaps = Mapping[str, Sequence[str]]
#: For one piece of a text, its variants by the way in which they are made.
Variants = list[list[str]]

#: Chinese and Japanese put no spaces between words, so each of their characters stands alone.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_PIECE = re.compile(rf"\s*(?:[^\W{_UNSPACED}]{{1,32}}(?:['’][^\W\d]{{1,8}})?|\S)|\s+")
_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_KEYS = {key: (y, x + y / 2) for y, row in enumerate(_ROWS) for x, key in enumerate(row)}
_NEIGHBOURS = {
    key: "".join(k for k, (v, u) in _KEYS.items() if k != key and max(abs(v - y), abs(u - x)) <= 1)
    for key, (y, x) in _KEYS.items()
}
_MARKS = ".,!?-"
#: These seldom decide a label. The list only orders the search, so other languages lose nothing.
_COMMON = frozenset(
    re.findall(
        r"\w+",
        """a about an and are as at be been by can did do does for from had has have he her here
        him his how i if in into is it its me my of on one or our s she so than that the their them
        then there these they this those to us was we were what when where which who will with you
        your""",
    )
)


def pieces_of(text: str) -> list[str]:
    """Its words and marks, each with the space before it. Joined, they are the text."""
    return _PIECE.findall(text)


def promise(piece: str, kind: str) -> float:
    """From 0 to 1, how likely a change of this kind is to matter, before any query."""
    word = piece.strip().casefold()
    weight = 0.2 if word in _COMMON else min(0.4 + 0.1 * len(word), 1.0)
    return weight if kind in ("typos", "swaps") else 0.15 * weight


def variants(piece: str, kind: str, swaps: Swaps) -> Variants:
    """Empty if this kind of change does not apply."""
    word = piece.lstrip()
    ways = KINDS[kind](piece[: len(piece) - len(word)], word, swaps) if word else []
    return [own for way in ways if (own := [each for each in way if each != piece])]


def shuffled(rng: np.random.Generator, ways: Variants) -> list[str]:
    """In a random order, in which each way comes up as often as any other while it lasts."""
    turns = np.concatenate([rng.exponential(len(way), len(way)) for way in ways])
    flat = [each for way in ways for each in way]
    return list(dict.fromkeys(flat[i] for i in np.argsort(turns)))


def _typos(space: str, word: str, _: Swaps) -> Variants:
    """A key that is missed, struck for its neighbour, or struck with it; or a stray space bar."""
    places = [i for i, letter in enumerate(word) if letter.isalpha()]
    near = [(i, key) for i in places for key in _near(word, i)]
    ways = [
        [word[:i] + word[i + 1 :] for i in places],
        [word[:i] + key + word[i + 1 :] for i, key in near],
        [word[: i + side] + key + word[i + side :] for i, key in near for side in (0, 1)]
        + [word[: i + 1] + word[i:] for i in places],
        [f"{word[:i]} {word[i:]}" for i in places if i],
    ]
    joined = [word] if space == " " and places else []
    return [[space + each for each in way] for way in ways] + [joined]


def _near(word: str, i: int) -> str:
    """The keys around a letter. Off the English keyboard, the word's own letters stand in."""
    keys = _NEIGHBOURS.get(word[i].lower())
    if keys is None:
        return "".join(filter(str.isalpha, dict.fromkeys(word[max(i - 3, 0) : i + 4])))
    return keys.upper() if word[i].isupper() else keys


def _case(space: str, word: str, _: Swaps) -> Variants:
    flipped = [word[:i] + letter.swapcase() + word[i + 1 :] for i, letter in enumerate(word)]
    first, *others = (space + (each if len(each) == len(word) else word) for each in flipped)
    return [[first], others]


def _punctuation(space: str, word: str, _: Swaps) -> Variants:
    """A mark is dropped or becomes another, or one follows a word."""
    places = [i for i, each in enumerate(word) if unicodedata.category(each).startswith("P")]
    dropped = [space + word[:i] + word[i + 1 :] for i in places]
    stem = "" if places == [0] and len(word) == 1 else word
    return [dropped, [space + stem + mark for mark in _MARKS]]


def _swaps(space: str, word: str, swaps: Swaps) -> Variants:
    others = [each for each in swaps.get(word.casefold(), ()) if each.casefold() != word.casefold()]
    if word[0].isupper():
        is_shouted = word.isupper() and len(word) > 1
        others = [each.upper() if is_shouted else each[:1].upper() + each[1:] for each in others]
    return [[space + each for each in others]]


KINDS: dict[str, Callable[[str, str, Swaps], Variants]] = {
    "typos": _typos,
    "swaps": _swaps,
    "case": _case,
    "punctuation": _punctuation,
}
