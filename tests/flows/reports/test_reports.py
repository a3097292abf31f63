import itertools
import random
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from fl_metrics.model.card import Metrics, ModelCard, Step
from fl_metrics.mtlf.entries import Entry
from flows.reports import charts, sections
from flows.reports.page import Section, as_html, as_markdown, figure
from vfl.alignment.steps import AlignmentSummary, PartyCounts

HOSTILE = "<img src=x onerror=alert(1)> ![x](http://localhost/x) | *a*\n# b"
SECTIONS = [Section(HOSTILE, HOSTILE, [["name"], [HOSTILE]], items=[HOSTILE])]


def test_text_stays_text_in_html_markdown_and_pictures():
    rendered = MarkdownIt().enable("table").render(as_markdown(HOSTILE, HOSTILE, SECTIONS))
    for page in (as_html(HOSTILE, HOSTILE, SECTIONS), rendered):
        assert "<img" not in page
        assert "<td>&lt;img src=x onerror=alert(1)&gt; ![x](http://localhost/x) | *a*" in page
    picture = charts.confusion("t", ["<a>", "&\x1ab"], [[1, 2], [0, 0]])
    assert {"<a>", "& b"} <= set(ElementTree.fromstring(picture.svg).itertext())


def test_figures_of_one_class_name_it():
    figures = Metrics(rows=9, accuracy=0.5, recall=0.25)
    card = ModelCard.model_construct(classes=["ja", "nein"])
    assert ["Recall of nein", "0.250"] in sections._compared(card, {"Training": figures})


def test_every_curve_stays_inside_its_frame():
    rng = random.Random(1)
    for _ in range(100):
        scale = rng.choice([0, 1e-6, 1, 1e9])
        line = [(step, rng.uniform(-1, 1) * scale) for step in range(rng.randint(1, 40))]
        svg = ElementTree.fromstring(charts.curves("t", "round", {"a": line}, figure).svg)
        points = [point.split(",") for point in svg.find("{*}polyline").get("points").split()]
        assert len(points) == len(line)
        assert all(60 <= float(x) <= 460 and 50 <= float(y) <= 260 for x, y in points)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 8, 24])
def test_a_confusion_matrix_shows_every_name_and_number_without_overlap(browser, count):
    classes = [f"handover_failure_{number}" for number in range(count)]
    counts = [[12_345 * (row + 1) + column for column in range(count)] for row in range(count)]
    page = browser.new_page()
    page.set_content(charts.confusion("Confusion matrix", classes, counts).svg)
    measure = "all => all.map(each => [each.textContent, each.getBoundingClientRect().toJSON()])"
    texts = page.locator("text").evaluate_all(measure)
    ((_, frame),) = page.locator("svg").evaluate_all(measure)

    shown = [text for text, _ in texts]
    assert all(shown.count(name) == 2 for name in classes)
    assert {f"{cell:,}" for row in counts for cell in row} <= set(shown)
    for _, box in texts:
        assert frame["left"] <= box["left"] and box["right"] <= frame["right"]
        assert frame["top"] <= box["top"] and box["bottom"] <= frame["bottom"]
    for (_, a), (_, b) in itertools.combinations(texts, 2):
        beside = a["right"] <= b["left"] or b["right"] <= a["left"]
        assert beside or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


def test_a_models_page_says_what_was_published_and_on_which_rows():
    figures = Metrics(rows=900, accuracy=0.5, loss=1e8, rmse=13_561.2)
    card = ModelCard(
        study="load",
        analytics_id="NF_LOAD",
        run_id="run",
        kind="horizontal",
        model="linear",
        task="regression",
        label="throughput",
        participants=["a", "b", "c"],
        training=figures,
        history=[Step(number=number, training=figures) for number in range(1, 31)],
        kept_step=22,
    )
    entry = Entry(card=card, model_id=1, version=1, published="2027-01-01T00:00:00Z")
    page = as_html("Training", "today", sections.model(entry))

    for promise in ("throughput", "22 (kept)", "lowest loss", "No rows were held out"):
        assert promise in page
    assert "<td>13,561</td>" in page
    assert "e+0" not in "".join(cell for s in sections.model(entry) for r in s.table for cell in r)


def test_an_alignments_page_explains_every_lost_row():
    counts = PartyCounts(
        identifier="c_rnti",
        blind=False,
        enrols=False,
        engines=["oprf"],
        rows=10_000,
        left_out={"outside the window": 9_465},
        unusable={"expired": 35},
        usable=500,
        subscribers=400,
    )
    summary = AlignmentSummary.model_construct(
        intersection=300, engine="oprf", parties={"ran": counts}
    )
    page = as_html("Alignment", "today", [sections.alignment(summary)])
    assert "lost 9,465 of its 10,000 rows as outside the window" in page
    assert "lost 35 of its 10,000 rows as expired; they are bound, but not at" in page
    assert "<td>400</td><td>100</td>" in page
