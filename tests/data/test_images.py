"""`image_folder`."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import slimnet as sn
from tests.model.networks import mlp

# Four rows of one grey each, so that any turn or flip shows.
GREY = np.repeat([0, 85, 170, 255], 8)[:, None].repeat(48, 1).astype(np.uint8)
GREY[:8, :24] = 255


def saved(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(np.rot90(GREY), path, exif=exif, quality=98)


def transparent(path):
    alpha = np.where(GREY == 255, 0, 255).astype(np.uint8)
    return saved(np.dstack([GREY * (alpha > 0)] * 3 + [alpha]), path)


def in_mode(mode, **options):
    return lambda path: saved(Image.fromarray(GREY).convert(mode), path, **options)


FILES = {
    "grey.png": in_mode("L"),
    "colour.JPG": in_mode("RGB", quality=98),
    "print.jpeg": in_mode("CMYK", quality=98),
    "palette.Gif": in_mode("P"),
    "deep/er/plain.BMP": in_mode("RGB"),
    "web.webp": in_mode("RGB", lossless=True),
    "misnamed.jpg": in_mode("LA", format="PNG"),
    "phone.jpg": turned,
    "phone.tiff": lambda path: saved(np.rot90(GREY), path, tiffinfo={0x0112: 6}),
    "icon.png": transparent,
    "sixteen.png": lambda path: saved(GREY.astype(np.uint16) * 257, path),
    "sixteen.TIF": lambda path: saved((GREY.astype(np.uint16) * 257).astype(">u2"), path),
    "sixteen.pgm": lambda path: saved(GREY.astype(np.int32) * 257, path),
    "floats.tiff": lambda path: saved(GREY / np.float32(255), path),
    "large.jpg": lambda path: saved(GREY.repeat(20, 0).repeat(30, 1), path),
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_gives_the_same_picture(name, tmp_path):
    FILES[name](tmp_path / "class" / name)
    for channels in (1, 3):
        ((image, label),) = sn.datasets.image_folder(tmp_path, (32, 48), channels=channels)
        assert (image.shape, image.dtype, label) == ((32, 48, channels), np.float32, 0)
        assert np.abs(image - GREY[..., None] / 255).mean() < (0.02 if "large" in name else 0.002)


def test_colours_keep_their_order_and_a_fourth_channel_is_alpha(tmp_path):
    saved(np.full((5, 7, 4), [255, 51, 0, 255], np.uint8), tmp_path / "a" / "1.png")
    transparent(tmp_path / "a" / "2.png")
    (first, _), (second, _) = sn.datasets.image_folder(tmp_path, (32, 48), channels=4)
    np.testing.assert_allclose(first[3, 3], [1, 0.2, 0, 1])
    np.testing.assert_array_equal(second[..., 3], GREY < 255)


def test_stray_files_and_folders_are_passed_over(tmp_path):
    for name in ("b/2.png", "b/1.png", "cafe\u0301/1.png", "Z/1.png", "cover.png"):
        saved(GREY, tmp_path / name)
    for name in ("b/.ipynb_checkpoints/1.png", "__MACOSX/b/1.png", "b/@eaDir/1.png"):
        saved(GREY, tmp_path / name)
    (tmp_path / "notes").mkdir()
    for name in ("b/Thumbs.db", "b/._1.png", ".DS_Store", "notes/read me.txt"):
        (tmp_path / name).write_text("no image")
    (tmp_path / "b" / "loop").symlink_to(tmp_path / "b")
    data = pickle.loads(pickle.dumps(sn.datasets.image_folder(tmp_path, 4)))
    assert (data.classes, [label for _, label in data]) == (["Z", "b", "caf\xe9"], [0, 1, 1, 2])
    assert data.paths[1] == str(tmp_path / "b" / "1.png")


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[: len(data) // 2]])
def test_a_damaged_image_is_named(damage, tmp_path):
    for name in ("a/1.png", "a/2.jpg", "b/1.png"):
        saved(GREY, tmp_path / name)
    path = tmp_path / "a" / "2.jpg"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=r"cannot read the image .*a/2\.jpg: "):
        sn.Model(mlp(), (4, 4, 3)).fit(sn.datasets.image_folder(tmp_path, 4), epochs=1)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["1.png"], {}, "a folder of images for each class"),
        (["train/a/1.png", "Test/a/1.png"], {}, "divided into test, train; name one"),
        (["cat/1.png", "Cat/1.png"], {}, "may be one class"),
        (["a/1.HEIC"], {}, r"1\.HEIC; save such images as JPEG"),
        (["a/1.png"], {"size": (4, 4, 3)}, "`size` is"),
        (["a/1.png"], {"size": 2.5}, "`size` is"),
        (["a/1.png"], {"channels": 2}, "1, 3 or 4 channels"),
    ],
)
def test_what_is_ambiguous_is_refused(names, options, message, tmp_path):
    for name in names:
        saved(GREY, tmp_path / name, format="PNG")
    with pytest.raises(ValueError, match=message):
        sn.datasets.image_folder(tmp_path, **{"size": 4} | options)


def test_floats_of_an_unknown_range_are_refused(tmp_path):
    saved(GREY.astype(np.float32), tmp_path / "a" / "1.tif")
    with pytest.raises(ValueError, match=r"1\.tif: its pixels run from 0\.0 to 255\.0"):
        sn.datasets.image_folder(tmp_path, 4)[0]


def test_a_model_learns_from_a_folder_that_keeps_no_pixels(tmp_path):
    for index in range(20):
        image = np.roll(GREY[:: (-1) ** index], index, 1)
        saved(image, tmp_path / "ab"[index % 2] / f"{index}.bmp")
    model, data = sn.Model(mlp(), (4, 4, 3), seed=0), sn.datasets.image_folder(tmp_path, 4)
    model.fit(data, epochs=20)
    np.testing.assert_array_equal(model.predict(data).argmax(1), data.labels)
    tracemalloc.start()
    total = sum(image.nbytes for image, _ in sn.datasets.image_folder(tmp_path, 200))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < total / 5


def test_only_images_need_pillow():
    script = "import sys; sys.modules['PIL'] = None; import slimnet as sn; sn.datasets.digits()"
    script += "; sn.datasets.image_folder('.', 4)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "the `images` extra" in result.stderr
