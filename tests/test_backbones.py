"""Frozen backbones: their features, their pins, and the reviews that one of them reads."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from helpers import png, read_packed, save
from PIL import Image

from nhtlib import NhtError
from nhtlib.core.project import Project
from nhtlib.datasets import backbone
from nhtlib.datasets.backbone import PINS, Backbone
from nhtlib.datasets.cache import load
from nhtlib.datasets.copies import read_copy
from nhtlib.datasets.editions import Source
from nhtlib.datasets.grouped import read_labels
from nhtlib.training import read_images, train
from nhtlib.training.store import locate
from nhtlib.training.sweep import grid

read_reviews = partial(read_packed, partial(read_labels, "reviews"))

transformers = pytest.importorskip("transformers", reason="needs the extra `pretrained`")
TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film"]
REVIEWS = {
    f"sentiment/{folder}/{split}.tsv": (
        f'Sentiment\tText\nPositive\t"good<br />{end} ""film"""\nNegative\tbad {end} film\n'
    ).encode()
    for folder, end in (("orig", "good"), ("new", "bad"))
    for split in ("train", "dev", "test")
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """An image classifier, which has no pooler, and a text encoder, saved by transformers."""
    folder, t = tmp_path_factory.mktemp("models"), transformers
    torch.manual_seed(0)
    t.ViTForImageClassification(t.ViTConfig(image_size=16, patch_size=8, **TINY)).save_pretrained(
        folder / "vit"
    )
    t.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder / "vit")
    config = t.BertConfig(vocab_size=len(WORDS), max_position_embeddings=16, **TINY)
    t.BertModel(config).save_pretrained(folder / "bert")
    t.BertTokenizer(vocab={w: n for n, w in enumerate(WORDS)}).save_pretrained(folder / "bert")
    return folder


def stripes(count):
    """Class folders of noisy images, with stripes across or down."""
    random, files = np.random.RandomState(0), {}
    for number in range(count):
        pixels = random.randint(80, size=(48, 48, 3), dtype=np.uint8)
        (pixels if number % 2 else pixels.swapaxes(0, 1))[np.arange(48) % 12 < 6] += 170
        files[f"{('down', 'across')[number % 2]}/{number:03}.png"] = png(pixels)
    return files


def cached(project, data):
    (spec,) = grid(data.fields, {}, project.root)
    return load(project, spec.source).images


