"""The message classes that users make summaries with by hand. Importing this loads protobuf."""

from slimnet._formats.events import messages

HistogramProto = messages().HistogramProto
Summary = messages().Summary
Summary.__doc__ = """Tagged values for `FileWriter.add_summary`.

Examples
--------
>>> Summary = sn.summary.Summary
>>> Summary(value=[Summary.Value(tag="accuracy", simple_value=0.5)]).value[0].tag
'accuracy'
"""
