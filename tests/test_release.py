"""What a release made public stays where it is. Additions pass."""

import json
from pathlib import Path

import pytest

from tests.released.surface import REQUIRED, surface

RELEASES = sorted((Path(__file__).parent / "released").glob("*.json"))
#: Breaks that were made on purpose. CHANGELOG.md has the upgrade step of each.
DELIBERATE = {
    "zono_jax.keeping is gone",
    *(f"mimicry_jax.{name} has another value or length" for name in ("Candidate", "SearchResult")),
    *(f"brink_jax.load_model().{name} is gone" for name in ("last_operator", "without_head")),
    *(
        f"zono_jax.{name} has another default for clip"
        for name in ("attack", "certify", "certified_radius", "region")
    ),
    *(
        f"zono_jax.{name}_loss has another default for clip"
        for name in ("adversarial", "certified", "interval", "mtl_ibp", "sabr")
    ),
}


def breaks(released, now):
    """Each way in which a program for `released` could fail, or do something else, `now`."""
    for name, old in released.items():
        if (new := now.get(name)) is None:
            yield f"{name} is gone"
            continue
        if "value" in old and old["value"] != new.get("value"):
            yield f"{name} has another value or length"
        places, defaults = old.get("by place", []), old.get("by name", {})
        if new.get("by place", [])[: len(places)] != places:
            yield f"{name} takes its arguments in other places"
        for key, default in defaults.items():
            if key not in new.get("by name", {}):
                yield f"{name} has lost {key}"
            # A flag's None leaves the choice to the command, whose tests hold the old default.
            elif default not in (REQUIRED, now_default := new["by name"][key]) and not (
                key.startswith("--") and now_default == "None"
            ):
                yield f"{name} has another default for {key}"
        for key, default in new.get("by name", {}).items():
            if "by name" in old and key not in defaults and default == REQUIRED:
                yield f"{name} now requires {key}"


def test_nothing_that_was_released_has_gone_or_moved():
    assert {"248efb2", "40aa6a2"} <= {path.stem for path in RELEASES}
    now = surface()
    for path in RELEASES:
        assert set(breaks(json.loads(path.read_text("utf-8")), now)) <= DELIBERATE


@pytest.mark.parametrize(
    ("places", "defaults", "cause"),
    [
        ("xyz", {"x": REQUIRED, "y": "1", "z": "2"}, None),
        ("yx", {"x": REQUIRED, "y": "1"}, "other places"),
        ("x", {"x": REQUIRED, "y": "1"}, "other places"),
        ("xy", {"x": REQUIRED}, "has lost y"),
        ("xy", {"x": REQUIRED, "y": "2"}, "another default"),
        ("xy", {"x": REQUIRED, "y": "1", "z": REQUIRED}, "now requires z"),
    ],
)
def test_each_kind_of_break_is_seen(places, defaults, cause):
    released = {"f": {"by place": ["x", "y"], "by name": {"x": REQUIRED, "y": "1"}}}
    found = list(breaks(released, {"f": {"by place": list(places), "by name": defaults}, "g": {}}))
    assert [cause in text for text in found] == [True] * (cause is not None)
    assert list(breaks(released, {})) == ["f is gone"]
