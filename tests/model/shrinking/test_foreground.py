"""An output that is mostly background is taught, and judged, by the rest."""

import functools

import numpy as np
import pytest
from scipy import special

import slimnet as sn
from slimnet import slim
from slimnet._model.losses import foreground
from slimnet._model.losses.named import BinaryCrossEntropy, CrossEntropy
from slimnet._model.shrinking.agreement import agreement_of
from slimnet._model.shrinking.presuming import _loss_for
from slimnet._model.signature import Output

RNG = np.random.default_rng(0)
FLOAT = np.dtype(np.float32)


def emphasis(output, logits, measured=None):
    sums = foreground.BackgroundSums(output)
    for part in np.array_split(logits if measured is None else measured, 3):
        sums.add(part)
    with sn.Session() as session:
        return session.run(foreground.emphasis(output, sn.constant(logits), sums.background()))


@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("loss", [CrossEntropy(), BinaryCrossEntropy()])
def test_a_place_counts_by_how_far_it_is_from_the_usual_answer(loss, axis):
    logits = RNG.normal([4, -4, -4], 1, (30, 50, 3)) + 12 * (RNG.uniform(size=(30, 50, 3)) < 0.02)
    if isinstance(loss, CrossEntropy):
        chances = special.softmax(logits, -1)
    else:
        chances = special.expit(np.stack([logits, -logits], -1))
    divergence = special.rel_entr(chances, chances.mean((0, 1))).sum(-1)
    wanted = 1 + 2 * np.maximum(divergence / divergence.mean() - 2, 0)
    laid_out = np.moveaxis(logits, -1, axis).astype(FLOAT)
    found = emphasis(Output(laid_out.shape[1:], FLOAT, loss, class_axis=axis), laid_out)
    found = np.moveaxis(found, axis, -1) if found.ndim == 3 else found
    np.testing.assert_allclose(found, wanted, 1e-3)
    assert wanted.max() > 20


def test_the_examples_of_balanced_classes_count_alike():
    logits = (
        RNG.normal(size=(200, 5)) + RNG.uniform(4, 12, (200, 1)) * np.eye(5)[np.arange(200) % 5]
    )
    assert np.all(emphasis(Output((5,), FLOAT, CrossEntropy()), logits.astype(FLOAT)) == 1)


def test_an_answer_unlike_all_that_were_measured_does_not_swamp_its_batch():
    logits, quiet = np.float32([[-20], [20]]), np.full((9, 1), -20, FLOAT)
    found = emphasis(Output((1,), FLOAT, BinaryCrossEntropy()), logits, quiet)
    np.testing.assert_allclose(found, [[1], [17]])


@functools.cache
def detector():
    """Return a network that finds rare patterns, beside an output that takes all its width."""

    def network(x):
        for _ in range(2):
            x = slim.fully_connected(x, 48)
        return {"found": slim.linear(x, 2), "box": slim.linear(x, 6)}

    x = RNG.normal(size=(600, 32, 6)).astype(FLOAT)
    found = np.stack([x[..., 0] * x[..., 1] > 2, np.abs(x[..., 2] + x[..., 3]) < 0.05], -1)
    losses = {"found": "binary_cross_entropy", "box": "mse"}
    model = sn.Model(network, x.shape[1:], loss=losses, loss_weights={"found": 10}, seed=0)
    model.fit(x, {"found": found, "box": np.sin(2 * x)}, epochs=25)
    return model, x


def test_a_files_rare_detections_outlive_the_cuts_with_no_word_of_its_loss(tmp_path):
    model, x = detector()
    model.export(tmp_path / "m.onnx")
    small = sn.load(tmp_path / "m.onnx").shrink(x[:300], None, sn.Budget(flops=0.12), epochs=4)
    ours, theirs = (each.predict(x[300:])["found"] > 0 for each in (small, model))
    assert np.sum(ours & theirs) / np.sum(ours | theirs) > 0.64
    assert [output.loss_name for output in small.outputs.values()] == [None, None]


def test_logits_are_told_from_amounts():
    def loss_for(batch):
        return _loss_for(Output(batch.shape[1:], FLOAT), [batch])

    noise, is_on = RNG.normal(size=(100, 40, 4)), RNG.uniform(size=(100, 40, 4)) < 0.02
    classes = noise + np.array([5, 0, 0, 0]) + 12 * is_on
    assert loss_for(classes - classes.mean(-1, keepdims=True)) == "cross_entropy"
    assert loss_for(noise - 5 + 8 * is_on) == "binary_cross_entropy"
    reddish, decibels = classes + 30 * noise[..., :1], 10 * noise - 30
    for amounts in (noise, noise[:, 0], 1e3 * noise, noise + 300, 1 * is_on, reddish, decibels):
        assert loss_for(amounts) is None
    features = RNG.normal(size=(100, 40, 64))
    features[..., 7] = 18 + 7 * features[..., 7]
    assert loss_for(features) is None


