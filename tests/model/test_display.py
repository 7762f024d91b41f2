"""Plots, and tables in a notebook."""

import dataclasses
import json
import pickle
from xml.etree import ElementTree

import pytest
from matplotlib import pyplot

import slimnet as sn
from slimnet._model import report
from tests.model.networks import blobs, mlp

MARKUP = "<script>alert('$x$ & y')</script>"


def cells(html):
    return [[cell.text or "" for cell in row] for row in ElementTree.fromstring(html).iter("tr")]


@pytest.mark.parametrize("validation_data", [None, blobs(seed=1)])
def test_the_plot_of_a_history_has_a_line_for_each_figure(validation_data):
    history = sn.Model(mlp(), (4,)).fit(*blobs(), epochs=3, validation_data=validation_data)
    figure = history.plot()
    lines = [line for axes in figure.axes for line in axes.lines]
    assert [list(line.get_ydata()) for line in lines] == list(history.values())
    assert list(lines[0].get_xdata()) == [1, 2, 3]
    assert json.loads(json.dumps(history)) == history
    pyplot.close(figure)


def test_the_history_of_a_loaded_report_can_be_plotted():
    small = sn.Model(mlp(), (4,)).shrink(*blobs(), sn.Budget(flops=0.5), epochs=2)
    figure = pickle.loads(pickle.dumps(small)).report.history.plot()
    assert list(figure.axes[0].lines[0].get_ydata()) == small.report.history["loss"]
    pyplot.close(figure)


def test_a_notebook_shows_a_model_as_the_table_of_its_layers():
    assert cells(sn.Model(mlp(), (4,))._repr_html_()) == [
        ["layer", "output", "parameters", "FLOPs"],
        ["fc1", "[16]", "80", "128"],
        ["out", "[3]", "51", "96"],
        ["total", "", "131", "224"],
    ]


def test_names_stay_text_in_a_notebook(monkeypatch):
    model = sn.Model(mlp(), (4,))
    odd = dataclasses.replace(
        model.prune({}).report,
        widths_before={MARKUP: 4}, widths_after={MARKUP: 2}, uncut={MARKUP: MARKUP},
    )  # fmt: skip
    assert cells(odd._repr_html_())[1] == [MARKUP, "4", "2", "50.0%"]
    note = ElementTree.fromstring(odd._repr_html_()).find("p")
    assert note.text == f"not cut: {MARKUP}: {MARKUP}"
    monkeypatch.setattr(report, "rows_of", lambda _: [report.Row(MARKUP, (1,), 2, 3)])
    assert cells(model._repr_html_())[1] == [MARKUP, "[1]", "2", "3"]
