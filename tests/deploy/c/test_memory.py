"""The arena's plan, and the figures of `Model.memory`."""

import json
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slimnet as sn
from slimnet import slim
from slimnet._base.windows import slide
from slimnet._cli import main
from slimnet._deploy.c.arena import plan_arena
from slimnet._deploy.c.footprint import footprint
from slimnet._deploy.c.program import Block, Overlap
from slimnet._deploy.c.windows import Walk
from slimnet.nn import rnn_cell
from tests.quantization import networks
from tools import boards


def footprint_of(model, **options):
    return footprint(model._state.network, model._state.values, **options)


@st.composite
def blocks(draw):
    found = []
    for first in range(draw(st.integers(1, 25))):
        block = Block(draw(st.integers(0, 200)), "", first, first + draw(st.integers(0, 3)))
        for other in found[-3:]:
            lag = draw(st.none() | st.integers(1, 200))
            block.overlaps[other] = Overlap(draw(st.integers(0, 200)), lag)
        found.append(block)
    return found


@given(blocks())
def test_blocks_that_are_needed_at_once_meet_only_as_their_step_allows(found):
    n_bytes, offsets, _ = plan_arena(found, 4)
    for at, new in enumerate(found):
        assert offsets[new] % 4 == 0 and 0 <= offsets[new] <= n_bytes - new.n_bytes
        for old in (x for x in found[:at] if x.last >= new.first and x.n_bytes and new.n_bytes):
            apart = offsets[new] - offsets[old]
            if -new.n_bytes < apart < old.n_bytes:
                lead, lag = new.overlaps[old]
                assert old.last == new.first and (apart <= -lead or (lag and apart >= lag))


AXES = st.tuples(
    st.integers(5, 9), st.integers(1, 3), st.integers(1, 3), st.integers(1, 2),
    st.sampled_from(["SAME", "VALID", (2, 0), (0, 3)]),
)  # fmt: skip


@given(AXES, AXES, st.integers(1, 5), st.integers(1, 5), st.integers(1, 2), st.booleans())
def test_an_overlap_writes_over_no_pixel_that_is_still_to_be_read(
    rows, columns, channels, out_channels, at_once, copies
):
    down, across = window = slide(*rows), slide(*columns)
    lead, lag = Walk(2, window, channels, out_channels).overlap(1, at_once, copies)
    reads = [
        {
            ((image * down.size + row) * across.size + column) * channels + channel
            for row in {down.pixel(i, t) for t in range(down.taps)} & {*range(down.size)}
            for column in {across.pixel(j, t) for t in range(across.taps)} & {*range(across.size)}
            for channel in range(channels)
        }
        for image, i, j in np.ndindex(2, down.steps, across.steps)
    ]
    for offset, order in ((-lead, range(len(reads))), (lag, range(len(reads))[::-1])):
        written = set()
        for start in range(0, len(order), at_once):
            places = order[start : start + at_once]
            now = {offset + p * out_channels + c for p in places for c in range(out_channels)}
            assert all(reads[p].isdisjoint(written if copies else written | now) for p in places)
            written |= now


def separable(x):
    x = slim.conv2d(x, 8, 3, 2, scope="stem")
    for at, (width, stride) in enumerate([(16, 1), (32, 2), (32, 1), (32, 1)]):
        x = slim.separable_conv2d(x, width, 3, 1, stride, scope=f"block{at}")
    return networks.head(sn.reduce_mean(x, [1, 2]))


def test_a_chain_of_layers_needs_little_more_than_its_largest_tensor():
    model = sn.Model(separable, (48, 48, 3))
    for itemsize, found in ((4, footprint_of(model)), (1, footprint_of(model, quantize=True))):
        assert 1 < found.ram / (24 * 24 * 16 * itemsize) < 1.02
        assert found.layer in ("block0", "block1") and "block0" in found.alive


