"""Waterbirds and CelebA: their layouts, faults, editions and per-group metrics."""

import io
import json
import math
import re
import zipfile
from functools import partial

import numpy as np
import pytest
import torch
from helpers import GROUPS, nht, png, read_packed, save, trainer
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from nhtlib import NhtError
from nhtlib.datasets import cache
from nhtlib.datasets.archive import files_in, unpacked
from nhtlib.datasets.arrays import ATTRIBUTES, Grouped, Labels, stand_in
from nhtlib.datasets.copies import check, group_counts
from nhtlib.datasets.editions import Source, identify_grouped
from nhtlib.datasets.grouped import read_labels
from nhtlib.datasets.pixels import decode, image_files
from nhtlib.tasks.loop import Trainer
from nhtlib.tasks.spec import make_spec

RANDOM = np.random.RandomState(0)
PIXELS = RANDOM.randint(256, size=(12, 40, 36, 3)).astype(np.uint8)
VALUES, SPLIT = RANDOM.randint(2, size=(12, 40)), np.arange(12) % 3
NAMES = [f"{number:06}.jpg" for number in range(1, 13)]


def birds(top="waterbird_complete95_forest2water2"):
    rows = [
        f"{n},001.Gull/{name},{VALUES[n, 0]},{SPLIT[n]},{VALUES[n, 1]},/o/{n}.jpg\n"
        for n, name in enumerate(NAMES)
    ]
    table = "img_id,img_filename,y,split,place,place_filename\n" + "".join(reversed(rows))
    images = {f"{top}/001.Gull/{name}": png(PIXELS[n]) for n, name in enumerate(NAMES)}
    return images | {f"{top}/metadata.csv": table.encode()}


def faces(top="img_align_celeba"):
    return {f"{top}/{name}": png(pixels) for name, pixels in zip(NAMES, PIXELS, strict=True)}


def zipped(contents):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return content.getvalue()


def text_labels(attributes_in, partition_in):
    rows = [" ".join([NAMES[n], *(f"{2 * v - 1:2}" for v in VALUES[n])]) for n in range(12)]
    lines = ["12", " ".join(ATTRIBUTES["celeba"]) + " ", *rows, ""]
    partition = "".join(f"{name} {split}\r\n" for name, split in zip(NAMES, SPLIT, strict=True))
    return {
        f"{attributes_in}/list_attr_celeba.txt": "\r\n".join(lines).encode(),
        f"{partition_in}/list_eval_partition.txt": partition.encode(),
    }


def csv_labels(top):
    rows = [",".join([NAMES[n], *(str(2 * v - 1) for v in VALUES[n])]) for n in range(12)]
    partition = [f"{NAMES[n]},{SPLIT[n]}" for n in reversed(range(12))]  # to be joined by name
    tables = {
        "list_attr_celeba": [",".join(["image_id", *ATTRIBUTES["celeba"]]), *rows],
        "list_eval_partition": ["image_id,partition", *partition],
    }
    return {f"{top}/{name}.csv": "\n".join(lines).encode() for name, lines in tables.items()}


def torchvision_layout():
    return faces("celeba/img_align_celeba") | text_labels("celeba", "celeba")


LAYOUTS = {
    "waterbirds official": birds(),
    "waterbirds group-DRO": birds("cub/data/waterbird_complete95_forest2water2"),
    "waterbirds nested": birds("waterbirds/waterbird_complete95_forest2water2"),
    "waterbirds WILDS": birds("waterbirds_v1.0"),
    "celeba official": text_labels("CelebA/Anno", "CelebA/Eval")
    | {"CelebA/Img/img_align_celeba.zip": zipped(faces())}
    | {"CelebA/Img/img_celeba/000001.jpg": png(PIXELS[5])},  # the unaligned images are others
    "celeba torchvision": torchvision_layout() | {"celeba/img_align_celeba.zip": zipped(faces())},
    "celeba WILDS": faces("celebA_v1.0/img_align_celeba") | csv_labels("celebA_v1.0"),
    "celeba group-DRO": faces("celebA/data/img_align_celeba") | csv_labels("celebA/data"),
    "celeba Kaggle": faces("archive/img_align_celeba/img_align_celeba") | csv_labels("archive"),
}


