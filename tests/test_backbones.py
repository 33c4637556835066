"""Frozen backbones: their features, their pins, and the reviews that one of them reads."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from helpers import png, read_packed, replace, save
from PIL import Image
from torch.nn import functional as F

from nhtlib import NhtError
from nhtlib.core.files import file_sha256
from nhtlib.core.project import Project
from nhtlib.datasets import backbone
from nhtlib.datasets.backbone import PINS, Backbone
from nhtlib.datasets.cache import load
from nhtlib.datasets.copies import read_copy
from nhtlib.datasets.editions import Source
from nhtlib.datasets.grouped import read_labels
from nhtlib.training import read_images, train
from nhtlib.training.locate import locate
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
    assert pins[name]["backbone_sha256"] == data.fields["backbone_sha256"]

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


def test_a_download_is_of_the_pinned_revision_and_other_files_get_another_pin(
    project, models, monkeypatch
):
    hub, asked = shutil.copytree(models / "vit", project.root.parent / "hub/snapshots/abc"), []
    monkeypatch.setattr(backbone, "_download", lambda *given: asked.append(given) or hub)
    first = backbone.pinned(project, "some/vit", "folder")
    assert (
        json.loads((project.root / PINS).read_text())["backbones"]["some/vit"]["revision"] == "abc"
    )
    assert Backbone(project, "some/vit", "folder").pin == first
    assert asked == [("some/vit", ""), ("some/vit", "abc")]

    replace(hub / "preprocessor_config.json", "0.5", "0.4")
    with pytest.raises(NhtError, match=r"not those in profiles/backbones\.json"):
        Backbone(project, "some/vit", "folder")
    (project.root / PINS).unlink()
    assert backbone.pinned(project, "some/vit", "folder").backbone_sha256 != first.backbone_sha256


def test_a_pin_of_format_1_never_names_features_that_are_computed_now(project, models, monkeypatch):
    monkeypatch.setattr(backbone, "_download", lambda *_: models / "vit")
    entry = {"backbone_sha256": file_sha256(models / "vit/model.safetensors"), "feature_count": 8}
    (project.root / PINS).write_text(json.dumps({"format": 1, "backbones": {"some/vit": entry}}))
    with pytest.raises(NhtError, match="Remove its entry"):
        train({"task": "head", "backbone": "some/vit", "edition": "official"}, "smoke")


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("ViTMAE", {"image_size": 16, "patch_size": 2, **TINY}, "other features each time"),
        ("IJepa", {"image_size": 16, "patch_size": 8, **TINY}, "nor a class token"),
        (
            "Segformer",
            {"num_encoder_blocks": 1, "hidden_sizes": [8], "sr_ratios": [1]},
            "nor a class",
        ),
    ],
)
def test_an_image_model_with_no_pooling_of_its_own_is_refused(
    project, models, kind, options, message
):
    config = getattr(transformers, f"{kind}Config")(**options)
    getattr(transformers, f"{kind}Model")(config).save_pretrained(project.root / "net")
    shutil.copy(models / "vit/preprocessor_config.json", project.root / "net")
    with pytest.raises(NhtError, match=message):
        Backbone(project, "net", "folder")


def sentence_encoder(project, models, pooling, *steps):
    folder = shutil.copytree(models / "bert", project.root / "encoder")
    paths = enumerate(["Transformer", "Pooling", *steps])
    listed = [{"type": f"sentence_transformers.models.{x}", "path": f"{n}_{x}"} for n, x in paths]
    files = {"modules.json": listed, "1_Pooling/config.json": pooling}
    files["sentence_bert_config.json"] = {"max_seq_length": 6}
    save({name: json.dumps(content).encode() for name, content in files.items()}, folder)
    return Backbone(project, "encoder", "reviews")


@pytest.mark.parametrize(
    ("pooling", "steps", "recipe"),
    [
        ({"pooling_mode_mean_tokens": True}, ["Normalize"], lambda x: F.normalize(x.mean(1))),
        (
            {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
            [],
            lambda x: x[:, 0],
        ),
        ({"pooling_mode": "mean", "include_prompt": True}, [], lambda x: x.mean(1)),
    ],
)
def test_a_sentence_encoder_cuts_pools_and_normalises_by_its_own_recipe(
    project, models, pooling, steps, recipe
):
    plain = transformers.BertModel.from_pretrained(models / "bert")
    with torch.no_grad():
        expected = recipe(plain(torch.tensor([[2, 5, 7, 7, 7, 3]])).last_hidden_state)[0]
    found = sentence_encoder(project, models, pooling, *steps)("good" + " film" * 9)
    assert found == pytest.approx(expected.numpy(), abs=1e-6)


@pytest.mark.parametrize(
    ("mode", "steps", "lacks"), [("mean", ["Dense"], "Dense"), ("max", [], "max")]
)
def test_a_recipe_with_another_step_is_refused(project, models, mode, steps, lacks):
    with pytest.raises(NhtError, match=f"nhtlib lacks: {lacks}"):
        sentence_encoder(project, models, {f"pooling_mode_{mode}_tokens": True}, *steps)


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
    [("", "is damaged"), ('{"format": 1}', "is damaged"), ('{"format": 3}', "Upgrade")],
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
