"""The two files, as their callers meet them."""

import json
import os
import re
import shutil

import numpy as np
import pytest

import slimnet as sn
from slimnet import slim
from slimnet._cli import main
from slimnet._ops.fake_quant import fake_quant
from slimnet._ops.int8.grid import Grid
from tests.quantization import networks
from tools import boards

HOSTILE = [
    '*/ #error x /* "', "??/", "back\\", "line\nbreak\r\0", "é模型\U0001f600", "%s\x7f1", "int", "",
]  # fmt: skip


def output_of(folder, text, *sources, compiler="cc -std=c99", ending="c"):
    """Compile sources as C, link them with a program, and return what that prints."""
    (folder / f"main.{ending}").write_text(text)
    boards.call("cc", *boards.STRICT, "-c", *sources, cwd=folder)
    objects = sorted(folder.glob("*.o"))
    command = f"{compiler} -Wall -Wextra -pedantic -Werror main.{ending}"
    boards.call(command, *objects, "-lm", "-pthread", cwd=folder)
    return boards.call("", folder / "a.out")


def array(x):
    return "{" + ", ".join(map(str, np.ravel(x))) + "}"


@pytest.mark.skipif(not shutil.which("c++"), reason="it needs a C++ compiler")
def test_two_models_link_into_a_cpp_program_whose_threads_have_an_arena_each(tmp_path):
    model, tiny, x = networks.quantized("residual")
    model.export(tmp_path / "big.c")
    tiny.export(tmp_path / "tiny.c", ends="float")
    text = """#include <pthread.h>
        #include <stdio.h>
        #include "big.h"
        #include "tiny.h"
        static const double x[] = EXAMPLES;
        static float y[4][2][BIG_OUTPUT_SIZE];
        static void *work(void *number) {
            alignas(16) char big[BIG_ARENA_BYTES], tiny[TINY_ARENA_BYTES];
            size_t at = (size_t)number;
            float example[BIG_INPUT_SIZE];
            for (int i = 0; i < BIG_INPUT_SIZE; i++) example[i] = x[at * BIG_INPUT_SIZE + i];
            for (int turn = 0; turn < 50; turn++) {
                big_predict(example, y[at][0], big);
                tiny_predict(example, y[at][1], tiny);
            }
            return 0;
        }
        int main() {
            pthread_t threads[4];
            for (size_t at = 0; at < 4; at++) pthread_create(threads + at, 0, work, (void *)at);
            for (pthread_t thread : threads) pthread_join(thread, 0);
            for (auto &both : y) for (auto &row : both) for (float v : row) printf("%.9g ", v);
        }""".replace("EXAMPLES", array(x[:4].astype(float)))
    found = output_of(tmp_path, text, "big.c", "tiny.c", compiler="c++", ending="cpp")
    found = np.array(found.split(), np.float32).reshape(4, 2, -1)
    np.testing.assert_allclose(found[:, 0], model.predict(x[:4]), atol=1e-5)
    np.testing.assert_array_equal(found[:, 1], tiny.predict(x[:4]))
    # Some tools, such as Arduino's, compile everything as C++.
    boards.call("c++ -std=c++20 -Wall -Wextra -Werror -fsyntax-only -xc++ tiny.c", cwd=tmp_path)


def test_an_int8_file_takes_and_gives_bytes_on_its_headers_grids_and_needs_no_libm(tmp_path):
    _, tiny, x = networks.quantized("lstm")
    tiny.export(source := tmp_path / "net.c")
    scale, zero_point = boards.grid_of(source, "input")
    given = np.clip(np.rint(x / scale) + zero_point, -128, 127)
    expected = tiny.predict((given - zero_point) * scale)
    (found,) = boards.run(boards.HOST, {source: [given]})[source].outputs
    scale, zero_point = boards.grid_of(source, "output")
    assert found.dtype == np.int8
    np.testing.assert_array_equal((np.float32(found) - zero_point) * scale, expected)
    assert re.findall("#include <(.*)>", source.read_text()) == ["stdint.h", "string.h"]


def test_a_files_ends_of_uint8_are_kept(tmp_path):
    grids = Grid(0.5, 3), Grid(0.25, -100)
    network = lambda x: fake_quant(  # noqa: E731
        sn.abs(fake_quant(x, grids[0], end_type="uint8")), grids[1], end_type="uint8"
    )
    sn.Model(network, (4,)).export(source := tmp_path / "net.c")
    assert [boards.grid_of(source, end)[1] for end in ("input", "output")] == [131, 28]
    (found,) = boards.run(boards.HOST, {source: [np.array([[0, 130, 131, 140]])]})[source].outputs
    assert found.dtype == np.uint8 and found.tolist() == [[255, 30, 28, 46]]


def test_a_file_has_only_the_kernels_that_it_uses(tmp_path):
    networks.quantized("dense")[1].export(source := tmp_path / "net.c")
    assert "dense_int8(" in source.read_text()
    assert not re.search("convolve|window|softmax|float", source.read_text())


def test_a_float64_model_keeps_its_digits_and_its_scaling(tmp_path):
    x = 1.7e9 + np.random.default_rng(0).normal(size=(64, 2)) * [1, 1e-3]
    network = lambda x: slim.linear(slim.fully_connected(x, 9, sn.tanh), 1)  # noqa: E731
    model = sn.Model(network, (2,), loss="mse", dtype="float64", standardize=True, seed=0)
    model.fit(x, 1e-9 * (x[:, :1] - 1.7e9), epochs=2)
    model.export(source := tmp_path / "net.c")
    (found,) = boards.run(boards.HOST, {source: [x]})[source].outputs
    np.testing.assert_allclose(found, model.predict(x), 1e-9)


