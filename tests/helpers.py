import io
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from bs4 import BeautifulSoup
from PIL import Image
from ruamel.yaml import YAML

from nhtlib.analysis.events import SHORTCUT_FREE
from nhtlib.core.cells import definitions
from nhtlib.datasets.archive import unpacked
from nhtlib.datasets.arrays import stand_in
from nhtlib.tasks.loop import Trainer
from nhtlib.tasks.spec import make_spec

ROOT = Path(__file__).parents[1]
MODULAR = {"task": "modular", "p": 11, "width": 16, "batch_size": 32, "steps": 30, "eval_every": 10}
CIFAR = {"task": "cifar", "edition": "stand-in", "image_size": 8, "border": 1, "crop_padding": 2}
CIFAR |= {"width": 4, "batch_size": 500, "steps": 10, "evaluations": 2, "eval_size": 100}
GROUPS = {"task": "waterbirds", "edition": "stand-in", "image_size": 8, "crop_padding": 1}
GROUPS |= {"width": 4, "batch_size": 96, "steps": 10, "evaluations": 2, "eval_size": 40}
HEAD = {"task": "head", "edition": "stand-in", "steps": 10, "batch_size": 96, "eval_every": 5}
KINDS = {"modular": MODULAR, "cifar": CIFAR, "groups": GROUPS}
KINDS["resnet"] = CIFAR | {"model": "resnet18_batchnorm", "width": 2, "batch_size": 50}
KINDS["head"] = HEAD | {"fit_on": "balanced"}
every_kind = pytest.mark.parametrize("fields", KINDS.values(), ids=KINDS)
IMAGES = stand_in("cifar")


def trainer(fields, device="cpu"):
    spec = make_spec(fields)
    data = spec.source and (
        IMAGES if spec.task == "cifar" else stand_in(spec.task, spec.source.size)
    )
    return Trainer(spec, data, torch.device(device))


def finish(running):
    list(running.train())
    return running


def advance(running):
    """One step, or at first the evaluation of the start."""
    next(running.train())


def exactly(finished):
    """All of a finished trainer's results, in a form in which NaN equals NaN."""
    weights = [p.detach().cpu().numpy().tobytes() for p in finished.model.parameters()]
    return repr(finished.rows), repr(finished.final), weights


def start(folder, *arguments, module="nhtlib", **environment):
    """Start a module in `folder`, whose own copy of nhtlib it then uses."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"PATH": path} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A shell starts background jobs with Ctrl-C ignored, and children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def output(process, succeeds=True):
    text = process.communicate(timeout=3600)[0]  # only to end a hang
    assert (process.returncode == 0) == succeeds, text
    assert "Traceback" not in text, text
    return text


def nht(folder, *arguments, succeeds=True, **environment):
    return output(start(folder, *arguments, **environment), succeeds)


def stage(folder, *arguments, succeeds=True):
    """One step of the pipeline, as DVC would run it."""
    return nht(folder, *arguments, succeeds=succeeds, module="nhtlib.pipeline")


def dvc(folder, *arguments, succeeds=True):
    return output(start(folder, *arguments, module="dvc"), succeeds)


def examples(page, language):
    """The fenced examples of a page of the manual."""
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"))


def run_commands(folder, page, smaller=()):
    """Run a page's shell examples, with each text in `smaller` replaced so that they end soon."""
    script = "".join(examples(page, "sh"))
    for old, new in dict(smaller).items():
        assert old in script
        script = script.replace(old, new)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # `make` is to use this environment as it is, and `nht` the folder's own copy of the library.
    names = os.environ | {"PATH": path, "MAKEFLAGS": "RUN=", "PYTHONPATH": str(folder)}
    lines = script.replace(" && ", "\n")  # or a failure before && would pass
    return output(subprocess.Popen(["sh", "-ec", lines], cwd=folder, env=names, **options))


