"""Folders of images."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import slimnet as sn
from slimnet._cli import image_data
from slimnet._data import sources
from tests.data.test_images import saved
from tests.model.networks import digits, mlp

NAMES = ["zero", "one", "two"]
QUICK = "--epochs 1 --widths 2 --output net.slimnet"


def folder_of_digits(folder, count):
    (x, y), _ = digits()
    for index, (image, label) in enumerate(zip(x[y < 3][:count], y[y < 3], strict=False)):
        pixels = (255 * image[..., 0]).astype(np.uint8)
        saved(pixels, Path(folder, NAMES[label], f"{index}.{['png', 'BMP'][index % 2]}"))


def test_a_folder_is_trained_on_shrunk_with_and_predicted_a_batch_at_a_time(run, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_ELEMENTS_TO_LOAD", 0)
    monkeypatch.setattr(image_data, "_MOST_BYTES_TO_KEEP", 60 * 8 * 8 * 4)
    folder_of_digits("digits", 120)
    result = run.json("train digits --epochs 4 --widths 8,8 --output net.slimnet")
    assert result["schema"]["targets"] == {"class": sorted(NAMES)}
    assert (result["input_shape"], result["held_out"]) == ([8, 8, 1], 12)
    run("shrink net.slimnet digits --flops 0.6 --epochs 2 --output small.slimnet")
    table = run.json("predict small.slimnet digits")["predictions"]
    hits = [Path(x).parent.name == label for x, label in zip(*table.values(), strict=True)]
    found = run.json("evaluate small.slimnet digits")
    assert found["accuracy"] == pytest.approx(np.mean(hits)) and found["accuracy"] > 0.9
    assert not run.notes
    shutil.rmtree("digits/one")
    assert run.json("evaluate small.slimnet digits")["recall"]["zero"] == found["recall"]["zero"]
    assert run("predict small.slimnet digits/two").split()[:2] == ["file,class", "100.png,two"]


def test_a_divided_folder_is_measured_on_its_test_part_and_photographs_are_made_small(run):
    for name in ("train/a/1.jpg", "train/b/1.png", "train/b/2.png", "Val/b/1.jpg"):
        saved(np.zeros((150, 300, 3), np.uint8), Path("photos", name))
    result = run.json(f"train photos {QUICK}")
    assert (result["input_shape"], result["examples"], result["held_out"]) == ([32, 64, 3], 3, 1)
    assert result["validation"]["support"] == {"a": 0, "b": 1}
    assert run.json(f"train photos --image-size 5 {QUICK}")["input_shape"] == [5, 5, 3]


@pytest.mark.parametrize(
    ("shape", "option", "wanted"),
    [
        ((2, 5, 3), "--pixels 0,1", [1, 0.2, 0]),
        ((3, 2, 5), "--pixels=-1,1", [1, -0.6, -1]),
        ((None, None, 3), "--pixels imagenet", [0.515 / 0.229, -0.256 / 0.224, -0.406 / 0.225]),
        (sn.Input((2, 5, 3), "uint8"), "", [255, 51, 0]),
    ],
)
def test_a_model_from_elsewhere_gets_pixels_as_it_takes_them(run, shape, option, wanted):
    axes = [2, 3] if shape == (3, 2, 5) else [1, 2]
    model = sn.Model(lambda x: sn.reduce_mean(sn.cast(x, "float32"), axes), shape, loss="mse")
    model.save("net.slimnet")
    saved(np.full((4, 6, 3), [255, 51, 0], np.uint8), Path("new/orange.png"))
    run(f"predict net.slimnet new {option} --output out.npy")
    np.testing.assert_allclose(np.load("out.npy"), [wanted], 1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"train broken {QUICK}", r"error: cannot read the image broken/one/1\.BMP"),
        (
            "predict net.slimnet broken --pixels 0,1",
            r"error: cannot read the image broken/one/1\.BMP",
        ),
        (f"train digits/one {QUICK}", "a folder of images for each class"),
        (f"train digits --task regress {QUICK}", "leave --task out"),
        (f"train digits --target y {QUICK}", "leave --target out"),
        (f"train fruit.csv --image-size 8 {QUICK}", "--image-size is for a folder"),
        ("predict net.slimnet digits --image-size 9", "leave --image-size out"),
        ("predict fruit.slimnet digits", "holds images, but the model takes"),
        ("predict net.slimnet digits", "does not say how its pixels are scaled"),
        ("evaluate net.slimnet digits --pixels 0,1", "4 classes with no names"),
    ],
)
def test_a_mistake_is_named(run, line, message):
    for name in ("digits", "broken"):
        folder_of_digits(name, 3)
    Path("broken/one/1.BMP").write_bytes(Path("digits/one/1.BMP").read_bytes()[:-30])
    sn.Model(mlp(n_outputs=4), (8, 8, 1)).save("net.slimnet")
    assert re.search(message, run.error(line))
