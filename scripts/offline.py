"""Uses a compute node that has PyTorch and no network. docs/compute.md has the steps.

`report`, on the node, says what it has. `pack` makes a bundle of the rest, at home. `run`, in the
unpacked bundle, tests, benchmarks and trains until a time limit, and keeps an archive to bring
home. Only `pack` needs more than the standard library.
"""

import argparse
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from importlib.util import find_spec
from itertools import count
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE = "nhtlib notebooks profiles benchmarks scripts tests/conftest.py tests/helpers.py"
SOURCE += " tests/test_gpu.py params.yaml dvc.yaml full-size.yaml pyproject.toml .dvc/config"
SOURCE += " .dvcignore"
# What training, the GPU tests and the benchmark import, apart from PyTorch and torchvision.
PACKAGES = "beautifulsoup4 charset-normalizer hypothesis joblib numpy pandas pillow pydantic pytest"
PACKAGES += " ruamel.yaml safetensors scipy tqdm typer"
STEPS = ("tests", "benchmark", "train")
DATA, RUNS, HOME = "data/cache/datasets", "runs.yaml", "bring-home.tar.gz"
SECONDS_TO_SAVE = 30
SHEET = 16_000  # pixels: WebP's limit on a picture's height is a little more


def report() -> dict:
    """Describe this machine: its Python, its packages, and the data sets of an earlier bundle."""
    return {
        "python": "{}.{}".format(*sys.version_info),
        "packages": {each.name: each.version for each in list(metadata.distributions())[::-1]},
        "data": [seal.parent.name for seal in ROOT.glob(f"{DATA}/*/sha256")],
    }


def pack(options: argparse.Namespace) -> None:
    """Write the source and the missing runs to a bundle, with their wheels and their data."""
    from nhtlib.core.project import Project
    from nhtlib.datasets.cache import cached_folder, prepare
    from nhtlib.training.plan import missing
    from nhtlib.training.sections import section_runs

    node = json.loads(options.node.read_bytes()) if options.node else {"packages": {}, "data": []}
    project = Project(ROOT)
    runs = missing([run for own in section_runs(project, options.sweeps).values() for run in own])
    if options.runs:
        runs = runs[: options.runs]
    else:
        runs = [run for run in runs if run.spec.source == runs[0].spec.source]
    with tempfile.TemporaryDirectory() as temporary:
        (more := Path(temporary)).joinpath("wheels").mkdir()
        download_wheels(more / "wheels", node, options)
        # Each run has all its fields, so the profile changes nothing.
        listed = {"profile": "paper", "sweeps": [run.spec.fields for run in runs]}
        (more / RUNS).write_text(json.dumps(listed, indent=1))
        for source in {run.spec.source for run in runs if run.spec.source}:
            folder = cached_folder(project, source)
            if folder.name not in node["data"] and "data" not in options.without:
                prepare(project, source)
                compress(folder, more / "packed" / folder.name)
        begun = [run.working(kind) for run in runs for kind in ("checkpoint", "live")]
        with writing(options.bundle, options.part_mb) as archive:
            for path in filter(Path.exists, [*(ROOT / name for name in SOURCE.split()), *begun]):
                archive.add(path, f"nht/{path.relative_to(ROOT)}", filter=without_caches)
            archive.add(more, "nht")
    print(f"{max(copies_of(options.bundle))} has {len(runs)} runs to train.")


