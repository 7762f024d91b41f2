"""A network that ends in a choice is taught, and judged, by what it chooses among."""

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim

RNG = np.random.default_rng(0)
CENTRES = RNG.normal(size=(20, 8))
Y = RNG.integers(20, size=1500)
X = (CENTRES[Y] + 0.4 * RNG.normal(size=(1500, 8))).astype(np.float32)

TAILS = {
    "argmax": lambda z: {"class": sn.argmax(z, 1)},
    "as floats": lambda z: {"class": sn.cast(sn.argmax(z, 1), "float32")},
    "with its confidence": lambda z: {
        "class": sn.argmax(z, 1), "confidence": sn.reduce_max(sn.nn.softmax(z), 1)
    },
    "top two": lambda z: dict(zip(("scores", "class"), sn.nn.top_k(z, 2), strict=True)),
}  # fmt: skip


def logits(x):
    return slim.linear(slim.stack(x, slim.fully_connected, [64, 64]), 20)


@pytest.fixture(scope="module")
def trained():
    model = sn.Model(logits, (8,), seed=0)
    model.fit(X, Y, epochs=5, verbose=False)
    return model


@pytest.fixture
def file_with(trained, tmp_path):
    def loaded(tail):
        def network(x):
            return {"logits": (z := logits(x)), **tail(z)}

        model = sn.Model(network, (8,), seed=0)
        model.set_weights(trained.get_weights())
        model.export(tmp_path / "net.onnx")
        return sn.load(tmp_path / "net.onnx", outputs=list(model.outputs)[1:])

    return loaded


def classes(model):
    found = model.predict(X[500:])
    return (found["class"] if isinstance(found, dict) else found).reshape(1000, -1)[:, 0]


@pytest.mark.parametrize("name", TAILS)
def test_a_choice_outlives_the_cuts_and_int8(name, file_with):
    model = file_with(TAILS[name])
    results = [model.shrink(X[:500], None, sn.Budget(flops=0.2), epochs=5, verbose=False)]
    results += [model.quantize(X[:500])] if name != "top two" else []
    for result in results:
        assert np.mean(classes(result) == classes(model)) > 0.95
        assert result.report.agreement_kind == "equal classes" and result.report.agreement > 0.9
        assert result._state.outputs == model._state.outputs


@pytest.mark.parametrize("name", ["argmax", "as floats"])
def test_labels_for_a_choice_are_refused_with_the_way_out(name, file_with):
    with pytest.raises(ValueError, match="end the model at its logits"):
        file_with(TAILS[name]).shrink(X, Y, sn.Budget(flops=0.5), epochs=1, verbose=False)


def test_a_row_of_mostly_negative_logits_agrees_by_its_greatest(file_with):
    model = file_with(lambda z: {"lowered": z - 4})
    small = model.shrink(X[:500], None, sn.Budget(flops=0.2), epochs=2, verbose=False)
    assert small.report.agreement_kind == "equal classes"


def test_a_choice_among_what_has_no_row_for_each_example_is_refused(file_with):
    model = file_with(lambda z: {"class": sn.argmax(sn.stack([z, -z]), 0)})
    with pytest.raises(ValueError, match="no output holds floats to teach"):
        model.shrink(X, None, sn.Budget(flops=0.5), epochs=1, verbose=False)
