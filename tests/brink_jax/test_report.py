import base64
import io
from html.parser import HTMLParser

import numpy as np
from PIL import Image

from brink_jax._results import Gallery, Gate, Outcome, Tile, sweep_plot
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
    (axes,) = sweep_plot(np.array([1, 2, 4]) / 255, **COUNTS, total=10).figure.axes
    assert {line.get_label(): list(line.get_ydata()) for line in axes.lines} == {
        "verified": [80, 50, 0],
        "falsified": [0, 10, 70],
        "unknown": [10, 30, 20],
        "correct": [90, 90],
    }
    assert [label.get_text() for label in axes.get_xticklabels()] == ["1/255", "2/255", "4/255"]


def test_a_missed_gate_is_shown_and_a_figure_with_no_value_is_not():
    page = Page(Outcome("", {"zero": 0, "undefined": np.nan}, gate=Gate(missed="1 of 2 pass")))
    assert {"Failed: 1 of 2 pass.", "zero", "0"} <= set(page.texts)
    assert "undefined" not in page.texts
