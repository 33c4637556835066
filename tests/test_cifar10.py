"""Reading, finding and downloading CIFAR-10. Downloads use a server on the loopback address."""

import hashlib
import json
import pickle
import re
import shutil
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from helpers import nht, png, read_packed, save
from hypothesis import given
from hypothesis import strategies as st

from nhtlib import NhtError
from nhtlib.datasets import cache, editions
from nhtlib.datasets.archive import unpacked
from nhtlib.datasets.arrays import Images, Split
from nhtlib.datasets.cifar10 import CLASSES, read_cifar10
from nhtlib.datasets.copies import check
from nhtlib.datasets.editions import Edition, Source, fingerprint, identify

PIXELS = np.random.RandomState(0).randint(256, size=(60, 32, 32, 3)).astype(np.uint8)
DATA = Images(Split(PIXELS[:50], np.arange(50) // 5), Split(PIXELS[50:], np.arange(10)))
NAME = fingerprint(DATA)
COPY, TINY = Source("cifar", NAME), Source("cifar", "tiny")


def batches():
    names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    planes = PIXELS.transpose(0, 3, 1, 2).reshape(6, 10, 3072)
    labels = np.concatenate([split.labels for split in DATA]).reshape(6, 10)
    return zip(names, planes, labels, strict=True)


def python_layout(protocol=2, stored=np.ascontiguousarray):
    return {
        f"cifar-10-batches-py/{name}": pickle.dumps(
            {b"data": stored(x), b"labels": y.tolist()}, protocol
        )
        for name, x, y in batches()
    }


def binary_layout():
    return {
        f"cifar-10-batches-bin/{name}.bin": np.c_[y, x].astype(np.uint8).tobytes()
        for name, x, y in batches()
    }


def image_layout():
    return {
        f"CIFAR-10-images/{name}/{CLASSES[label]}/{index:04}.png": png(image)
        for name, split in DATA._asdict().items()
        for index, (image, label) in enumerate(zip(*split, strict=True))
    }


@pytest.mark.parametrize("packing", ["", ".tar.gz", ".tar.xz", ".zip"])
@pytest.mark.parametrize(
    "layout", [python_layout, partial(python_layout, 5), binary_layout, image_layout]
)
def test_every_layout_gives_the_same_pixels(tmp_path, layout, packing):
    files = dict(reversed(layout().items())) | {"__MACOSX/test_batch": b"", "readme.html": b"<p>"}
    np.testing.assert_equal(
        read_packed(read_cifar10, save(files, tmp_path / f"copy{packing}")), DATA
    )


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    "stored",
    [
        np.asfortranarray,
        lambda x: np.asfortranarray(x.reshape(-1, 3, 32, 32)),
        lambda x: x.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2),
    ],
)
def test_a_pickle_gives_the_same_pixels_in_any_memory_order(tmp_path, protocol, stored):
    np.testing.assert_equal(
        read_packed(read_cifar10, save(python_layout(protocol, stored), tmp_path / "copy")), DATA
    )


def test_the_official_images_are_recognised(real_data):
    found = check("cifar10", real_data("cifar-10-batches-bin"))
    assert (found["edition"], found["fingerprint"]) == ("official", "80387ddb9a0edf3f")


@pytest.mark.release
def test_the_jpeg_edition_has_the_published_counts(real_data):
    found = check("cifar10", real_data("cifar10-jpeg.tar.xz"))
    assert found["edition"] == "jpeg"
    assert found["groups"] == {"train": [5000] * 10, "val": [], "test": [1000] * 10}


def test_the_official_sums_give_the_widely_quoted_means():
    means = np.array(editions._OFFICIAL_SUMS[0]) / (50_000 * 32 * 32 * 255)
    np.testing.assert_allclose(means, [0.49139968, 0.48215841, 0.44653091], atol=1e-8)
    assert identify(DATA) == (NAME, NAME)


def test_data_check_prints_the_groups(tmp_path):
    save(binary_layout(), tmp_path / "my data")
    found = json.loads(nht(tmp_path, "data", "check", "cifar10", "my data", "--json"))
    assert found["groups"] == {"train": [5] * 10, "val": [], "test": [1] * 10}
    assert "cannot read" in nht(tmp_path, "data", "check", "cifar10", "absent", succeeds=False)


