"""Finds the groups of a graph's channels, and gives each group one regularizer."""

from __future__ import annotations

import re
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

from slimnet._base.collector import collector_paused
from slimnet._graph.operation import Operation, Tensor
from slimnet._pruning.morph import regularizers
from slimnet._pruning.morph.grouping import Grouping
from slimnet._pruning.morph.handlers import OpHandler, default_handler, weights_of
from slimnet._pruning.morph.regularizers import MaxGroupingRegularizer, OpRegularizer
from slimnet._pruning.morph.slices import OpGroup, OpSlice, op_size, start_of, width

ITERATION_LIMIT = 1_000_000


def as_operations(ops: Any, name: str) -> list[Operation]:
    """Return a list of ops, or raise TypeError with the name of the argument."""
    items = list(ops) if isinstance(ops, Iterable) and not isinstance(ops, Tensor) else None
    if items is None or not all(isinstance(item, Operation) for item in items):
        raise TypeError(f"{name} must be a list of ops, such as [logits.op], not {ops!r:.80}")
    return items


def _as_patterns(patterns: Any, name: str) -> list[re.Pattern[str]]:
    if patterns is not None and not isinstance(patterns, list | tuple):
        raise TypeError(f"{name} must be a list of regex.")
    try:
        return [re.compile(pattern) for pattern in patterns or ()]
    except re.error as error:
        raise ValueError(f"{name}: {error.pattern!r} is not a regex: {error}") from None