def download_wheels(folder: Path, node: dict, options: argparse.Namespace) -> None:
    """Get our own version of each package that the node lacks, or has too old a version of."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    python = options.python or node.get("python") or report()["python"]
    has = {canonicalize_name(name): version for name, version in node["packages"].items()}
    ours = {each.name: each for each in map(Requirement, metadata.requires("nhtlib"))}
    waiting, wanted = [Requirement(f"{n}{ours[n].specifier}") for n in PACKAGES.split()], {}
    for needed in waiting:  # which grows meanwhile
        name = canonicalize_name(needed.name)
        unused = needed.marker and not needed.marker.evaluate({"python_version": python})
        suits = name in has and needed.specifier.contains(has[name], prereleases=True)
        if not (unused or suits or name in wanted or needed.name in options.without):
            wanted[name] = metadata.version(name)
            waiting += map(Requirement, metadata.requires(name) or [])
    if "torchvision" not in (*has, *options.without):
        minor = int(has.get("torch", "2.11").split(".")[1])  # PyTorch 2.11 goes with 0.26
        wanted["torchvision"] = f"{options.torchvision or f'0.{minor + 15}'}.*"
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    command += ["--no-deps", f"--python-version={python}", f"--dest={folder}"]
    if wanted and subprocess.run([*command, *map("==".join, wanted.items())]).returncode:
        sys.exit("error: pip could not get the wheels. Check the network and the versions.")


def compress(folder: Path, target: Path) -> None:
    """Copy a cached data set, with its images stacked in lossless WebP files."""
    import numpy as np
    from PIL import Image

    shutil.copytree(folder, target)
    for path in target.glob("*images.npy"):
        if (images := np.load(path)).ndim == 4:  # and not a backbone's features
            for start in range(0, len(images), each := SHEET // images.shape[1]):
                sheet = Image.fromarray(np.concatenate(images[start : start + each]))
                sheet.save(target / f"{path.stem}.{start:07}.webp", lossless=True)
            path.unlink()


def decompress(folder: Path) -> None:
    """Put what `compress` made into the cache. Training then checks it against its checksums."""
    import numpy as np
    from PIL import Image

    for name in {path.name.partition(".")[0] for path in folder.glob("*.webp")}:
        sheets = np.concatenate([Image.open(p) for p in sorted(folder.glob(f"{name}.*.webp"))])
        np.save(folder / f"{name}.npy", sheets.reshape(-1, sheets.shape[1], sheets.shape[1], 3))
    shutil.copytree(
        folder,
        ROOT / DATA / folder.name,
        ignore=shutil.ignore_patterns("*.webp"),
        dirs_exist_ok=True,
    )
    shutil.rmtree(folder.rename(ROOT / "unpacked"))  # in one step, so that a kill leaves no half


def without_caches(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if "__pycache__" in member.name else member


@contextmanager
def writing(path: Path, part_mb: float | None) -> Iterator[tarfile.TarFile]:
    """Write an archive that replaces an earlier one only once it is whole.

    In parts, it is a folder whose name ends in the time, so the last such folder is always whole.
    """
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial") as temporary:
        whole, parts = Path(temporary, "whole"), Path(temporary, "parts")
        # Weights and checkpoints hardly compress.
        options = {"mode": "w:gz", "compresslevel": 0} if path.suffix == ".gz" else {"mode": "w"}
        with tarfile.open(whole, **options) as archive:
            yield archive
        if part_mb:
            parts.mkdir()
            with whole.open("rb") as file:
                for number in count(1):
                    if not (content := file.read(int(part_mb * 1e6))):
                        break
                    (parts / f"part-{number:05}").write_bytes(content)
        earlier = copies_of(path)
        newest = parts.rename(f"{path}.{time.time_ns()}") if part_mb else whole.replace(path)
        for number, old in enumerate(set(earlier) - {newest}):
            old.rename(Path(temporary, str(number)))


def copies_of(path: Path) -> list[Path]:
    """List an archive, and the folders of its parts."""
    parts = (p for p in path.parent.glob(f"{path.name}.*") if (p / "part-00001").exists())
    return [*filter(Path.is_file, [path]), *parts]


def results() -> dict[Path, int]:
    """List what goes home, with its time. A checkpoint comes before the record that replaces it."""
    found, weights = {}, ("weights/*.safetensors", "cache/runs/*.safetensors")
    for pattern in ("cache/runs/*.checkpoint", "runs/*.json", *weights):
        for path in ROOT.glob(f"data/{pattern}"):
            with suppress(FileNotFoundError):  # its run has just ended
                found[path] = path.stat().st_mtime_ns
    return found


def save_results(part_mb: float | None) -> dict[Path, int]:
    """Write the archive to bring home, and return what `results` gave for it."""
    while True:
        with suppress(FileNotFoundError), writing(ROOT / HOME, part_mb) as archive:
            saved = results()
            progress = [p.with_suffix(".live") for p in saved if p.suffix == ".checkpoint"]
            for path in (*saved, *filter(Path.exists, progress), *ROOT.glob("logs/*.txt")):
                name = str(path.relative_to(ROOT)).replace("logs/", "scratch/offline/")
                member, content = tarfile.TarInfo(name), path.read_bytes()  # which may be rewritten
                member.size, member.mtime = len(content), time.time()
                archive.addfile(member, io.BytesIO(content))
            return saved


def run(options: argparse.Namespace) -> None:
    """Take the steps in order. One that fails is reported, and does not stop the next."""
    deadline, device, failed = time.monotonic() + 60 * options.minutes, options.device, []
    (ROOT / "logs").mkdir(exist_ok=True)
    sys.path.insert(0, site := str(unpack_wheels()))
    shutil.rmtree(ROOT / "unpacked", ignore_errors=True)
    for folder in ROOT.glob("packed/*"):
        decompress(folder)
    environment = os.environ | {"NHT_OFFLINE": "1", "PYTHONPATH": f"{ROOT}{os.pathsep}{site}"}
    saved = save_results(options.part_mb)
    for step in options.steps:
        left = max(1, deadline - time.monotonic() - SECONDS_TO_SAVE)
        command = {
            "tests": ["-m", "pytest", "tests/test_gpu.py"],
            "benchmark": ["benchmarks/speed.py", "--json", "--seconds=1", f"--device={device}"],
            "train": ["-m", "nhtlib", "train", *options.sweeps, f"--device={device}"],
        }[step] + ([f"--time-limit={left:.0f}s"] if step == "train" else [])
        # Training stops by itself. The others may take half of the time that is left.
        until = time.monotonic() + (left if step == options.steps[-1] else left / 2)
        print(f"{step}: see logs/{step}.txt", flush=True)
        with (ROOT / f"logs/{step}.txt").open("w") as log:
            given = {"cwd": ROOT, "stdout": log, "stderr": log, "env": environment}
            process = subprocess.Popen([sys.executable, *command], **given)
        while process.poll() is None:
            time.sleep(0.2)
            if step != "train" and time.monotonic() > until:
                process.kill()
            elif results() != saved:  # so that a kill loses at most the work since a checkpoint
                saved = save_results(options.part_mb)
        if process.returncode:
            slow = step != "train" and time.monotonic() > until
            failed.append(f"{step} {'ran out of time' if slow else 'failed'}")
        saved = save_results(options.part_mb)
    records = sum(path.suffix == ".json" for path in saved)
    print(f"{max(copies_of(ROOT / HOME))} has the logs, the checkpoints and {records} records.")
    if failed:
        sys.exit(f"error: {', and '.join(failed)}. The logs say why.")


def unpack_wheels() -> Path:
    """Unzip the wheels into a folder, which needs no pip. The node's own torchvision is kept."""
    site = ROOT / "site"
    if not site.exists():
        with tempfile.TemporaryDirectory(dir=ROOT) as temporary:
            (partial := Path(temporary, "site")).mkdir()
            for wheel in ROOT.glob("wheels/*.whl"):
                if not wheel.name.startswith("torchvision") or not find_spec("torchvision"):
                    with zipfile.ZipFile(wheel) as zipped:
                        zipped.extractall(partial)
            partial.rename(site)
    return site


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("report", help="print what the node has, as JSON")
    packing = commands.add_parser("pack", help="make the bundle, at home")
    packing.add_argument("bundle", type=Path, help="the .tar file to write")
    everything = [str(ROOT / "full-size.yaml")]
    packing.add_argument("sweeps", nargs="*", default=everything, help="as for nht train")
    packing.add_argument("--runs", type=int, help="default: all on the first one's data set")
    packing.add_argument("--node", type=Path, help="a file with the node's report")
    packing.add_argument("--python", help="the node's, if there is no report")
    packing.add_argument("--torchvision", help="the one for the node's PyTorch")
    packing.add_argument("--without", nargs="*", default=[], help="packages, or data")
    running = commands.add_parser("run", help="test, benchmark and train, on the node")
    running.add_argument("sweeps", nargs="*", default=[RUNS], help="as for nht train")
    running.add_argument("--minutes", type=float, default=9, help="for all the steps together")
    running.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    running.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    for command in (packing, running):
        command.add_argument("--part-mb", type=float, help="the size of the archive's parts")
    options = parser.parse_args()
    for name in ("runs", "minutes", "part_mb"):
        if (value := vars(options).get(name)) is not None and not 0.001 <= value < 1e6:
            parser.error(f"--{name.replace('_', '-')} must be from 0.001 to a million")
    if options.command == "report":
        print(json.dumps(report(), indent=1))
    elif options.command == "pack":
        from nhtlib import NhtError

        try:
            pack(options)
        except (NhtError, OSError, json.JSONDecodeError) as error:
            sys.exit(f"error: {error}")
    elif not (ROOT / "wheels").is_dir() or not find_spec("torch"):
        parser.error("run this in an unpacked bundle, with a Python that has PyTorch")
    else:
        run(options)


if __name__ == "__main__":
    main()
