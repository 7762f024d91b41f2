"""Scalars, histograms and graphs for TensorBoard."""

from slimnet._training.summaries import histogram, merge, merge_all, scalar
from slimnet._training.summary_messages import HistogramProto, Summary
from slimnet._training.summary_writer import FileWriter

__all__ = ["FileWriter", "HistogramProto", "Summary", "histogram", "merge", "merge_all", "scalar"]
