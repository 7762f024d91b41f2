"""A model's layers, and what a cut did to them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

from slimnet._base import shapes
from slimnet._graph.traversal import ancestors
from slimnet._model.history import History
from slimnet._model.memory import Memory, memory_if_any
from slimnet._model.plots import plot_report
from slimnet._model.state import State
from slimnet._model.tables import Table
from slimnet._network.naming import is_within
from slimnet._network.network import Network
from slimnet._pruning.channels import Channels
from slimnet._pruning.costs import Cost, cost_of, flops_by_site, params_by_variable
from slimnet._pruning.surgery import Surgery


@dataclass(frozen=True, repr=False)
class Report:
    """What `Model.shrink`, `Model.quantize` or `Model.prune` did. It prints as a table.

    "Before" is the model that the method was called on.

    Attributes
    ----------
    widths_before, widths_after : dict
        The output channels of each layer.
    cost_before, cost_after : Cost
    memory_before, memory_after : Memory or None
        As `Model.memory` gives them, if the model can be written as C.
    kept : dict
        For each layer, the indices that its remaining channels had before.
    uncut : dict
        For each layer with channels that could not be cut, the reason.
    removed : list of str
        The scopes of the residual blocks that went whole. Their layers' widths are 0.
    latency_before, latency_after : float or None
        The measured seconds of `Model.predict` on one example. None after `prune`.
    accuracy_before, accuracy_after, loss_before, loss_after : float or None
        On `validation_data`, if that was given; after `quantize`, else on some held-out examples.
    agreement : float or None
        After `shrink` or `quantize` of a trained model, how near the result is to the original on
        examples that it did not see. With several outputs, the least of theirs.
    agreement_kind : {"equal classes", "equal classes outside the background", "R²", None}
        Whether that is the share of equal classes, or of each channel's variance that is kept. In
        a map that is mostly one class, the places where both models give that class do not count.
    bytes_before, bytes_after : int or None
        If the result is quantized, the size of the weights, biases and scales.
    signal_to_noise : dict or None
        If so, for each input and layer, the variance of its values in floats over their squared
        error in int8, in decibels. The layer at which this falls is the one that hurts.
    history : dict
        The figures of each epoch, as `Model.fit` returns them.
    course : dict
        At up to 100 points of the run: ``"step"``, ``"flops"``, ``"params"`` and ``"loss"``.
    """

    widths_before: dict[str, int]
    widths_after: dict[str, int]
    cost_before: Cost
    cost_after: Cost
    kept: dict[str, list[int]]
    uncut: dict[str, str]
    latency_before: float | None = None
    latency_after: float | None = None
    accuracy_before: float | None = None
    accuracy_after: float | None = None
    loss_before: float | None = None
    loss_after: float | None = None
    history: History = field(default_factory=History)
    course: dict[str, list[float]] = field(default_factory=dict)
    agreement: float | None = None
    agreement_kind: str | None = None
    bytes_before: int | None = None
    bytes_after: int | None = None
    signal_to_noise: dict[str, float] | None = None
    memory_before: Memory | None = None
    memory_after: Memory | None = None
    removed: list[str] = field(default_factory=list)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        # The pickles of the first release lack this field.
        self.__dict__.update({"removed": []} | fields)

    def plot(self) -> Any:
        """Return a matplotlib figure: the widths before and after, and the run's cost and loss.

        Examples
        --------
        >>> small.report.plot().savefig("report.png")  # doctest: +SKIP
        """
        return plot_report(self)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        def row(name: str, before: float, after: float, form: str = ",") -> list[str]:
            share = f"{after / before:.1%}" if before else ""
            return [name, format(before, form), format(after, form), share]

        layers = [row(name, n, self.widths_after[name]) for name, n in self.widths_before.items()]
        totals = list(map(row, ("FLOPs", "parameters"), self.cost_before, self.cost_after))
        if self.bytes_before and self.bytes_after and not self.memory_after:
            totals.append(row("bytes", self.bytes_before, self.bytes_after))
        if self.memory_before is not None and self.memory_after is not None:
            totals += map(row, ("flash", "RAM"), self.memory_before, self.memory_after)
        if self.latency_before is not None and self.latency_after is not None:
            microseconds = 1e6 * self.latency_before, 1e6 * self.latency_after
            totals.append(row("latency (us)", *microseconds, ",.1f"))
        for name, form in (("loss", ".4g"), ("accuracy", ".2%")):
            before, after = getattr(self, f"{name}_before"), getattr(self, f"{name}_after")
            if before is not None:
                totals.append([f"validation {name}", format(before, form), format(after, form), ""])
        if self.agreement is not None:
            totals.append([f"agreement ({self.agreement_kind})", "", f"{self.agreement:.2%}", ""])
        notes = [f"removed: {scope}" for scope in self.removed]
        notes += [f"not cut: {name}: {why}" for name, why in self.uncut.items()]
        header = ["", "before", "after", "kept"]
        if not self.signal_to_noise:
            return Table(header, [layers, totals], notes)
        ratios = {name: f"{ratio:.1f}" for name, ratio in self.signal_to_noise.items()}
        inputs = [[name, "", "", ""] for name in ratios if name not in self.widths_before]
        layers = [[*each, ratios.get(each[0], "")] for each in inputs + layers]
        return Table([*header, "SNR (dB)"], [layers, [[*each, ""] for each in totals]], notes)


def _widest_scopes(gone: list[str], left: list[str]) -> list[str]:
    """Return the fewest scopes that hold some layers, and none of some others."""

    def widest(name: str) -> str:
        scopes = accumulate(name.split("/"), "{}/{}".format)
        return next((x for x in scopes if not any(is_within(y, [x]) for y in left)), name)

    return list(dict.fromkeys(map(widest, gone)))


def report_of(surgery: Surgery, smaller: Network) -> Report:
    """Describe a cut, with the costs counted on the two graphs."""
    channels, kept = surgery.channels, surgery.kept_channels()
    left = [name for name, layers in channels.layers.items() if surgery.has(layers[-1].op)]
    return Report(
        widths_before=channels.widths,
        widths_after={name: len(indices) for name, indices in kept.items()},
        cost_before=cost_of(channels.network),
        cost_after=cost_of(smaller),
        kept=kept,
        uncut={name: why for name in left if (why := channels.why_fixed(name))},
        removed=_widest_scopes([name for name in kept if name not in left], left),
    )


def with_memory(report: Report, before: State, after: State) -> Report:
    return replace(
        report, memory_before=memory_if_any(before, after), memory_after=memory_if_any(after)
    )


class Row(NamedTuple):
    """One row of a summary. What lies outside every layer has no `output`."""

    name: str
    output: tuple[int | None, ...] | None
    params: int
    flops: int


def rows_of(channels: Channels) -> list[Row]:
    """Return each layer's output shape, trainable numbers and FLOPs."""
    network, layers = channels.network, channels.layers
    flops, params = flops_by_site(network, channels.sites), params_by_variable(network)
    # A variable belongs to the innermost layer whose scope it is in, or whose weights it makes.
    owners = {
        op.name: name
        for name, sites in layers.items()
        for op in ancestors((site.weights.op for site in sites), control=False)
    }
    n_params: dict[str, int] = dict.fromkeys(["", *layers], 0)
    for variable, size in params.items():
        scope = owners.get(variable, variable)
        while scope not in n_params:
            scope = scope.rpartition("/")[0]
        n_params[scope] += size

    rows = []
    for name, sites in layers.items():
        shape = (channels.output_of(name).sizes or ())[1:]
        rows.append(Row(name, shape, n_params[name], sum(flops[site] for site in sites)))
    if n_params[""] or flops[None]:
        rows.append(Row("(other)", None, n_params[""], flops[None]))
    return rows


def summary_of(channels: Channels, memory: Memory | None) -> Table:
    """Tabulate the layers, and their total."""
    rows = [
        [name, "" if shape is None else shapes.describe(shape), f"{params:,}", f"{flops:,}"]
        for name, shape, params, flops in rows_of(channels)
    ]
    cost = cost_of(channels.network)
    total = ["total", "", f"{cost.params:,}", f"{cost.flops:,}"]
    notes = ["In C: {:,} bytes of flash, {:,} of RAM".format(*memory)] if memory else []
    return Table(["layer", "output", "parameters", "FLOPs"], [rows, [total]], notes)