def test_several_ends_have_their_names_whatever_those_hold(tmp_path):
    def network(image, tokens):
        total = sn.reduce_sum(slim.embedding(tokens, 5, 3), 1) + slim.linear(image, 3)
        return {"a b": total, "A-b": -total, HOSTILE[0]: image, "?": sn.argmax(total, 1)}

    model = sn.Model(network, {"image": (2,), "tokens": sn.Input((2,), "int32")}, seed=0)
    model.export(tmp_path / "net.c")
    text = """#include <stdio.h>
        #include "net.h"
        int main(void) {
            static double arena[NET_ARENA_BYTES / 8];
            float image[NET_INPUT_IMAGE_SIZE] = {1, 2}, a[3], b[NET_OUTPUT_A_B_2_SIZE], same[2];
            int32_t tokens[] = {4, 1}, wrong[] = {4000000, -7}, edge[] = {4, 0};
            int64_t best;
            net_predict(image, tokens, a, b, same, &best, arena);
            printf("%f %f %f %d ", a[2], net_output_a_b_2(arena)[2], same[1], (int)best);
            net_predict(image, wrong, a, b, same, &best, arena);
            printf("%f ", a[0]);
            net_predict(image, edge, a, b, same, &best, arena);
            return printf("%f", a[0]) < 0;
        }"""
    *found, wrong, edge = map(float, output_of(tmp_path, text, "net.c").split())
    y = model.predict({"image": [[1, 2]], "tokens": [[4, 1]]})
    np.testing.assert_allclose(found, [y["a b"][0, 2], y["A-b"][0, 2], 2, y["?"][0]], atol=1e-5)
    assert wrong == edge


def test_names_of_files_columns_and_classes_stay_text(tmp_path):
    model = sn.Model(lambda x: slim.linear(x, len(HOSTILE), scope="1.-/-"), (len(HOSTILE),))
    columns = [f"{name}!" for name in HOSTILE]
    model.schema = {"inputs": dict.fromkeys(columns), "targets": {HOSTILE[0]: HOSTILE}}
    model.export(source := tmp_path / '3 "é*\\\n??=.v2.c')
    shutil.copy(source.with_suffix(".h"), tmp_path / "copy.h")
    text = """#include <stdio.h>
        #include "copy.h"
        int main(void) {
            static const char classes[][32] = NET_3_E_V2_CLASS_NAMES;
            static const char inputs[][32] = NET_3_E_V2_INPUT_NAMES;
            for (int i = 0; i < 32 * NET_3_E_V2_CLASS_COUNT; i++)
                printf("%02x%02x", classes[i / 32][i % 32] & 255, inputs[i / 32][i % 32] & 255);
            return net_3_e_v2_input((void *)classes) == 0;
        }"""
    found = bytes.fromhex(output_of(tmp_path, text, source))
    for texts, side in ((HOSTILE, 0), (columns, 1)):
        assert found[side::2] == b"".join(x.encode().ljust(32, b"\0") for x in texts)


def test_the_columns_of_a_data_frame_go_into_the_header(tmp_path):
    model = sn.Model(lambda x: slim.linear(x, 1), (2,))
    model.columns = {"inputs": {"input": ["mass", "speed"]}, "targets": {"output": ["drag"]}}
    model.export(tmp_path / "net.c")
    header = (tmp_path / "net.h").read_text()
    assert re.search(r'INPUT_NAMES.*"mass", "speed".*OUTPUT_NAMES.*"drag"', header, re.S)


@pytest.mark.parametrize(
    ("network", "shape", "options", "cause"),
    [
        (lambda x: x + sn.random_normal([2]), (2,), {}, "at random"),
        (lambda x: sn.reduce_sum(x, 1), (None, 2), {}, "open shape"),
        (lambda x: x + sn.cast(sn.size(sn.where(x > 0)), x.dtype), (2,), {}, "as C: Where"),
        (lambda x: 2 * x, (2,), {"ends": "int8"}, "quantized"),
        (lambda x: 2 * x, (2,), {"stateful": True}, "only a .tflite"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(network, shape, options, cause, tmp_path):
    with pytest.raises(ValueError, match=rf"net\.c: .*{cause}"):
        sn.Model(network, shape).export(tmp_path / "net.c", **options)
    assert not os.listdir(tmp_path)


def test_neither_file_changes_unless_both_can_be_written(tmp_path):
    (tmp_path / "net.c").write_text("old")
    (tmp_path / "net.h").mkdir()
    with pytest.raises(OSError, match=r"net\.h"):
        sn.Model(lambda x: 2 * x, (2,)).export(tmp_path / "net.c")
    assert (tmp_path / "net.c").read_text() == "old" and len(os.listdir(tmp_path)) == 2


def test_the_command_writes_both_files_and_c_is_no_model_to_load(tmp_path, capsys):
    model = sn.Model(lambda x: slim.linear(x, 3), (2,))
    model.save(tmp_path / "net.slimnet")
    main(["export", str(tmp_path / "net.slimnet"), "-o", str(tmp_path / "net.c"), "--json"])
    facts = json.loads(capsys.readouterr().out)
    assert os.path.exists(facts["header"]) and facts["ram"] == model.memory.ram
    with pytest.raises(ValueError, match="only written"):
        sn.load(tmp_path / "net.c")
    with pytest.raises(ValueError, match="misnamed"):
        model.save(tmp_path / "net.c")