class OpRegularizerManager(Grouping):
    """Groups the channels that must be removed together, and regularizes each group as one.

    The analysis starts at the source ops that the outputs depend on. Handlers take ops from a
    work list, group them and queue their neighbours, until the list is empty.

    Parameters
    ----------
    output_boundary : list of Operation
        These ops, and all that they depend on, are analysed.
    op_handler_dict : dict, optional
        The `OpHandler` of each type of op. A type that it does not give gets a default handler,
        which follows the channels exactly and is never a source.
    create_grouping_regularizer : function
        Makes one `OpRegularizer` of a list of them, for a group with several sources. By default
        it takes the largest penalty, and a channel that is alive in any source is alive.
    force_group : list of str, optional
        For each regex, the groups of all the ops whose names it is found in are merged.
    regularizer_blacklist : list of str, optional
        A group gets no regularizer if one of these regexes is found in the name of a member.
    input_boundary : list of Operation, optional
        The analysis stops at these ops, and leaves them out.
    iteration_limit : int
        The most ops that the analysis may take from the work list.

    Raises
    ------
    RuntimeError
        If a handler cannot group an op, or the limit is reached.
    ValueError
        If a regex finds no op, or `force_group` finds ops that differ in size or are sliced.

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [None, 8, 8, 3])
    >>> left, right = (sn.slim.conv2d(x, 4, 3, scope=name) for name in ("left", "right"))
    >>> y = sn.add(left, right)
    >>> handlers = {"Conv2D": sn.morph.ConvSourceOpHandler(threshold=0.01)}
    >>> manager = sn.morph.OpRegularizerManager([y.op], handlers)
    >>> manager.get_regularizer(left.op) is manager.get_regularizer(right.op)
    True
    >>> sorted(manager.get_op_group(*manager.get_op_slices(y.op)).source_op_slices, key=str)
    [left/Conv2D (0, 4), right/Conv2D (0, 4)]
    """

    def __init__(
        self,
        output_boundary: Iterable[Operation],
        op_handler_dict: Mapping[str, OpHandler] | None = None,
        create_grouping_regularizer: Callable[
            [list[OpRegularizer]], OpRegularizer
        ] = MaxGroupingRegularizer,
        force_group: list[str] | None = None,
        regularizer_blacklist: list[str] | None = None,
        input_boundary: Iterable[Operation] | None = None,
        iteration_limit: int = ITERATION_LIMIT,
    ) -> None:
        super().__init__()
        forced = _as_patterns(force_group, "force_group")
        blacklist = _as_patterns(regularizer_blacklist, "regularizer_blacklist")
        self._outputs = as_operations(output_boundary, "output_boundary")
        self._inputs = as_operations(
            () if input_boundary is None else input_boundary, "input_boundary"
        )
        self._given = {} if op_handler_dict is None else op_handler_dict
        self._handlers: dict[str, OpHandler] = {}
        self._regularizers: dict[OpSlice, OpRegularizer] = {}
        self._joined: dict[tuple[int, ...], OpRegularizer] = {}
        self._handled: set[Operation] = set()
        # The work list: an ordered set, whose last op is taken next.
        self._waiting: OrderedDict[Operation, None] = OrderedDict()

        self._ops = self._reached = self._walk(through_weights=True)
        with collector_paused():
            self.process_ops(filter(self.is_source_op, self._reached))
            self._work(iteration_limit)
            for pattern in forced:
                self._force(pattern)
            for group in self._without(blacklist):
                self._regularize(group, create_grouping_regularizer)
        # What only computes weights is no part of the network's cost.
        counted = self._walk(through_weights=False)
        self._ops = {op: None for op in self._reached if op in counted or op in self._handled}

    @property
    def ops(self) -> Set[Operation]:
        """The ops between the boundaries, but for those that only compute weights."""
        return self._ops.keys()

    def is_source_op(self, op: Operation) -> bool:
        """Tell whether an op's handler makes regularizers."""
        return self._handler(op).is_source_op

    def is_passthrough(self, op: Operation) -> bool:
        """Tell whether, by its handler, an op's channels are those of its inputs."""
        return self._handler(op).is_passthrough

    def process_ops(self, ops: Iterable[Operation]) -> None:
        """Queue ops so that the last of them is handled next.

        An op that is waiting keeps its place, and one outside the boundaries is ignored.
        """
        for op in ops:
            if op in self._reached:
                self._waiting[op] = None

    def process_ops_last(self, ops: Iterable[Operation]) -> None:
        """Queue ops to be handled in order, after all that are waiting."""
        for op in ops:
            if op in self._reached and op not in self._waiting:
                self._waiting[op] = None
                self._waiting.move_to_end(op, last=False)

    def get_regularizer(self, op: Operation) -> OpRegularizer | None:
        """Return the regularizer of an op's channels, or None if none of them has one.

        Where only some have one, the others are alive and have no penalty.
        """
        (op,) = as_operations([op], "[op]")
        slices = self._slices_of(op)
        found = [self._regularizers.get(op_slice) for op_slice in slices]
        some = next((each for each in found if each is not None), None)
        if some is None or len(found) == 1:
            return some
        sizes = [op_slice.slice.size for op_slice in slices]
        key = (*map(id, found), *sizes)
        if key not in self._joined:
            dtype = some.regularization_vector.dtype
            with op.graph.as_default():
                parts = [
                    regularizers.always_alive(size, dtype) if part is None else part
                    for part, size in zip(found, sizes, strict=True)
                ]
                self._joined[key] = regularizers.joined(parts, sizes)
        return self._joined[key]

    def _regularizer_of(self, tensor: Tensor) -> OpRegularizer | None:
        """Return the regularizer of a tensor, which may be one of the outputs of a split."""
        start = start_of(tensor)
        whole = None if start is None else self.get_regularizer(tensor.op)
        if whole is None or width(tensor) == op_size(tensor.op):
            return whole
        return regularizers.part_of(whole, start or 0, width(tensor))

    def _halves(self, op_slice: OpSlice, n_first: int) -> list[OpSlice]:
        halves = super()._halves(op_slice, n_first)
        if self._regularizers and (whole := self._regularizers.get(op_slice)) is not None:
            for half, start in zip(halves, (0, n_first), strict=True):
                self._regularizers[half] = regularizers.part_of(whole, start, half.slice.size)
        return halves

    def _handler(self, op: Operation) -> OpHandler:
        handler = self._handlers.get(op.type)
        if handler is None:
            is_given = op.type in self._given or isinstance(self._given, defaultdict)
            handler = self._given[op.type] if is_given else default_handler(op.definition)
            if isinstance(handler, type) or not hasattr(handler, "assign_grouping"):
                raise TypeError(f"the handler of {op.type} must be an OpHandler, not {handler!r}")
            self._handlers[op.type] = handler
        return handler

    def _walk(self, through_weights: bool) -> dict[Operation, None]:
        """Return the ops between the boundaries, depth first from the outputs."""
        boundary, stack = set(self._inputs), list(self._outputs)
        reached: dict[Operation, None] = {}
        while stack:
            op = stack.pop()
            if op not in reached and op not in boundary:
                reached[op] = None
                weights = None if through_weights else weights_of(op)
                stack += [x.op for x in op.inputs if x is not weights]
        return reached

    def _work(self, limit: int) -> None:
        n_taken = 0
        while self._waiting and n_taken < limit:
            op, _ = self._waiting.popitem()
            self._handled.add(op)
            self._handler(op).assign_grouping(op, self)
            n_taken += 1
        if self._waiting or limit < 1:
            left = [f"{op.name} ({op.type})" for op in self._waiting]
            raise RuntimeError(
                f"OpRegularizerManager could not handle ops: {left!r:.2000} within "
                f"iteration_limit={limit}"
            )

    def _force(self, pattern: re.Pattern[str]) -> None:
        found = {
            op: slices
            for op, slices in self._slices.items()
            if slices and not op.outputs[0].dtype.is_integer and pattern.search(op.name)
        }
        if not found:
            raise ValueError(f"Regex '{pattern.pattern}' did not match any ops.")
        if sliced := [op.name for op, slices in found.items() if len(slices) > 1]:
            raise ValueError(f"Cannot force-group ops with more than 1 OpSlice: {sliced}")
        if len(set(map(op_size, found))) > 1:
            names = [op.name for op in found]
            raise ValueError(f"Cannot force-group ops with different sizes: {names}")
        self._merge(slices[0] for slices in found.values())

    def _without(self, blacklist: list[re.Pattern[str]]) -> list[OpGroup]:
        """Return the groups that have no member on the blacklist."""
        groups = list(self._groups.values())
        if not blacklist:
            return groups
        listed = {op for op in self._slices if any(each.search(op.name) for each in blacklist)}
        kept = [g for g in groups if listed.isdisjoint(member.op for member in g.op_slices)]
        if len(kept) == len(groups):
            regex = "|".join(each.pattern for each in blacklist)
            raise ValueError(f"Blacklist regex never used: '{regex}'.")
        return kept

    def _regularize(
        self, group: OpGroup, combine: Callable[[list[OpRegularizer]], OpRegularizer]
    ) -> None:
        if sources := group.source_op_slices:
            with sources[0].op.graph.as_default():
                made = [self._handler(source.op).create_regularizer(source) for source in sources]
                regularizer = combine(made) if len(made) > 1 else made[0]
            self._regularizers.update(dict.fromkeys(group.op_slices, regularizer))