@pytest.mark.release
def test_a_real_backbone_from_the_hub_gives_timms_features_and_a_head_that_learns(
    project, monkeypatch
):
    import timm

    monkeypatch.delenv("NHT_OFFLINE")
    name, folder = "timm/resnet18.a1_in1k", save(stripes(20), project.root / "mine")
    try:
        data = read_images(folder, None, backbone=name)
    except NhtError as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")
    pins = json.loads((project.root / PINS).read_text())["backbones"]
    assert pins[name].items() <= data.fields.items()

    plain = timm.create_model(f"hf_hub:{name}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(plain))
    with torch.no_grad():
        expected = plain(transform(Image.open(folder / "across/001.png"))[None])[0]
    assert cached(project, data)[0] == pytest.approx(expected.numpy(), abs=1e-4)

    results = train(data.fields, "smoke")
    assert results.runs[["val_worst_acc", "test_worst_acc"]].to_numpy().tolist() == [[1, 1]]
    assert f"linear head on frozen {name}" in results.scale
    assert results.runs["run"][0].startswith("folder-")  # which git ignores


def test_features_are_computed_once_resume_and_do_not_depend_on_the_other_images(
    project, models, monkeypatch
):
    folder, seen, call = save(stripes(40), project.root / "mine"), [], Backbone.__call__

    def counted(self, image):
        if image.size == (48, 48):
            seen.append(image)
            if len(seen) == 35:
                raise KeyboardInterrupt
        return call(self, image)

    monkeypatch.setattr(Backbone, "__call__", counted)
    with pytest.raises(KeyboardInterrupt):
        read_images(folder, backbone=models / "vit")
    seen.clear()
    data = read_images(folder, backbone=models / "vit")
    assert len(seen) == 8  # the first 32 were kept
    assert read_images(folder, backbone=models / "vit").fields == data.fields
    assert len(seen) == 8

    whole = transformers.ViTForImageClassification.from_pretrained(models / "vit")
    inputs = transformers.ViTImageProcessor.from_pretrained(models / "vit")(
        [Image.open(path) for path in sorted(folder.glob("*/*"))], return_tensors="pt"
    )
    with torch.no_grad():  # the features are what its own classifier reads
        logits = whole.classifier(torch.from_numpy(cached(project, data)))
        assert torch.allclose(logits, whole(**inputs).logits, atol=1e-5)

    (folder / "down/000.png").write_bytes(png(np.zeros((48, 48), np.uint8)))
    assert read_images(folder, backbone=models / "vit").fields != data.fields
    assert len(seen) == 9

    (database,) = project.cache.glob("features/*")
    database.write_bytes(b"x" * 999)
    with pytest.raises(NhtError, match="If it is damaged, delete it"):
        read_images(folder, backbone=models / "vit")


def test_a_text_is_the_mean_of_its_tokens_cut_to_the_models_length(project, models):
    backbone = Backbone(project, str(models / "bert"), "reviews")
    plain = transformers.BertModel.from_pretrained(models / "bert")
    with torch.no_grad():
        expected = plain(torch.tensor([[2, 5, *[7] * 13, 3]])).last_hidden_state.mean(1)[0]
    assert backbone("good" + " film" * 99) == pytest.approx(expected.numpy(), abs=1e-6)


def test_the_weights_are_in_the_key_and_records_need_neither_backbone_nor_data(
    project, models, monkeypatch
):
    shutil.copytree(models / "bert", own := project.root / "bert")
    copy = save(REVIEWS, (project.store / "raw") / "cad-sentiment.tar.gz")
    sweep = {"task": "head", "dataset": "reviews", "backbone": "bert", "edition": "official"}
    with pytest.raises(NhtError, match="another edition") as refused:
        train(sweep, "smoke")
    sweep["edition"] = str(refused.value).split("set edition to '")[1][:16]
    (key,) = train(sweep, "smoke").runs["run"]

    changed = transformers.BertModel.from_pretrained(own)
    changed.embeddings.word_embeddings.weight.data += 1
    changed.save_pretrained(project.root / "other")
    shutil.copy(project.root / "other/model.safetensors", own)
    assert locate(project, grid(sweep, project.profile("smoke"), project.root))[0].key != key
    shutil.copy(models / "bert/model.safetensors", own)
    assert train(sweep, "smoke").runs["run"].tolist() == [key]

    shutil.rmtree(own), shutil.rmtree(project.cache), copy.unlink()
    monkeypatch.setattr(backbone, "find_spec", lambda name: None)
    assert train(sweep, "smoke").predictions("test").shape == (4, 1)
    with pytest.raises(NhtError, match=r"pip install -e '\.\[pretrained\]'"):
        train(sweep | {"seed": 1}, "smoke")


def test_a_download_with_other_weights_than_its_pin_is_refused(project, models, monkeypatch):
    monkeypatch.setattr(backbone, "_download", lambda name: models / "vit")
    with pytest.raises(NhtError, match=r"not those in profiles/backbones\.json"):
        Backbone(project, "timm/resnet18.a1_in1k", "folder")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bert", "reads text, not images"),
        ("empty", "has no .safetensors file"),
        ("cut", "cannot use cut for images"),
        ("deeper", "has no weights for "),
        ("coded", "cannot use coded for images"),
        ("no/such/folder", "neither a folder nor a public model"),
        ("nobody/nothing", "NHT_OFFLINE is set"),
    ],
)
def test_a_backbone_that_cannot_be_used_is_named_with_the_fix(project, models, name, message):
    shutil.copytree(models / "bert", project.root / "bert")
    (project.root / "empty").mkdir()
    config = json.loads((models / "vit/config.json").read_text())
    own_code = {"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}}
    for each, more in {"cut": {}, "deeper": {"num_hidden_layers": 2}, "coded": own_code}.items():
        shutil.copytree(models / "vit", project.root / each)
        (project.root / each / "config.json").write_text(json.dumps(config | more))
    (project.root / "cut/model.safetensors").write_bytes(b"\0" * 9)
    (project.root / "coded/own.py").write_text("open('ran', 'w')")
    with pytest.raises(NhtError, match=message):
        Backbone(project, name, "folder")
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "is damaged"), ('{"format": 1}', "is damaged"), ('{"format": 2}', "Upgrade")],
)
def test_faulty_pins_are_named(project, content, message):
    (project.root / PINS).write_text(content)
    with pytest.raises(NhtError, match=message):
        grid({"task": "head"}, {}, project.root)


@pytest.mark.parametrize("name", ["copy", "copy.zip"])
def test_the_reviews_are_read_from_any_copy(tmp_path, name):
    texts, attributes, split = read_reviews(save(REVIEWS, tmp_path / name))
    assert texts[0] == 'good good "film"'
    assert attributes.tolist() == [[1, 0], [0, 0]] * 3 + [[1, 1], [0, 1]] * 3
    assert split.tolist() == [0, 0, 1, 1, 2, 2] * 2
    faulty = REVIEWS | {"sentiment/new/dev.tsv": b"Sentiment\tText\nMixed\tfilm\n"}
    with pytest.raises(NhtError, match=r"dev\.tsv, line 2 is not Positive or Negative"):
        read_reviews(save(faulty, tmp_path / f"faulty-{name}"))


def test_the_real_reviews_have_their_published_counts_and_their_pin(tmp_path, real_data):
    path = real_data("cad-sentiment.tar.xz")
    labels, pixels = read_reviews(path), tmp_path / "none"
    (tmp_path / "data/cache").mkdir(parents=True)
    assert read_copy(Project(tmp_path), path, Source("reviews", "official"), pixels, None)
    for revised in (0, 1):
        own = labels.split[labels.attributes[:, 1] == revised]
        assert np.bincount(own).tolist() == [1707, 245, 488]