BATCH, IMAGE = "cifar-10-batches-bin/test_batch.bin", "CIFAR-10-images/test/cat/0003.png"


@pytest.mark.parametrize(
    ("layout", "change", "message"),
    [
        (binary_layout, {BATCH: None}, "lacks test_batch"),
        (binary_layout, {BATCH: b"\0" * 3000}, "test_batch.bin is not a CIFAR-10 batch"),
        (binary_layout, {BATCH: b"\x0a" * 3073}, "a label is not from 0 to 9"),
        (binary_layout, {"../escaped": b"x"}, "a path outside its folder"),
        (binary_layout, python_layout(), "several copies"),
        (image_layout, {IMAGE: png(PIXELS[0])[:500]}, "0003.png is not a readable image"),
        (image_layout, {IMAGE: png(PIXELS[0, :16])}, "32 x 16 pixels"),
        (image_layout, {IMAGE: None}, "no test image of class 'cat'"),
        (dict, python_layout(4, lambda x: x.reshape(-1, 32, 32, 3)), "shape (10, 32, 32, 3)"),
        (dict, python_layout(4, np.transpose), "shape (3072, 10), not (10, 3072)"),
        (dict, python_layout(5, lambda x: x.view(np.int8)), "not unsigned bytes"),
        (dict, {"notes.txt": b"x"}, "holds no CIFAR-10"),
    ],
)
def test_a_faulty_copy_is_explained(tmp_path, layout, change, message):
    files = {name: content for name, content in (layout() | change).items() if content}
    with pytest.raises(NhtError, match=re.escape(message)):
        read_packed(read_cifar10, save(files, tmp_path / "copy.tar.gz"))


def test_a_web_page_saved_as_an_archive_is_explained(tmp_path):
    (tmp_path / "cifar10.tar.gz").write_text("\n<!DOCTYPE html><p>Quota exceeded")
    with pytest.raises(NhtError, match="is a web page, not an archive"):
        read_packed(read_cifar10, tmp_path / "cifar10.tar.gz")


