"""The published article and its appendices, and the article after a change of sweep."""

import json
import os
import re
import shutil
import subprocess
from collections import defaultdict

import nbformat
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from helpers import ROOT, Page, replace, set_params, stage, tagged
from hypothesis import given
from hypothesis import strategies as st

from nhtlib.core.errors import NhtError
from nhtlib.core.project import Project
from nhtlib.layout import PIPELINE, lay_out
from nhtlib.pipeline.article import fill_article
from nhtlib.pipeline.paper import _compact
from nhtlib.report.ledger import read_findings

STORED = ["data/runs", "data/solutions"]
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
    lay_out(ROOT, [*PIPELINE, *STORED, "reports/findings", "reports/claims.csv"], tmp_path)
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
    assert [text.count(f"## Result {number}: ") for number in (1, 2, 3)] == [1, 1, 1]
    assert "a misleading border reaches 42% (4 runs)" in text  # 0.425, 0.421, 0.429 and 0.409
    assert "redrawn in each epoch it reaches 57%" in text  # that run scores 0.5693


def test_the_article_is_short_and_its_ledger_has_every_claim():
    pdf = (ROOT / "reports/paper.pdf").read_bytes()
    assert 8 <= len(re.findall(rb"/Type ?/Page\b", pdf)) <= 16
    table = _compact(LEDGER.fillna("").assign(id=LEDGER.index).to_dict("index"), defaultdict(str))
    assert re.findall(r"\{#([\w.]+)\}", table) == list(LEDGER.index)


def test_the_page_alone_has_no_dead_link(page):
    addresses = {link["href"] for link in page.find_all("a", href=True)}
    assert [each for each in addresses if not each.startswith(("#", "https://"))] == []