def test_a_residual_block_needs_two_tensors_and_not_three():
    def network(x):
        x = slim.conv2d(x, 16, 3, scope="stem")
        inner = slim.conv2d(slim.conv2d(x, 16, 3, scope="first"), 16, 3, scope="second")
        return sn.reduce_mean(sn.nn.relu(x + inner), [1, 2])

    found = footprint_of(sn.Model(network, (32, 32, 3)), quantize=True)
    assert 2 < found.ram / (32 * 32 * 16) < 2.1
    assert found.layer == "second" and set(found.alive) == {"stem", "first", "second"}


@pytest.mark.parametrize(
    "move",
    [
        lambda x: sn.pad(x, [(0, 0), (1, 1), (2, 0), (0, 3)]),
        lambda x: sn.concat([x[..., :1], x], 3),
        lambda x: sn.image.resize_bilinear(x, (64, 64)),
        lambda x: x[:, 1:, ::2],
    ],
)
def test_a_move_writes_over_its_input(move):
    model = sn.Model(move, (32, 32, 16))
    larger = max(math.prod(end.shape) for end in (*model.inputs.values(), *model.outputs.values()))
    assert 1 <= model.memory.ram / (4 * larger) < 1.07


@pytest.mark.parametrize("cell", [rnn_cell.LSTMCell, rnn_cell.GRUCell])
def test_a_recurrent_layer_needs_more_memory_only_for_its_longer_input(cell):
    short, long = (sn.Model(networks.recurrent(lambda: cell(8)), (n, 2)).memory for n in (10, 1000))
    assert long.flash == short.flash and long.ram - short.ram == pytest.approx(990 * 2 * 4, abs=16)


@pytest.mark.parametrize("name", ["dense", "residual", "series", "lstm", "words"])
def test_a_network_of_floats_tells_what_it_will_need_in_int8(name):
    model, tiny, _ = networks.quantized(name)
    assert footprint_of(model, quantize=True)[:2] == tiny.memory
    assert (tiny.report.memory_before, tiny.report.memory_after) == (model.memory, tiny.memory)


def test_where_calibration_shares_a_grid_it_needs_a_table_less():
    model, tiny, _ = networks.quantized("unet")
    flash, ram, *_ = footprint_of(model, quantize=True)
    assert flash - tiny.memory.flash in (0, 256, 512) and ram == tiny.memory.ram


@pytest.mark.parametrize("name", ["residual", "lstm"])
def test_memory_is_the_headers_arena_and_the_object_files_constants(name, tmp_path):
    for model in networks.quantized(name)[:2]:
        model.export(source := tmp_path / "net.c")
        boards.call("cc -c net.c", cwd=tmp_path)
        symbols = re.findall(r"(\w+) (\w) (\w+)$", boards.call("nm -S", tmp_path / "net.o"), re.M)
        stored = [(kind, int(size, 16)) for size, kind, _ in symbols if kind not in "tTU"]
        assert stored == [("r", model.memory.flash)]
        assert boards.macros_of(source)["NET_ARENA_BYTES"] == str(model.memory.ram)


def test_the_summary_the_report_and_the_command_show_it(tmp_path, capsys):
    model = sn.Model(lambda x: slim.linear(slim.relu(x, 300, scope="hidden"), 2), (4,))
    small = model.prune({"hidden": range(200)})
    assert model.memory.flash == 4 * model.cost.params and small.memory.flash < 4000
    assert "8,408 bytes of flash" in model.summary() and "8,408" in model._repr_html_()
    small.save(tmp_path / "net.slimnet")
    report = sn.load(tmp_path / "net.slimnet").report
    assert (report.memory_before.ram, report.memory_after) == (model.memory.ram, small.memory)
    assert re.search(rf"RAM +{model.memory.ram:,} +{small.memory.ram:,}", str(report))
    main(["info", str(tmp_path / "net.slimnet"), "--json"])
    facts = json.loads(capsys.readouterr().out)
    assert (facts["flash"], facts["ram"]) == small.memory


def test_a_model_that_has_no_c_file_says_why_and_is_still_summed_up():
    model = sn.Model(lambda x: slim.linear(x, 2) + sn.random_normal([2]), (4,))
    with pytest.raises(ValueError, match=r"C file.*at random"):
        math.prod(model.memory)
    assert "total" in model.summary() and "flash" not in model.summary()