def test_maps_do_not_agree_by_their_background():
    theirs = np.where(np.arange(3000).reshape(30, 100, 1) % 50 == 0, 5.0, -5.0)
    ours = np.concatenate([theirs[:10], np.full_like(theirs[10:], -5)])
    found = agreement_of(Output((100, 1), FLOAT, BinaryCrossEntropy()), [ours], [theirs])
    assert found[:2] == (pytest.approx(1 / 3), "equal classes outside the background")
    ours, theirs = (np.concatenate([-x, x], -1) for x in (ours, theirs))
    assert agreement_of(Output((100, 2), FLOAT, CrossEntropy()), [ours], [theirs]) == found


def test_a_few_rare_answers_in_each_of_many_channels_are_enough_to_tell_a_ruin():
    theirs = RNG.normal(-6, 2, (100, 2000))
    ours, output = RNG.normal(-6, 2, theirs.shape), Output((2000,), FLOAT, BinaryCrossEntropy())
    assert agreement_of(output, [ours], [theirs]).is_lost
    assert not agreement_of(output, [theirs + (ours + 6) / 2], [theirs]).is_lost


def test_a_row_of_amounts_agrees_by_its_variance():
    theirs = RNG.normal(size=(100, 20)) * np.linspace(0.1, 3, 20)
    assert agreement_of(Output((20,), FLOAT), [theirs], [theirs]).kind == "R²"


def quantized_with_a_long_tail(finish, tmp_path):
    """Return a model whose first output runs from -300 to 2, its file in int8, and inputs."""

    def network(x):
        hidden = slim.fully_connected(x, 2, scope="hidden")
        return finish(sn.concat([slim.linear(hidden, 1, scope=name) for name in "ab"], 1), x)

    model, x = (
        sn.Model(network, (40, 2), loss="mse"),
        RNG.uniform(-1, 1, (300, 40, 2)).astype(FLOAT),
    )
    last = {"weights": [[10], [-10]], "biases": [-8]}
    model.set_weights(
        {"hidden/weights": np.diag([1, 100]), "hidden/biases": [0, -70]}
        | {f"{scope}/{name}": value for scope in "ab" for name, value in last.items()}
    )
    model.export(tmp_path / "m.onnx")
    return model, sn.load(tmp_path / "m.onnx").quantize(x), x


@pytest.mark.parametrize("is_squashed", [False, True])
def test_in_int8_a_background_far_below_zero_takes_no_steps_from_detections(is_squashed, tmp_path):
    def finish(logits, x):
        boxes = sn.concat([x, x], 1)
        return {"found": sn.sigmoid(logits) if is_squashed else logits, "boxes": boxes}

    model, small, x = quantized_with_a_long_tail(finish, tmp_path)
    ours, theirs = (each.predict(x)["found"] for each in (small, model))
    errors = ours - theirs if is_squashed else special.expit(ours) - special.expit(theirs)
    assert np.abs(errors)[np.tile(x[..., 1:] < 0.7, (1, 2, 1))].max() < 0.08
    assert small.outputs["found"].loss_name == ("binary_cross_entropy" if is_squashed else None)


def test_in_int8_a_lone_map_keeps_its_whole_range(tmp_path):
    model, small, x = quantized_with_a_long_tail(lambda amounts, _: amounts, tmp_path)
    np.testing.assert_allclose(small.predict(x), model.predict(x), atol=5)


def test_the_logits_of_a_text_are_known_from_its_features_and_from_decibels():
    numbers, output = RNG.normal(size=(8, 20, 90)), Output((20, 90), FLOAT)
    assert _loss_for(output, [3 * numbers - 4], is_of_layer=True) == "cross_entropy"
    assert _loss_for(output, [3 * numbers - 4], is_of_layer=False) is None
    for amounts in (numbers, 3 * numbers + 10 * RNG.normal(size=(8, 20, 1))):
        assert _loss_for(output, [amounts], is_of_layer=True) is None


def test_a_forecast_or_an_embedding_is_judged_by_its_numbers():
    numbers = RNG.normal(size=(100, 16))
    forecast = numbers + 3 * RNG.normal(size=(100, 1))
    embedding = numbers / np.linalg.norm(numbers, axis=1, keepdims=True)
    kinds = [
        agreement_of(Output((16,), FLOAT), [x], [x]).kind for x in (numbers, forecast, embedding)
    ]
    assert kinds == ["equal classes", "R²", "R²"]
