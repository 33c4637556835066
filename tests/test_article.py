"""The published article and its appendices, and the article after a change of sweep."""

import json
import re

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, Page, nht, set_params

from nhtlib.layout import PIPELINE, lay_out

LEDGER = pd.read_csv(ROOT / "reports/claims.csv", index_col="id")
PLAIN = re.compile(r"“[^”]+” is \[")  # a verdict in the ledger's words, where prose gave way


def said(folder):
    cells = nbformat.read(folder / "reports/00_article.ipynb", as_version=4).cells
    outputs = (output.get("data", {}) for cell in cells for output in cell.get("outputs", []))
    return "\n".join(data.get("text/markdown", "") for data in outputs)


@pytest.fixture(scope="module")
def page():
    return Page(ROOT)


def test_the_published_article_needs_none_of_its_fallbacks():
    text = said(ROOT)
    assert not PLAIN.search(text), "a verdict or a fact has changed, so rewrite that sentence"
    assert "stand-in" not in text
    for title in ("What we found", "What held", "What did not", "What to do"):
        assert f"**{title}.**" in text
    assert "but no run leaves the border at" in text
    assert f"{(LEDGER['verdict'] == 'not reproduced').sum()} not reproduced" in text


def test_each_claim_has_its_evidence_and_rule_and_each_link_its_verdict(page):
    page.check()
    for name, claim in LEDGER.iterrows():
        row = page.find(id=name).find_parent("tr")
        assert row.strong.text == claim["verdict"]
        assert row.find_previous("h1")["id"] == claim["notebook"]
        assert row.find(href=f"#rule-{name}")
        assert f'"{name}"' in page.find(id=f"rule-{name}").pre.text
    links = [link for link in page.find_all("a", title=True) if link.text in set(LEDGER["verdict"])]
    assert len(links) > 20
    for link in links:
        assert (link["href"], link.text) == (f"#{link['title']}", LEDGER["verdict"][link["title"]])


def test_every_citation_is_among_the_references(page):
    entries = page.find(id="references").find_next("ul").find_all("li")
    listed = {entry.a["href"] for entry in entries}
    cited = [link["href"] for link in page.select('main a[href^="http"]')]
    assert set(cited) == listed
    assert [address for address in listed if cited.count(address) == 1] == []


def test_the_chart_holds_the_records_own_curves(page):
    spec = json.loads(page.find("script", class_="chart").string)
    rows = {row["choice"]: row for row in spec["data"]["values"]}
    assert list(rows) == spec["params"][0]["bind"]["options"]
    curves = pd.read_csv(ROOT / "reports/curves/waterbirds.csv")
    curve = curves.query("setting == 'weight_decay=0.1' and step > 0")
    shown = rows["Waterbirds: λ = 0.1, seed 0"]
    for name, column, factor, margin in [
        ("step", "step", 1, 0),
        ("V", "sq_norm", 1, 0.051),
        ("worst group", "shortcut_free_acc", 100, 0.51),
    ]:
        values = list(map(float, shown[name].split()))
        assert values == pytest.approx(list(factor * curve[column]), abs=margin)


def test_both_editions_are_small_enough_to_send():
    for kind in ("html", "pdf"):
        assert (ROOT / f"reports/paper.{kind}").stat().st_size < 3e6


def test_a_changed_sweep_takes_back_what_it_no_longer_shows(tmp_path):
    """At ρ = 0.5 one of these published runs does leave the border. Two sections are gone too."""
    lay_out(ROOT, [*PIPELINE, "data/runs", "reports/findings"], tmp_path)
    sweep = {"task": "cifar", "rho": 0.5, "weight_decay": [0.001, 0.1, 1], "seed": 0}
    set_params(tmp_path, weight_decay={"sweep": sweep})
    stages = (tmp_path / "dvc.yaml").read_text().replace("      pretrained: 15_pretrained\n", "")
    stages = re.sub(r"(?s)\n  full_size:\n.*?\n\n", "\n", stages)
    (tmp_path / "dvc.yaml").write_text(stages)
    for section in ("weight_decay", "article"):
        nht(tmp_path, "stage", "notebook", section)
    text, before = said(tmp_path), said(ROOT)
    for words in (
        "no network leaves it",
        "no run leaves the border",
        "end relying on the border",
        "has the larger norm](",
        "frozen pretrained model",
        "refit the head",
        "Most of our image runs",
        "What changes at full size?",
        "part of the way",
    ):
        assert words in before
        assert words not in text
    assert "“The shortcut solution has the larger norm” is [inconclusive]" in text
    assert "15 of 15 runs leave a cue" in text  # which the change did not touch

    table = pd.read_csv(tmp_path / "reports/00_article/departures.csv", index_col="task")
    assert table.loc["CIFAR-10, CNN", "summed rate"] == "18.2 (19.8)"
    assert table.loc["CIFAR-10, ResNet18", "initial variance"] == "0.125 (1)"
    assert table.loc["Waterbirds", "pixels a side"] == "32 (224)"
    assert table.loc["CelebA", "steps"] == "20,000 (254,400)"
