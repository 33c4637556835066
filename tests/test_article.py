"""The published article and its appendices, and the article after a change of sweep."""

import json
import os
import re
import shutil
import subprocess

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from helpers import ROOT, Page, replace, set_params, stage

from nhtlib.core.errors import NhtError
from nhtlib.core.project import Project
from nhtlib.layout import PIPELINE, lay_out
from nhtlib.pipeline.article import fill_article

LEDGER = pd.read_csv(ROOT / "reports/claims.csv", index_col="id")
ARTICLE = (ROOT / "notebooks/article.md").read_text(encoding="utf-8")


def filled(folder):
    """The article as Markdown, without its figures."""
    project = Project(folder)
    executed = {n: nbformat.read(project.built(p.name), 4) for n, p in project.staged().items()}
    ledger = pd.read_csv(folder / "reports/claims.csv", index_col="id").to_dict("index")
    return " ".join(fill_article(project, executed, ledger, lambda cell: "**Figure.** ").split())


@pytest.fixture
def copy(tmp_path):
    lay_out(ROOT, [*PIPELINE, "data/runs", "reports/findings", "reports/claims.csv"], tmp_path)
    for path in ROOT.glob("reports/*.ipynb"):
        shutil.copy(path, tmp_path / "reports")
    return tmp_path


@pytest.fixture(scope="module")
def page():
    return Page(ROOT)


def test_the_published_runs_bear_out_all_that_the_article_asserts():
    text = filled(ROOT)
    assert "Do not trust" not in text, text[:1500]
    assert "stand-in" not in text
    assert not re.search(r"[ (]\?", text), "a number is missing"
    for title in ("What we found", "What held", "What did not", "What to do"):
        assert f"**{title}.**" in text
    assert "but no run leaves the border at" in text
    assert f"{(LEDGER['verdict'] == 'not reproduced').sum()} not reproduced" in text


def test_the_article_expects_a_verdict_of_each_claim_that_it_cites():
    expected = ARTICLE.partition("{% set verdicts")[2].partition("%}")[0]
    cited = set(re.findall(r'cite\("([\w.]+)"', ARTICLE))
    assert len(cited) > 20
    assert cited <= set(re.findall(r'"([\w.]+)"', expected))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{{ celeba.fewest", "{{ celeba.fewset", "Did you mean 'fewest'"),
        ("{{ celeba.fewest", "{{ celbea.fewest", "'celbea' is undefined"),
        ('cite("cifar.norm_gap"', 'cite("cifar.norm_gpa"', "cifar.norm_gpa"),
        ('show("departures"', 'show("departrues"', "Did you mean 'departures'"),
    ],
)
def test_a_misspelt_name_is_an_error_and_deletes_no_sentence(copy, old, new, message):
    replace(copy / "notebooks/article.md", old, new)
    with pytest.raises(NhtError, match=rf"article\.md, line \d+: .*{message}"):
        filled(copy)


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
        assert (ROOT / f"reports/paper.{kind}").stat().st_size < 3.5e6


@pytest.mark.release
def test_after_a_changed_sweep_a_banner_names_what_it_no_longer_shows(copy):
    """At ρ = 0.5 one of these published runs does leave the border."""
    sweep = {"task": "cifar", "rho": 0.5, "weight_decay": [0.001, 0.1, 1], "seed": 0}
    set_params(copy, weight_decay={"sweep": sweep})
    for section in ("weight_decay", "summary", "article"):
        stage(copy, "notebook", section)
    banner, _, text = filled(copy).partition("## In brief")
    assert "Do not trust this article's prose" in banner
    assert "No reduced run of the λ sweep leaves the border" in banner
    assert '"cifar.decay_monotone") is “reproduced”. Here it is “inconclusive”' in banner
    assert "cue" not in banner
    assert "15 of 15 runs leave a cue" in text  # which the change did not touch


def test_the_table_of_departures_has_the_values_that_ran(page):
    rows = page.find("td", string="CIFAR-10, CNN").find_parent("table").find_all("tr")
    names, *cells = ([" ".join(cell.text.split()) for cell in row(["th", "td"])] for row in rows)
    table = pd.DataFrame(cells, columns=names).set_index("task")
    assert table.loc["CIFAR-10, CNN", "summed rate"] == "18.2 (19.8)"
    assert table.loc["CIFAR-10, ResNet18", "initial variance"] == "0.125 (1)"
    assert table.loc["Waterbirds", "pixels a side"] == "32 (224)"
    assert table.loc["CelebA", "steps"] == "20,000 (254,400)"


@pytest.mark.release
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize("width", [1200, 500])
def test_a_browser_draws_the_chart_and_fits_the_page_with_no_network(tmp_path, width):
    command = ["chromium", "--headless", "--dump-dom", "--virtual-time-budget=20000"]
    command += [f"--window-size={width},900", f"--user-data-dir={tmp_path}"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    command += ["--enable-logging=stderr", (ROOT / "reports/paper.html").as_uri()]
    if os.geteuid() == 0:  # as in a container, where its sandbox cannot start
        command.append("--no-sandbox")
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
    assert "Uncaught" not in done.stderr
    drawn = BeautifulSoup(done.stdout, "html.parser")
    assert len(drawn.select(".picker select")) == 2
    assert drawn.select(".vega-embed svg .mark-line path")
    assert drawn.select(".panels svg")
    assert bool(drawn.select("table.claims.cards")) == (width < 600)
