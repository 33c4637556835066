"""Changing a parameter in a notebook, through a real kernel, as JupyterLab drives it."""

import re
import shutil
import sys
from contextlib import contextmanager

import nbformat
import pytest
from helpers import MODULAR, ROOT, dvc, nht, results, set_params, working
from hypothesis import given
from hypothesis import strategies as st
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from nhtlib.core.cells import COMPUTED, assigned, with_values
from nhtlib.core.project import Project
from nhtlib.layout import copy_pipeline
from nhtlib.tasks.spec import make_spec
from nhtlib.training.compute import Compute
from nhtlib.training.progress import Progress
from nhtlib.training.store import locate

SWEEPS = {
    "sweep": MODULAR | {"weight_decay": [0.5], "stop_after": 10**6},
    "lr_sweep": MODULAR | {"lr": [0.002]},
    "p_sweep": MODULAR | {"p": [7]},
}
CELL = "\n".join(['profile = "smoke"', *(f"{name} = {value}" for name, value in SWEEPS.items())])


class Lab:
    """Notebook 02 with small sweeps, open in a kernel."""

    def __init__(self, project, manager, client):
        self.project, self.manager, self.client = project, manager, client
        self.path = project.notebooks()["modular_arithmetic"]
        self.notebook = nbformat.read(self.path, as_version=4)
        self.save(CELL)

    def save(self, cell):
        self.notebook.cells[1].source = cell
        nbformat.write(self.notebook, self.path)

    def run(self, *cells, interrupt_on=None, answer=None):
        """Run the cells, then the one that trains. Gives all that it showed, as text.

        Its questions go to `asked`. They come by another socket, in no fixed order with the rest.
        """
        shown, self.asked = [], []

        def show(message):
            nonlocal interrupt_on
            content, data = message["content"], message["content"].get("data", {})
            shown.extend([content.get("text", ""), *content.get("traceback", [])])
            shown.extend(data.get(f"text/{kind}", "") for kind in ("markdown", "html"))
            if interrupt_on and interrupt_on in shown[-1]:
                interrupt_on = self.manager.interrupt_kernel()

        def ask(message):
            self.asked.append(message["content"]["prompt"])
            self.client.input(answer)

        for cell in (*cells, self.notebook.cells[2].source):
            self.client.execute_interactive(
                cell, output_hook=show, stdin_hook=ask, allow_stdin=bool(answer), timeout=300
            )
        return "\n".join(filter(None, map(str.strip, shown)))


@contextmanager
def opened(folder):
    manager = KernelManager(
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), transport="ipc", ip=f"{folder}/k"
    )
    manager.start_kernel(cwd=folder / "a {project}" / "notebooks")
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(300)
        yield manager, client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    copy_pipeline(ROOT, root := folder / "a {project}", "smoke")
    set_params(root, modular_arithmetic=SWEEPS, compute={"device": "cpu"})
    with opened(folder) as kernel:
        lab = Lab(Project(root), *kernel)
        assert "3/3 runs 100%" in lab.run(CELL)
        yield lab


def edited(old, new):
    assert old in CELL
    return CELL.replace(old, new, 1)


def test_an_added_value_is_announced_drawn_interrupted_resumed_and_finished(lab):
    assert lab.run(CELL) == ""
    cell = edited("'steps': 30", "'steps': [30, 5100]")
    first = lab.run(cell, interrupt_on="<img")
    assert re.search(r"1 to train\.\n.*steps=5100.*: 5,100 steps\n.*This will take about", first)
    assert re.search(r"0/1 runs \d+%, .* gone, about .* left", first)
    (step,) = re.findall(r"Interrupted with 1 of 1 to go.*\n.*: saved at step ([\d,]+)$", first)
    assert "Traceback" not in first

    second = lab.run(cell)
    assert f"resuming from step {step}\n" in second
    assert float(re.search('progress value="(.*?)"', second)[1]) == pytest.approx(
        int(step.replace(",", "")) / 5100, abs=1e-3
    )
    assert "1/1 runs 100%" in second
    assert max(r["curves"]["step"][-1] for r in results(lab.project.root).values()) == 5100
    assert not working(lab.project, "live")


def test_training_for_over_an_hour_asks_first(lab):
    cell = edited("'steps': 30", "'steps': 10**8")
    text = lab.run(cell, answer="no")
    (hours,) = re.findall(r"take about ([\d,.]+ hours)\.\nNhtError: nothing was trained", text)
    assert lab.asked == [f"Train for about {hours}? Type y and Enter to start: "]
    assert not working(lab.project, "step")
    assert "saved at step" in lab.run(cell, answer=" Y", interrupt_on="<img")
    shutil.rmtree(lab.project.cache / "runs")


def test_the_cell_that_ran_is_checked_and_not_the_saved_one(lab):
    lab.run(CELL)
    misspelt = edited("\nsweep", "\nsweeep")
    message = "NhtError: the parameters cell does not set `sweep`, which this notebook uses."
    assert lab.run(misspelt) == f"{message} Is `sweeep` misspelt?"
    lab.save(misspelt)
    assert lab.run(CELL) == ""
    lab.save(computed := edited("[7]", "[] + [7]"))
    assert lab.run(computed) == ""
    assert lab.project.section_parameters("modular_arithmetic")["p_sweep"] == SWEEPS["p_sweep"]
    lab.save(CELL)


