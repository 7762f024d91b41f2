"""`lite.TFLiteConverter` with a `representative_dataset`."""

import numpy as np
import pytest

import slimnet as sn
from tests.deploy.networks import invoked
from tests.quantization.networks import IMAGE, decibels, examples, residual

X = examples(IMAGE, 60)


def converter_and_floats(batch_size=None):
    with sn.Graph().as_default(), sn.Session() as session:
        sn.set_random_seed(0)
        x = sn.placeholder(sn.float32, [batch_size, *IMAGE], "x")
        with sn.slim.arg_scope([sn.slim.batch_norm], is_training=False):
            y = residual(x)
        session.run(sn.global_variables_initializer())
        converter = sn.lite.TFLiteConverter.from_session(session, [x], [y])
        converter.optimizations = [sn.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([each[None]] for each in X)
        return converter, np.concatenate([session.run(y, {x: each[None]}) for each in X])


@pytest.mark.parametrize(
    ("batch_size", "types"),
    [(None, ("float32", "float32")), (1, ("int8", "int8")), (None, ("uint8", "float32"))],
)
def test_the_ends_have_the_types_that_are_asked_for(batch_size, types):
    converter, wanted = converter_and_floats(batch_size)
    converter.inference_input_type, converter.inference_output_type = map(sn.as_dtype, types)
    converter.target_spec.supported_ops = [sn.lite.OpsSet.TFLITE_BUILTINS_INT8]
    interpreter = sn.lite.Interpreter(model_content=converter.convert())
    (first,), (last,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert (first["dtype"], last["dtype"]) == tuple(map(np.dtype, types))

    (scale, zero_point), x = first["quantization"], X
    if scale:
        limits = np.iinfo(types[0])
        x = np.clip(np.rint(X / scale) + zero_point, limits.min, limits.max).astype(types[0])
    found = np.concatenate([invoked(interpreter, each[None]) for each in x]).astype(float)
    scale, zero_point = last["quantization"]
    assert 28 < decibels((found - zero_point) * (scale or 1), wanted) < 60


def test_samples_may_be_batches_by_name():
    converter, _ = converter_and_floats()
    converter.representative_dataset = lambda: [[X]]
    content = converter.convert()
    converter.representative_dataset = sn.lite.RepresentativeDataset(lambda: [{"x": X}])
    assert converter.convert() == content


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("optimizations", [], "takes both"),
        ("representative_dataset", None, "takes both"),
        ("representative_dataset", lambda: [], "yields nothing"),
        ("representative_dataset", lambda: X, r"an array for each of \['x'\]"),
        ("representative_dataset", lambda: [[X[0]]], r"the shape \(8, 8, 3\)"),
        ("representative_dataset", lambda: [[X * np.nan]], "x is not finite"),
        ("optimizations", ["FLOAT16"], "'FLOAT16' is in neither"),
        ("inference_input_type", sn.int16, "not int16"),
    ],
)
def test_an_option_that_cannot_take_effect_raises(option, value, message):
    converter, _ = converter_and_floats()
    setattr(converter, option, value)
    with pytest.raises(ValueError, match=message):
        converter.convert()


def test_float16_is_refused_by_name():
    converter, _ = converter_and_floats(None)
    converter.target_spec.supported_types = [np.float16]
    with pytest.raises(ValueError, match="supported_types is not supported"):
        converter.convert()
