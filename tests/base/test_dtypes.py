import pickle

import numpy as np
import pytest

import slimnet as sn
from slimnet._base.dtypes import to_array


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1.5, "float32"),
        ([[1, 2.5]], "float32"),
        ([], "float32"),
        (1, "int32"),
        ([1, 2**31], "int64"),
        (True, "bool"),
        ("text", "object"),
        (np.float64(1), "float64"),
        ([np.zeros(2, np.uint8)], "uint8"),
        (np.zeros(2, ">f8"), "float64"),
    ],
)
def test_python_values_get_tensorflows_types_and_arrays_keep_theirs(value, dtype):
    assert to_array(value).dtype == np.dtype(dtype)


@pytest.mark.parametrize(
    ("value", "dtype", "error"),
    [
        (1.0, sn.int32, TypeError),
        (1, sn.string, TypeError),
        ("1", sn.float32, TypeError),
        ([1, "a"], None, TypeError),
        (None, None, TypeError),
        (1j, sn.float32, TypeError),
        (256, sn.uint8, ValueError),
        (-1, sn.uint64, ValueError),
        (2, sn.bool, ValueError),
        ([[1], [2, 3]], None, ValueError),
    ],
)
def test_a_value_is_never_changed_to_fit(value, dtype, error):
    with pytest.raises(error):
        to_array(value, dtype)


def test_a_type_equals_its_other_names_and_survives_pickling():
    assert all(sn.float64 == name for name in ("double", "float64", np.float64, np.dtype(">f8"), 2))
    assert all(sn.float32 != other for other in (None, "float16", sn.float64, True))
    assert pickle.loads(pickle.dumps(sn.int8)) is sn.int8