def test_the_article_expects_a_verdict_of_each_claim_that_it_cites():
    expected = ARTICLE.partition("{% set verdicts")[2].partition("%}")[0]
    cited = set(re.findall(r'cite\("([\w.]+)"', ARTICLE))
    assert len(cited) > 20
    assert cited <= set(re.findall(r'"([\w.]+)"', expected))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{{ delay.close", "{{ delay.clsoe", "Did you mean 'close'"),
        ("{{ delay.close", "{{ dealy.close", "'dealy' is undefined"),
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
    assert len(links) > 10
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
    rows = {(row["choice"], row["key"]): row for row in spec["data"]["values"]}
    offered = spec["params"][0]["bind"]["options"]
    assert list(dict.fromkeys(choice for choice, _ in rows)) == offered
    full_size = [choice for choice in offered if choice.startswith("Full-size CIFAR-10")]
    records = [path.read_text() for path in ROOT.glob("data/runs/cifar-*")]
    assert len(full_size) == sum('"steps":39200' in record for record in records)
    curves = pd.read_csv(ROOT / "reports/curves/waterbirds.csv")
    curve = curves.query("setting == 'weight_decay=0.1' and step > 0")
    for name, part, column, factor, margin in [
        ("V", "steps", "step", 1, 0),
        ("V", "values", "sq_norm", 1, 0.051),
        ("worst group", "values", "shortcut_free_acc", 100, 0.51),
    ]:
        values = list(map(float, rows["Full-size Waterbirds: λ = 0.1, seed 0", name][part].split()))
        assert values == pytest.approx(list(factor * curve[column]), abs=margin)


@given(st.lists(st.floats(0, 1), min_size=2, max_size=400))
def test_thinning_hides_no_collapse(values):
    """Every evaluation has one at least as low, and one as high, within a stretch of it."""
    thinning = tagged("99_article", "thinning")
    curve = pd.DataFrame({"step": 10.0 * np.arange(1, len(values) + 1), "accuracy": values})
    kept = thinning.thinned(curve)
    assert len(kept) <= 4 * thinning.STRETCHES
    stretch = np.log(len(values)) / (thinning.STRETCHES - 1) + 1e-9
    for step, value in curve.to_numpy():
        near = kept["accuracy"].to_numpy()[abs(np.log(kept["step"].to_numpy() / step)) <= stretch]
        assert near.min() <= value <= near.max()


def test_the_editions_are_small_enough_to_send():
    for name in ("paper.html", "paper.pdf", "supplement.pdf"):
        assert (ROOT / "reports" / name).stat().st_size < 4e6


@pytest.mark.release
def test_after_a_changed_sweep_a_banner_names_what_it_no_longer_shows(copy):
    """At ρ = 0.5 one of these published runs does leave the border."""
    sweep = {"task": "cifar", "rho": 0.5, "weight_decay": [0.001, 0.1, 1], "seed": 0}
    set_params(copy, weight_decay={"sweep": sweep})
    for section in ("weight_decay", "summary", "article"):
        stage(copy, "notebook", section)
    banner, _, text = filled(copy).partition("## Abstract")
    assert "Do not trust this article's prose" in banner
    assert "No reduced run of the λ sweep abandons the border" in banner
    assert "cue" not in banner
    assert "in 29 of 36 settings" in text  # which the change did not touch


def test_the_banner_names_a_verdict_that_is_not_the_one_expected(copy):
    changed = LEDGER["verdict"].mask(LEDGER.index == "theory.delay_law", "inconclusive")
    LEDGER.assign(verdict=changed).to_csv(copy / "reports/claims.csv")
    banner = filled(copy).partition("## Abstract")[0]
    assert '"theory.delay_law") is “reproduced”. Here it is “inconclusive”' in banner


def test_the_table_of_departures_has_the_values_that_ran(page):
    rows = page.find("td", string="CIFAR-10, CNN").find_parent("table").find_all("tr")
    names, *cells = ([" ".join(cell.text.split()) for cell in row(["th", "td"])] for row in rows)
    table = pd.DataFrame(cells, columns=names).set_index("task")
    assert table.loc["CIFAR-10, CNN", "summed rate"] == "18.2 (19.8)"
    assert table.loc["CIFAR-10, ResNet18", "initial variance"] == "0.125 (1)"
    assert table.loc["Waterbirds", "pixels a side"] == "32 (224)"
    assert table.loc["CelebA", "steps"] == "20,000 (254,400)"


# What a reader does with each chart. What the page then shows is kept in the body's attributes.
STEPS = """<script>setTimeout(async () => {
  const pause = (ms) => new Promise((done) => setTimeout(done, ms)), seen = document.body.dataset;
  const set = async (input, value, ms = 1000) => {
    input.value = value;
    for (const kind of ["input", "change"]) input.dispatchEvent(new Event(kind, { bubbles: true }));
    await pause(ms);
  };
  const menus = document.querySelectorAll(".picker select");
  for (const [place, decay] of [[0, 0.1], [2, 0.001]]) {
    await set(menus[place], "Full-size CIFAR-10");
    await set(menus[place + 1], `Full-size CIFAR-10: λ = ${decay}, ρ = 0.95, seed 0`);
  }
  const chart = (number) => () => document.querySelectorAll(".vega-embed")[number];
  const [explorer, predictor] = [chart(0), chart(1)];
  for (const [name, end] of [["first", 1737.9], ["second", 6111.4]]) {
    const point = explorer().querySelector(`.mark-symbol [aria-label*="step: 39200; V: ${end}"]`);
    point.scrollIntoView({ block: "center" });
    const box = point.getBoundingClientRect();
    const at = { clientX: box.x + box.width / 2 - 1, clientY: box.y + box.height / 2 };
    at.bubbles = true;
    const under = document.elementFromPoint(at.clientX, at.clientY);
    under.dispatchEvent(new PointerEvent("pointermove", at));
    under.dispatchEvent(new MouseEvent("click", at));
    await pause(300);
    seen[`${name}Hover`] = document.querySelector("#vg-tooltip-element")?.textContent;
    seen[`${name}Tap`] = document.querySelector("output").textContent;
  }
  const control = (name, rest = "") => predictor().querySelector(`input[name=${name}]${rest}`);
  const title = () => predictor().querySelector(".role-title-text").textContent;
  control("optimiser", "[value=SGD]").click();
  control("inputs", "[value='1']").click();
  const readings = {};
  for (let hundredths = 3; hundredths <= 100; hundredths++) {
    await set(control("amplitude"), hundredths / 100, 50);
    readings[hundredths] = title();
  }
  seen.readings = JSON.stringify(readings);
  seen.overflow = document.documentElement.scrollWidth - innerWidth;
  seen.width = innerWidth;
  await set(control("amplitude"), 0.25);
  parent.postMessage("turn", "*");
  await pause(2000);
  dispatchEvent(new Event("resize"));
  await pause(2000);
  seen.turned = `${innerWidth}: ${title()}`;
  seen.cards = cards;
  parent.postMessage(document.documentElement.outerHTML, "*");
}, 5000);
const cards = document.querySelectorAll("table.claims.cards").length</script>"""
# Chromium has no window as narrow as a phone, so the paper is drawn in a frame and copied out.
FRAME = """<iframe src="paper.html" width="%d" height="900"></iframe>
<script>onmessage = (event) => {
  if (event.data == "turn") return (document.querySelector("iframe").width = 700);
  const page = new DOMParser().parseFromString(event.data, "text/html");
  document.body.replaceWith(page.body);
}</script>"""


@pytest.mark.release
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize("width", [1280, 390])
def test_in_a_browser_with_no_network_a_reader_uses_both_charts(tmp_path, width):
    paper = (ROOT / "reports/paper.html").read_bytes()
    (tmp_path / "paper.html").write_bytes(paper + STEPS.encode())
    (path := tmp_path / "frame.html").write_text(FRAME % width)
    command = ["chromium", "--headless", "--dump-dom", "--virtual-time-budget=60000"]
    command += ["--window-size=1400,1000", f"--user-data-dir={tmp_path}"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    command += ["--enable-logging=stderr", path.as_uri()]
    if os.geteuid() == 0:  # as in a container, where its sandbox cannot start
        command.append("--no-sandbox")
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
    assert "Uncaught" not in done.stderr
    drawn = BeautifulSoup(done.stdout, "html.parser")
    explorer, seen = drawn.select_one(".vega-embed"), drawn.body.attrs
    for name, run, end in [("first", "the run", 1738), ("second", "compared with", 6111)]:
        for text in (seen[f"data-{name}-hover"], seen[f"data-{name}-tap"]):
            assert run in text
            # On a phone the last few evaluations lie within one pixel.
            assert float(re.findall(r"[\d.]+$", text)[0]) == pytest.approx(end, rel=0.002)
    for words in ("V = 1,738", "V = 6,111", "clean 54.1%", "official CIFAR-10"):
        assert words in explorer.text

    readings = json.loads(seen["data-readings"])
    trained = {int(at): float(text.rpartition(": ")[2]) for at, text in readings.items()}
    assert list(trained) == list(range(3, 101))
    runs = pd.DataFrame(read_findings(Project(ROOT), "geometry")["tables"]["runs"]["columns"])
    means = runs.query("name == 'SGD' and inputs == 1").groupby("amplitude")["margin"].mean()
    assert [trained[25], trained[42]] == pytest.approx([means[0.25], means[0.42]], abs=0.006)
    assert trained[25] == pytest.approx(0.69, abs=0.02)
    assert seen["data-turned"] == f"700: {readings['25']}"

    assert int(seen["data-width"]) == width
    assert int(seen["data-overflow"]) <= 0
    assert drawn.select(".panels svg")
    assert (int(seen["data-cards"]) > 0) == (width < 600)