class Page(BeautifulSoup):
    """A project's paper.html."""

    def __init__(self, folder):
        self.reports = folder / "reports"
        super().__init__((self.reports / "paper.html").read_text(encoding="utf-8"), "html.parser")

    def check(self):
        """It loads nothing, no link is dead, and each figure and table has its own number."""
        assert all(tag["src"].startswith("data:") for tag in self.find_all(src=True))
        assert not self.find("link")
        assert not re.search(r"@import|url\(", self.style.string)
        ids = [tag["id"] for tag in self.find_all(id=True)]
        assert len(ids) == len(set(ids))
        for address in {link["href"] for link in self.select('a:not([href^="https:"])')}:
            assert address[1:] in ids or (self.reports / address).is_file(), address
        for tag, caption, kind in [("img", "figcaption", "Figure"), ("table", "caption", "Table")]:
            numbers = {each.strong.text for each in self.find_all(caption)}
            assert len(numbers) == len(self.find_all(tag)) > 0
            assert all(re.fullmatch(rf"{kind} (R|S\d+\.)\d+\.", number) for number in numbers)
        for caption in self.find_all("figcaption"):
            cell = self.find(id=caption.find_all("a")[-1]["href"][1:])
            assert cell == caption.find_previous("details", class_="code")


def tagged(notebook, tag="claims"):
    """What a notebook's cells with this tag define."""
    return definitions(ROOT / f"notebooks/{notebook}.ipynb", tag)


def finished_runs(seeds=range(20, 25), **axes):
    """A table with one finished run for each combination of the `axes` and each seed."""
    table = pd.DataFrame(itertools.product(*axes.values(), seeds), columns=[*axes, "seed"])
    return table.assign(status="finished")


def write_record(run, summary, rows):
    run.write_record(run.format_record(summary, rows))


def set_params(folder, **entries):
    yaml = YAML(typ="safe")
    yaml.dump(yaml.load(folder / "params.yaml") | entries, folder / "params.yaml")


def replace(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), encoding="utf-8")


def results(folder):
    """The stored records by key, less what describes the machine."""
    records = [json.loads(path.read_text()) for path in (folder / "data/runs").glob("*.json")]
    return {r["key"]: {k: r[k] for k in r.keys() - {"origin", "sha256"}} for r in records}


def working(project, kind):
    return sorted((project.cache / "runs").glob(f"*.{kind}"))


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def png(pixels):
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def noise(names):
    """A different image of pure noise under each name."""
    random = np.random.RandomState(0)
    return {name: png(random.randint(256, size=(8, 8, 3), dtype=np.uint8)) for name in names}


def save(files, path):
    """Write `files` as the archive or the folder that `path` names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    elif path.suffix:
        with tarfile.open(path, f"w:{path.suffix[1:]}") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    else:
        for name, content in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
    return path


def read_packed(reader, path):
    """Read a folder or an archive with a reader of folders."""
    with unpacked(path) as folder:
        return reader(folder)


def run_log(weight_decay=1.0, delay=1000):
    """A run that fits at step 500, and whose V contracts at twice lr x weight decay."""
    step = np.arange(0, 4001, 100)
    columns = {
        "step": step,
        "sq_norm": 50 + 1000 * np.exp(-2e-3 * weight_decay * step),
        "train_acc": np.minimum(1, step / 500),
        "val_acc": np.where(step < 500 + delay, 0.125, 0.995),
    }
    return pd.DataFrame(columns).assign(lr=1e-3, weight_decay=weight_decay)


def published_logs(*tasks):
    """The spec of each published run of the `tasks`, and its curves as a user's log."""
    for path in sorted(path for task in tasks for path in ROOT.glob(f"data/runs/{task}-*.json")):
        record = json.loads(path.read_bytes())
        spec, curves = make_spec(record["spec"]), pd.DataFrame(record["curves"], dtype=float)
        curves["val_acc"] = curves[SHORTCUT_FREE.get(spec.task, "conflict_acc")]
        log = curves[["step", "sq_norm", "train_acc", "val_acc", "lr", "summed_lr"]]
        yield spec, log.assign(weight_decay=spec.weight_decay)
