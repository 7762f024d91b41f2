"""Recurrent cells."""

from slimnet._layers.cell import RNNCell
from slimnet._layers.cell_wrappers import DropoutWrapper, MultiRNNCell, ResidualWrapper
from slimnet._layers.lstm_cells import BasicLSTMCell, LSTMCell, LSTMStateTuple
from slimnet._layers.simple_cells import BasicRNNCell, GRUCell

__all__ = [
    "BasicLSTMCell",
    "BasicRNNCell",
    "DropoutWrapper",
    "GRUCell",
    "LSTMCell",
    "LSTMStateTuple",
    "MultiRNNCell",
    "RNNCell",
    "ResidualWrapper",
]
