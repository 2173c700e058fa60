"""The report: one page with its pictures inside."""

import base64
from collections.abc import Mapping
from typing import Any

from .outcome import Outcome, plain, show
from .pictures import to_png

#: Pictures are shown at their own size, or 84 points high. More pixels would make the page heavy.
_LARGEST_SIDE = 256


def render(outcome: Outcome, name: str, run: Mapping[str, Any], *, is_page: bool = True) -> str:
    """The HTML for the outcome of the command `name`: a page, or a part of a notebook's."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        show=show,
        image=lambda image: _data_url(to_png(image, largest_side=_LARGEST_SIDE)),
        chart=lambda chart: _data_url(chart.svg().encode(errors="replace"), "svg+xml"),
    )
    summary = plain(outcome.summary)
    rules = summary.pop("rules", {})
    template = environment.get_template("report.html")
    return template.render(
        outcome=outcome, name=name, run=run, summary=summary, rules=rules, is_page=is_page
    )


def _data_url(picture: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64," + base64.b64encode(picture).decode()