@pytest.mark.parametrize("packing", ["", ".tar.gz", ".zip"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_found_and_gives_the_same_arrays(project, layout, packing):
    task = layout.split()[0]
    path = save(
        LAYOUTS[layout],
        (project.store / "raw") / f"{task}{packing}" if packing else (project.store / "raw"),
    )
    source = Source(task, check(task, path)["edition"], 24)
    cache.prepare(project, source)
    resized = [Image.fromarray(x).resize((24, 24), Image.Resampling.BICUBIC) for x in PIXELS]
    expected = (np.array(resized), VALUES[:, : len(ATTRIBUTES[task])], SPLIT)
    np.testing.assert_equal(tuple(cache.load(project, source)), expected)


@pytest.mark.parametrize(
    ("task", "copy", "edition", "counts"),
    [
        (
            *("waterbirds", "waterbirds-32.tar.xz", "official"),
            [[3498, 184, 56, 1057], [467, 466, 133, 133], [2255, 2255, 642, 642]],
        ),
        (
            *("celeba", "celeba-30k.tar.xz", "30k"),
            [[11109, 9446, 1488, 2109], [1366, 1140, 150, 289], [1302, 1212, 152, 237]],
        ),
    ],
)
@pytest.mark.release
def test_real_copies_have_the_published_counts(real_data, tmp_path, task, copy, edition, counts):
    found = json.loads(
        nht(tmp_path, "data", "check", task, real_data(copy), "--json").split("\n")[-2]
    )
    assert (found["edition"], list(found["groups"].values())) == (edition, counts)


@pytest.mark.release
def test_the_official_celeba_labels_have_the_published_counts(real_data):
    labels = read_packed(partial(read_labels, "celeba"), real_data("celeba-labels.tar.xz"))
    assert list(group_counts("celeba", labels).values()) == [
        [74666, 63837, 10024, 14243],
        [9070, 7741, 1195, 1861],
        [8908, 8394, 1067, 1593],
    ]
    with unpacked(real_data("celeba-sample.tar.xz")) as sample:
        _, frames = decode(image_files(sample, read_labels("celeba", sample)))
    assert identify_grouped("celeba", labels, [], frames)[0] == "official"
    edition, found = identify_grouped("celeba", labels, [], {(64, 64)})
    assert edition == found != "official"


@pytest.mark.parametrize(
    ("found", "edition"),
    [
        ("16b76bf03cfbab98", "official"),  # under Pillow 13.0
        ("bcfddae5c42f12a9", "official"),  # under Pillow 10.3 and 12.3
        ("0123456789abcdef", "0123456789abcdef"),
    ],
)
def test_official_waterbirds_is_recognised_under_each_pillow(monkeypatch, found, edition):
    monkeypatch.setattr("nhtlib.datasets.editions.joint_fingerprint", lambda *_: found)
    assert identify_grouped("waterbirds", Labels(NAMES, VALUES, SPLIT), [], set())[0] == edition


@pytest.mark.release
def test_original_waterbirds_reduce_to_the_pinned_thumbnails(real_data, tmp_path):
    with unpacked(real_data("waterbirds-sample.tar.xz")) as sample:
        labels = read_labels("waterbirds", sample)
        decode(image_files(sample, labels), 32, tmp_path / "images.npy")
    stems = [name.split("/")[1].removesuffix(".jpg") for name in labels.names]
    with unpacked(real_data("waterbirds-32.tar.xz")) as reduced:
        files = (file for file in files_in(reduced) if file.stem in stems)
        by_stem = {file.stem: Image.open(io.BytesIO(file.read_bytes())) for file in files}
    np.testing.assert_equal(np.load(tmp_path / "images.npy"), np.array([by_stem[s] for s in stems]))


BIRD, TABLE = (
    f"waterbird_complete95_forest2water2/{n}" for n in (f"001.Gull/{NAMES[3]}", "metadata.csv")
)
ATTR, PARTITION = "celeba/list_attr_celeba.txt", "celeba/list_eval_partition.txt"
PAGE = b"<!DOCTYPE html><title>Google Drive - Quota exceeded</title>"


@pytest.mark.parametrize(
    ("task", "name", "change", "message"),
    [
        ("waterbirds", BIRD, lambda _: None, "lacks 1 of the 12 images that its labels list"),
        ("waterbirds", BIRD, lambda x: x[:900], "000004.jpg is not a readable image"),
        ("waterbirds", "../outside", lambda _: b"x", "a path outside its folder"),
        ("waterbirds", TABLE, lambda _: None, "holds no Waterbirds"),
        ("waterbirds", TABLE, lambda x: x[:-15], "line 13: y is '', not 1 or 0 or -1"),
        ("waterbirds", TABLE, lambda x: x.replace(b",place,", b",p,"), "no column named place"),
        ("waterbirds", TABLE, lambda x: x + b"9,a/b.jpg,2,0,0,", "y is '2', not 1 or 0 or -1"),
        ("waterbirds", TABLE, lambda x: x + x.splitlines()[1], "000012.jpg a second time"),
        ("celeba", ATTR, lambda _: PAGE, "list_attr_celeba.txt is a web page"),
        ("celeba", ATTR, lambda x: x[:-132], "has 11 rows, but its first line says 12"),
        ("celeba", PARTITION, lambda x: x[:-14], "such as 000012.jpg, are in only one"),
        ("celeba", PARTITION, lambda _: None, "lacks CelebA's list_eval_partition.txt"),
        ("celeba", "celeba/img_align_celeba.zip", lambda _: PAGE, "celeba.zip is a web page"),
        (
            "celeba",
            "celeba/img_align_celeba.zip",
            lambda _: zipped(faces())[:999],
            "zip is cut off",
        ),
    ],
)
def test_a_faulty_copy_is_explained_and_never_cached(project, task, name, change, message):
    whole = birds() if task == "waterbirds" else torchvision_layout()
    source = Source(task, check(task, save(whole, project.root / "whole"))["edition"])
    if name.endswith(".zip"):  # which is opened only if it has not been unpacked already
        whole = text_labels("celeba", "celeba")
    faulty = {n: x for n, x in (whole | {name: change(whole.get(name))}).items() if x}
    save(faulty, (project.store / "raw") / f"{task}.tar.gz")
    with pytest.raises(NhtError, match=re.escape(message)):
        cache.prepare(project, source)
    assert not list(project.cache.rglob("*.npy"))


def test_another_edition_and_thumbnails_at_the_wrong_size_are_refused(project):
    small = {n: png(PIXELS[0, :32, :32]) if n.endswith("jpg") else x for n, x in birds().items()}
    edition = check("waterbirds", save(small, (project.store / "raw")))["edition"]
    with pytest.raises(NhtError, match="has other labels, for 12 images"):
        cache.prepare(project, Source("waterbirds", "official"))
    with pytest.raises(NhtError, match="is reduced to 32 px, and image_size is 224"):
        cache.prepare(project, Source("waterbirds", edition, 224))


@given(
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", "Waterbirds, version 1\n"]),
    st.sampled_from(["{}", '"{}"', " {} "]),
)
def test_a_table_saved_any_way_gives_the_same_labels(
    tmp_path_factory, separator, ending, encoding, title, cell
):
    rows = [line.split(",") for line in birds()[TABLE].decode().splitlines()]
    text = title + "".join(separator.join(map(cell.format, row)) + ending for row in rows)
    folder = save({"metadata.csv": text.encode(encoding)}, tmp_path_factory.mktemp("table"))
    labels = read_labels("waterbirds", folder)
    np.testing.assert_equal(tuple(labels), ([f"001.Gull/{n}" for n in NAMES], VALUES[:, :2], SPLIT))


def test_metrics_of_a_model_that_reads_only_the_background():
    # Groups of 6, 2, 1 and 3 in training. The test set has no waterbird on land.
    group = np.repeat([0, 1, 2, 3, 0, 1, 3], [6, 2, 1, 3, 5, 10, 5])
    attributes = np.stack([group // 2, group % 2], axis=1).astype(np.uint8)
    images = np.zeros((32, 8, 8, 3), np.uint8) + 255 * attributes[:, 1, None, None, None]
    data = Grouped(images, attributes, np.repeat([0, 2], [12, 20]).astype(np.uint8))
    task = Trainer(make_spec(GROUPS | {"eval_size": 8}), data, torch.device("cpu")).task
    task.model.features = lambda x: torch.stack([-x[:, 0, 0, 0], x[:, 0, 0, 0]], dim=1)
    task.model.head = torch.nn.Identity()
    for final in (False, True):
        row = task.measure(final)
        expected = {"train_acc": 0.75, "train_spurious_acc": 0.75, "train_weighted_acc": 0.75}
        expected |= {f"test_acc/{g}": value for g, value in enumerate([1, 0, math.nan, 1])}
        expected |= {"test_acc": 0.5, "test_worst_acc": 0, "test_predicted_yes": 0.75}
        expected |= {"test_count/1": 10, "test_weighted_acc": math.nan, "val_worst_acc": math.nan}
        assert {name: row[name] for name in expected} == pytest.approx(expected, nan_ok=True)


def test_an_epoch_holds_the_training_images_alone_with_the_chosen_label():
    fields = GROUPS | {"task": "celeba", "target": "Male", "crop_padding": 0, "flip": False}
    task = trainer(fields).task
    draws = task.draw(0)
    assert set(draws[:, 0].flat) == set(range(400))
    images, labels = task.batch(torch.from_numpy(draws[0]))
    data = stand_in("celeba", 8)
    assert labels.tolist() == data.attributes[draws[0, 0], 20].tolist()
    pixels = images.permute(0, 2, 3, 1) * task.std + task.mean
    np.testing.assert_allclose(pixels, data.images[draws[0, 0]], atol=1e-3)
