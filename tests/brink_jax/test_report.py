import base64
import io
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from brink_jax._results import Gallery, Gate, Outcome, Tile, sweep_plot
from brink_jax._results.charts import Axis, Chart, decades, share_within
from brink_jax._results.report import render

TEXT = '"><img src=x onerror=alert(1)> {{ 1 + 1 }} &amp;'
RUN = {"command": f"brink certify {TEXT}", "device": "cpu", "versions": {"jax": "0"}}
COUNTS = {"verified": [8, 5, 0], "falsified": [0, 1, 7], "unknown": [1, 3, 2]}


class Page(HTMLParser):
    def __init__(self, outcome):
        super().__init__()
        self.attributes, self.texts = [], []
        self.feed(render(outcome, "certify", RUN))

    def handle_starttag(self, tag, attributes):
        self.attributes += attributes

    def handle_data(self, data):
        self.texts += [data.strip()] * bool(data.strip())

    @property
    def addresses(self):
        return [value for name, value in self.attributes if name in ("src", "href")]


def test_the_page_leads_with_the_answer_and_holds_all_that_it_shows():
    summary = {"rules": {"classes": TEXT}, "per_class": {TEXT: {"n": 1}}, "rows": [{"a": TEXT}]}
    gallery = Gallery("Pictures", [Tile([np.zeros((4, 4))], TEXT)])
    sections = [sweep_plot([0.1, 0.2, 0.3], **COUNTS, total=10), gallery]
    page = Page(Outcome("The answer.", summary, sections=sections, warnings=[TEXT]))
    order = ["The answer.", "Verdicts against eps", "Pictures", "Summary", RUN["command"]]
    assert [text for text in page.texts if text in order] == order
    assert sum(TEXT in text for text in page.texts) == 6
    assert len(page.addresses) == 3
    assert all(address.startswith("data:") for address in page.addresses)
    assert not [name for name, _ in page.attributes if name.startswith("on")]


def test_a_large_picture_is_shrunk():
    page = Page(Outcome("", {}, sections=[Gallery("", [Tile([np.zeros((600, 1200, 3))], "")])]))
    picture = base64.b64decode(page.addresses[-1].partition(",")[2])
    assert Image.open(io.BytesIO(picture)).size == (256, 128)


def test_a_sweep_plots_shares_of_all_inputs():
    chart = sweep_plot(np.array([1, 2, 4]) / 255, **COUNTS, total=10)
    assert {line.name: list(line.y) for line in chart.series} == {
        "verified": [80, 50, 0],
        "falsified": [0, 10, 70],
        "unknown": [10, 30, 20],
        "correct": [90, 90],
    }
    assert list(chart.x.ticks().values()) == ["1/255", "2/255", "4/255"]


def test_a_chart_puts_a_point_where_its_ticks_say():
    across = decades("queries", [3, 40], least=1)
    chart = Chart("", across, Axis("%", 0, 100), [share_within([10, 10, 40], 4, across)])
    picture = ElementTree.fromstring(chart.svg())
    at = {
        text.text: [float(n) for n in re.findall(r"[\d.]+", text.get("transform", ""))]
        for text in picture.findall("{*}text")
    }
    corners = picture.find("{*}polyline").get("points").split()
    x, y = map(float, corners[2].split(","))
    assert x == at["10"][0]
    assert y + 4 == pytest.approx((at["40"][1] + at["60"][1]) / 2, abs=0.1)


def test_a_missed_gate_is_shown_and_a_figure_with_no_value_is_not():
    page = Page(Outcome("", {"zero": 0, "undefined": np.nan}, gate=Gate(missed="1 of 2 pass")))
    assert {"Failed: 1 of 2 pass.", "zero", "0"} <= set(page.texts)
    assert "undefined" not in page.texts
