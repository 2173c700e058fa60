"""The report: one page with its pictures inside."""

import base64
from collections.abc import Mapping
from typing import Any

import jinja2

from .outcome import Outcome, show
from .pictures import figure_to_png, to_png


def render(outcome: Outcome, name: str, run: Mapping[str, Any]) -> str:
    """The HTML for the outcome of the command `name`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        show=show,
        image=lambda image: _data_url(to_png(image)),
        figure=lambda figure: _data_url(figure_to_png(figure)),
    )
    return environment.get_template("report.html").render(outcome=outcome, name=name, run=run)


def _data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