@given(st.sampled_from([".tar.gz", ".zip"]), st.floats(0, 0.999))
def test_an_archive_cut_anywhere_is_refused(tmp_path_factory, packing, share):
    path = save(binary_layout(), tmp_path_factory.mktemp("cut") / f"copy{packing}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(NhtError, match=r"(?i)download it again"):
        read_packed(read_cifar10, path)


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    files = python_layout() | {"cifar-10-batches-py/test_batch": pickle.dumps(Trap())}
    with pytest.raises(NhtError, match="it asks to run"):
        read_packed(read_cifar10, save(files, tmp_path / "copy"))
    assert not (tmp_path / "sprung").exists()


def test_a_missing_data_set_names_the_places_and_the_remedy(project, tmp_path):
    save(binary_layout(), tmp_path / "mine" / "cifar10.zip")
    arguments = ["train", "03", "--profile=paper"]
    text = nht(project.root, *arguments, succeeds=False, NHT_DATA=str(tmp_path / "mine"))
    assert f"Looked in: {tmp_path / 'mine'}, {(project.store / 'raw')}." in text
    assert f"is another edition; to train on it, set edition to '{NAME}'" in text
    assert "Download https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz\nPut it" in text


def test_a_copy_is_read_once_and_a_damaged_cache_is_rebuilt(project, capsys):
    save(python_layout(), (project.store / "raw") / "vision")
    for _ in range(2):
        cache.prepare(project, COPY)
    assert capsys.readouterr().err.count("Reading") == 1
    (cached,) = project.cache.rglob("test_images.npy")
    cached.write_bytes(cached.read_bytes()[:-4] + b"oops")
    cache.prepare(project, COPY)
    assert "is damaged; preparing it again" in capsys.readouterr().err
    np.testing.assert_equal(cache.load(project, COPY), DATA)


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Serves a whole archive, a cut one and a page. Makes `files` the only edition's addresses."""
    whole = save(binary_layout(), tmp_path / "served" / "cifar10.tar.gz")
    whole.with_name("cut").write_bytes(whole.read_bytes()[:5000])
    whole.with_name("page").write_text("<html>Quota exceeded")

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    def offer(files, checked=True):
        address = f"http://127.0.0.1:{server.server_port}"
        sha256 = hashlib.sha256(whole.read_bytes()).hexdigest() if checked else None
        download = {"name": whole.name, "urls": [f"{address}/{f}" for f in files], "sha256": sha256}
        monkeypatch.setitem(
            editions.EDITIONS, "cifar", {"tiny": Edition(NAME, "tiny", (download,))}
        )
        return address

    monkeypatch.delenv("NHT_OFFLINE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=whole.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield offer
        server.shutdown()


@pytest.mark.parametrize("checked", [True, False])
def test_a_download_goes_on_to_the_first_good_mirror(project, offer, capsys, checked, monkeypatch):
    monkeypatch.setenv("NHT_TERMINAL", "1" * checked)
    offer(["absent", "cut", "page", "cifar10.tar.gz"], checked)
    cache.prepare(project, TINY)
    assert ("100%" in capsys.readouterr().err) == checked  # a log gets no bar
    np.testing.assert_equal(cache.load(project, TINY), DATA)
    assert [path.name for path in (project.store / "raw").iterdir()] == ["cifar10.tar.gz"]

    shutil.rmtree(project.cache)
    cache.prepare(project, TINY)
    assert "Downloading" not in capsys.readouterr().err


@pytest.mark.parametrize(("checked", "cause"), [(True, "wrong checksum"), (False, "a web page")])
def test_failed_downloads_are_listed_and_leave_nothing(project, offer, checked, cause):
    offer(["absent", "page"], checked)
    with pytest.raises(NhtError, match=f"(?s)absent: HTTP 404.*{cause}"):
        cache.prepare(project, TINY)
    assert not [*(project.store / "raw").iterdir(), *project.cache.rglob("*.npy")]


@pytest.mark.parametrize("task", ["cifar", "waterbirds"])
def test_a_download_with_the_right_checksum_is_trusted_over_its_pixels(
    project, offer, tmp_path, monkeypatch, task
):
    """Another Pillow may decode a JPEG file differently, which changes the fingerprint."""
    served = tmp_path / "served" / f"{task}10.tar.gz"
    if task == "waterbirds":
        table = b"img_filename,y,split,place\n001.Gull/1.jpg,0,0,0\n"
        save({"w/001.Gull/1.jpg": png(PIXELS[0]), "w/metadata.csv": table}, served)
    sha256 = hashlib.sha256(served.read_bytes()).hexdigest()
    download = {"name": served.name, "urls": [f"{offer([])}/{served.name}"], "sha256": sha256}
    monkeypatch.setitem(editions.EDITIONS, task, {"tiny": Edition("0" * 16, "tiny", (download,))})
    for _ in range(2):  # as a download, and then as the copy that was kept
        cache.prepare(project, Source(task, "tiny"))
        shutil.rmtree(project.cache)
        monkeypatch.setenv("NHT_OFFLINE", "1")
    assert (
        check(task.replace("cifar", "cifar10"), (project.store / "raw") / served.name)["edition"]
        == "tiny"
    )


def test_a_mirror_replaces_the_addresses(project, offer, monkeypatch):
    monkeypatch.setenv("NHT_MIRROR", offer(["absent"]) + "/")
    cache.prepare(project, TINY)
    np.testing.assert_equal(cache.load(project, TINY), DATA)


@pytest.mark.parametrize("packing", [".tar.gz", ".zip"])
def test_unpacking_writes_nothing_outside_its_folder_and_leaves_nothing(tmp_path, packing):
    (scratch := tmp_path / "a/b").mkdir(parents=True)
    outside = {"../../../escaped": b"x", str(tmp_path / "absolute"): b"x"}
    path = save(outside | binary_layout(), tmp_path / f"copy{packing}")
    with suppress(NhtError), unpacked(path, scratch) as folder:
        np.testing.assert_equal(read_cifar10(folder), DATA)
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [path]
