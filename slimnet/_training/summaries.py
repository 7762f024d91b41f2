"""Adding summary ops to a graph."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from slimnet._base import dtypes
from slimnet._graph.graph import GraphKeys
from slimnet._graph.op_def import OpDef, convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import get_collection, name_scope
from slimnet._ops.summaries import HistogramSummary, MergeSummary, ScalarSummary


def _cleaned(name: str) -> str:
    return re.sub(r"[^-/\w.]", "_", name, flags=re.ASCII).strip("/")


def _summary(
    kind: type[OpDef], name: str, value: Any, collections: Iterable[str] | None, family: str | None
) -> Tensor:
    prefix = "" if family is None else _cleaned(family) + "/"
    with name_scope(prefix + _cleaned(name), values=[value]) as scope:
        # The family leads the tag even inside a name scope, since TensorBoard groups by the start.
        summary = kind.apply(prefix + scope[:-1], value, name=scope)
    keys = [GraphKeys.SUMMARIES] if collections is None else collections
    summary.graph.add_to_collections(keys, summary)
    return summary


def scalar(
    name: str, tensor: Any, collections: Iterable[str] | None = None, family: str | None = None
) -> Tensor:
    """Create the summary of one number.

    Parameters
    ----------
    name : str
        The op's name and, with its scope, the tag in TensorBoard.
    tensor : scalar Tensor
    collections : sequence of str, optional
        The default is ``[GraphKeys.SUMMARIES]``.
    family : str, optional
        Goes in front of the tag.

    Returns
    -------
    Tensor
        A string, for `FileWriter.add_summary`.

    Examples
    --------
    >>> serialized = sn.Session().run(sn.summary.scalar("loss", 0.25))
    >>> sn.summary.Summary.FromString(serialized).value[0].simple_value
    0.25
    """
    return _summary(ScalarSummary, name, tensor, collections, family)


def histogram(
    name: str, values: Any, collections: Iterable[str] | None = None, family: str | None = None
) -> Tensor:
    """Create the summary of how a tensor's values are spread. A NaN or an infinity fails the run.

    Parameters
    ----------
    name : str
    values : Tensor
    collections, family
        As for `scalar`.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> serialized = sn.Session().run(sn.summary.histogram("weights", [1.0, 2.0, 4.0]))
    >>> sn.summary.Summary.FromString(serialized).value[0].histo.sum
    7.0
    """
    return _summary(HistogramSummary, name, values, collections, family)


def merge(
    inputs: Iterable[Any], collections: Iterable[str] | None = None, name: str | None = None
) -> Tensor:
    """Create the summary that holds several others, whose tags must differ.

    Parameters
    ----------
    inputs : sequence of Tensor
    collections : sequence of str, optional
        The default is none.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> merged = sn.summary.merge([sn.summary.scalar("a", 1.0), sn.summary.scalar("b", 2.0)])
    >>> [value.tag for value in sn.summary.Summary.FromString(sn.Session().run(merged)).value]
    ['a', 'b']
    """
    summaries = list(inputs)
    with name_scope(name and _cleaned(name), "Merge", summaries):
        merged = MergeSummary.apply(*(convert_to_tensor(x, dtypes.string) for x in summaries))
    merged.graph.add_to_collections(collections or (), merged)
    return merged


def merge_all(
    key: str = GraphKeys.SUMMARIES, scope: str | None = None, name: str | None = None
) -> Tensor | None:
    """Merge the summaries of a collection.

    Parameters
    ----------
    key : str
    scope : str, optional
        A regular expression that the start of a summary's name must match.
    name : str, optional

    Returns
    -------
    Tensor or None
        None if there are no summaries.

    Examples
    --------
    >>> print(sn.summary.merge_all())
    None
    """
    summaries = get_collection(key, scope)
    return merge(summaries, name=name) if summaries else None
