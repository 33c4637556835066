"""Changing a parameter in a notebook, through a real kernel, as JupyterLab drives it."""

import re
import shutil
import sys
from contextlib import contextmanager

import nbformat
import pytest
from helpers import MODULAR, ROOT, nht, replace, results, set_params, working
from hypothesis import given
from hypothesis import strategies as st
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from nhtlib import NhtError
from nhtlib.analysis.claims import VERDICTS
from nhtlib.core.cells import COMPUTED, assigned
from nhtlib.core.project import Project
from nhtlib.layout import PIPELINE, lay_out
from nhtlib.pipeline.runner import with_values
from nhtlib.report.parameters import check_parameters
from nhtlib.tasks.spec import make_spec
from nhtlib.training.compute import Compute
from nhtlib.training.locate import locate
from nhtlib.training.progress import Progress
from smoke import copy_pipeline

PARAMETERS = 3  # the place of that cell, below the question, the answer and the introduction
NOTEBOOK_03 = "notebooks/03_weight_decay.ipynb"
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
        self.notebook.cells[PARAMETERS].source = cell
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

        for cell in (*cells, self.notebook.cells[PARAMETERS + 1].source):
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


@pytest.mark.parametrize(("right", "typo"), [("images", "image"), ("labels", "label")])
def test_a_misspelt_parameter_that_was_saved_is_named(project, right, typo):
    replace(
        path := project.root / "notebooks/your_data.ipynb", f'"{right} = None', f'"{typo} = None'
    )
    with pytest.raises(NhtError, match=f"does not set `{right}`.* Is `{typo}` misspelt"):
        check_parameters(path, {}, {})


def test_an_added_value_is_announced_drawn_interrupted_resumed_and_finished(lab):
    assert lab.run(CELL) == ""
    cell = edited("'steps': 30", "'steps': [30, 5100]")
    first = lab.run(cell, interrupt_on="left</p><img")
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


def test_editing_a_threshold_in_notebook_03_and_running_its_cell_changes_the_verdict(lab, tmp_path):
    """On the published runs, in the kernel that is already open."""
    lay_out(ROOT, [*PIPELINE, "data/runs"], tmp_path)
    cells = [cell.source for cell in nbformat.read(ROOT / NOTEBOOK_03, as_version=4).cells]
    first, rules = (next(c for c in cells if f"def {n}" in c) for n in ("three_r", "decay_mono"))

    def verdict(*sources, name=r"(cifar.decay\_monotone)"):
        shown = []
        for source in sources:
            reply = lab.client.execute_interactive(source, output_hook=shown.append, timeout=300)
            assert reply["content"]["status"] == "ok", reply["content"]
        text = "".join(m["content"].get("data", {}).get("text/markdown", "") for m in shown)
        (row,) = (line for line in text.splitlines() if name in line)
        return next(cell for cell in row.split(" | ") if cell in VERDICTS)

    try:
        start = f"import os; os.chdir({str(tmp_path)!r})"
        assert verdict(start, *cells[PARAMETERS : PARAMETERS + 2], first, rules) == "reproduced"
        assert verdict(rules.replace("least=0.9", "least=1.1")) == "not reproduced"
        assert verdict(rules) == "reproduced"
        # A value is judged on the full-size runs.
        values = next(cell for cell in cells if "def middle_accuracy" in cell)
        name, rule = r"(cifar.middle\_accuracy)", "middle_accuracy(runs, paper, *, points=5)"
        assert verdict(values, name=name) == "not reproduced"
        assert verdict(values.replace(rule, rule.replace("5", "15")), name=name) == "reproduced"
    finally:
        lab.client.execute_interactive(f"os.chdir({str(lab.project.root)!r})")


def test_training_for_over_an_hour_asks_first(lab):
    cell = edited("'steps': 30", "'steps': 10**8")
    text = lab.run(cell, answer="no")
    (hours,) = re.findall(r"take about ([\d,.]+ hours)\..*\nNhtError: nothing was trained", text)
    assert lab.asked == [f"Train for about {hours}? Type y and Enter to start: "]
    assert not working(lab.project, "live")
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


def test_a_stage_runs_with_the_values_of_params_even_below_a_folder_with_braces(lab):
    root, path = lab.project.root, lab.project.notebooks()["theory"]
    notebook = nbformat.read(path, as_version=4)
    notebook.cells[PARAMETERS + 1 :] = [nbformat.v4.new_code_cell("noisy['steps']")]
    nbformat.write(notebook, path)
    set_params(root, theory={"noisy": {"steps": 77}})
    nht(root, "notebook", "theory", module="nhtlib.pipeline")
    *_, parameters, last = nbformat.read(root / "reports" / path.name, as_version=4).cells
    assert assigned(parameters.source) == lab.project.section_parameters("theory")
    assert (last.execution_count, last.outputs[0].data["text/plain"]) == (3, "77")


def progress_of(project, monkeypatch, **fields):
    """A sweep's progress, on a core that takes a second for 100 steps, and a clock to set."""
    clock, module = [0], "nhtlib.training.progress"
    monkeypatch.setattr(f"{module}.step_seconds", lambda runs, _: dict.fromkeys(runs, 0.01))
    monkeypatch.setattr(f"{module}.time.monotonic", lambda: clock[0])
    (run,) = locate(project, [make_spec({"task": "modular", "steps": 20_000} | fields)])
    run.working("live").parent.mkdir(parents=True)
    progress = Progress([run], {run.key: "run"})

    def watch(seconds, steps_a_second):
        for clock[0] in range(seconds):
            run.write_live(steps_a_second * clock[0], 0, [{"step": 0}])
            progress.show([run])

    return progress, watch


def test_the_wait_is_announced_with_the_caveat_that_a_run_may_stop_early(
    project, monkeypatch, capsys
):
    progress_of(project, monkeypatch)[0].announce(Compute(device="cpu"), on_this_cpu=True)
    expected = ": 20,000 steps\nThis will take about 3 min. A run that generalises stops sooner."
    assert expected in capsys.readouterr().err


def test_the_cpus_time_is_not_announced_as_that_of_a_gpu(project, monkeypatch, capsys):
    progress_of(project, monkeypatch)[0].announce(Compute(), on_this_cpu=False)
    assert "\nThis machine's CPU would take about 3 min. The runs go to" in capsys.readouterr().err


def test_a_log_gets_a_line_a_minute_with_the_speed_that_was_seen(project, monkeypatch, capsys):
    assert not sys.stderr.isatty()
    progress_of(project, monkeypatch)[1](150, 20)
    assert capsys.readouterr().err.splitlines() == [
        "0/1 runs 6%, 01:00 gone, about 16 min left",
        "0/1 runs 12%, 02:00 gone, about 15 min left",
    ]


def test_a_terminal_gets_a_bar(project, monkeypatch, capsys):
    monkeypatch.setenv("NHT_TERMINAL", "1")
    progress, watch = progress_of(project, monkeypatch)
    watch(6, 100)
    progress.show([], last=True)
    assert re.search(r"\r\|. +\| 0/1 runs 2%, .* gone, about 3 min left", capsys.readouterr().err)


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