@pytest.mark.parametrize(
    ("cells", "line"),
    [
        ([f"{CELL}\nweight_decay = [0.7]"], "**`weight_decay` has no effect:**"),
        ([CELL, CELL.replace('profile = "smoke"', "")], "**`profile` keeps an earlier value:**"),
        ([CELL, "width = 64"], "**`width` has no effect:**"),
        ([edited("[0.5]", "[0.5], 'repeat': {'weight_decay': [0.5, 0.7]}")], "weight_decay 0.7, "),
        ([edited("[0.5]", "[0.5], 'repeat': {'weight_decay': ['0.5', 'abc']}")], "'0.5', 'abc', "),
        ([edited("'modular'", "'cifar'")], "NhtError: `sweep` has the task 'cifar', but"),
        ([edited("[0.002]", "1e39")], "NhtError: parameter 'lr' is 1e+39: float32 holds"),
        ([edited("[0.5]", "[0.9]").replace("[7]", "[1]")], "NhtError: parameter 'p' is 1"),
    ],
)
def test_a_mistake_gets_one_line_and_trains_nothing(lab, cells, line):
    before = results(lab.project.root)
    lines = [each for each in lab.run(*cells).splitlines() if "differs from" not in each]
    assert [line in each for each in lines] == [True]
    assert results(lab.project.root) == before


def test_a_helper_in_the_cell_is_not_stray(lab):
    assert lab.run("primes = [7]\n" + edited("[7]", "primes")) == ""


def test_braces_in_the_path_run_a_stage_and_dvc_says_how_to_live_with_them(lab):
    root, path = lab.project.root, lab.project.notebooks()["theory"]
    notebook = nbformat.read(path, as_version=4)
    notebook.cells[2:] = [nbformat.v4.new_code_cell("noisy['steps']")]
    nbformat.write(notebook, path)
    set_params(root, theory={"noisy": {"steps": 77}})
    nht(root, "notebook", "theory", module="nhtlib.report")
    _, parameters, last = nbformat.read(root / "reports" / path.name, as_version=4).cells
    assert assigned(parameters.source) == lab.project.section_parameters("theory")
    assert (last.execution_count, last.outputs[0].data["text/plain"]) == (2, "77")

    assert "dvc cache dir --local" in dvc(root, "repro", "prepare", succeeds=False)
    dvc(root, "cache", "dir", "--local", root.parent / "cache")
    dvc(root, "repro", "prepare")


def progress_of(project, monkeypatch, **fields):
    """A published sweep's progress, on a core that takes a second for 100 steps."""
    seconds = "nhtlib.training.progress.core_seconds"
    monkeypatch.setattr(seconds, lambda steps: {run.key: 0.01 for run in steps})
    (run,) = locate(project, [make_spec({"task": "modular", "steps": 20_000} | fields)])
    return run, Progress([run], {run.key: "run"}, Compute(device="cpu"), on_this_cpu=True)


def test_the_time_allows_for_a_run_that_stops_early_like_its_neighbours(monkeypatch, capsys):
    progress_of(Project(ROOT), monkeypatch, weight_decay=0.7)[1].announce()
    text = capsys.readouterr().err
    steps = int(re.search(r"likely ([\d,]+) of its 20,000 steps", text)[1].replace(",", ""))
    assert 3500 <= steps <= 5500  # where the published runs at λ = 1 and 0.5 end
    assert f"about {5 * round(steps / 500)} s." in text
    progress_of(Project(ROOT), monkeypatch, operation="divide")[1].announce()
    assert ": 20,000 steps\nThis will take about 3 min." in capsys.readouterr().err


def test_a_log_gets_a_line_a_minute_with_the_speed_that_was_seen(project, monkeypatch, capsys):
    assert not sys.stderr.isatty()
    run, progress = progress_of(project, monkeypatch)
    run.working("step").parent.mkdir(parents=True)
    for second in range(150):
        monkeypatch.setattr("nhtlib.training.progress.time.monotonic", lambda now=second: now)
        run.working("step").write_text(str(20 * second))
        progress.watch(run)
        progress.refresh()
    assert capsys.readouterr().err.splitlines() == [
        "0/1 runs 6%, 01:00 gone, about 16 min left",
        "0/1 runs 12%, 02:00 gone, about 15 min left",
    ]


def test_a_terminal_gets_a_bar(project, monkeypatch, capsys):
    monkeypatch.setenv("NHT_TERMINAL", "1")
    run, progress = progress_of(project, monkeypatch)
    progress.announce()
    progress.watch(run)
    progress.refresh()
    progress.close()
    assert re.search(r"\r\| +\| 0/1 runs 0%, .* gone, about 3 min left", capsys.readouterr().err)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


@given(st.fixed_dictionaries({}, optional=dict.fromkeys("abcd", values)))
def test_a_rewritten_cell_gives_the_values_in_force_and_keeps_its_comments(wanted):
    source = "# λ\na = 'é'; b = [1] + [2]  # kept\nc = {\n  'x': [1],\n}\nc['x'].append(2)\nd = 4"
    assert assigned(source) == {"a": "é", "b": COMPUTED, "c": COMPUTED, "d": 4}
    exec(rewritten := with_values(source, wanted), {}, found := {})
    assert found == {"a": "é", "b": [1, 2], "c": {"x": [1, 2]}, "d": 4} | wanted
    assert rewritten.startswith("# λ\n")
    assert "# kept" in rewritten
