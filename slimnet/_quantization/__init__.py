"""int8. A quantized network is one of floats with `FakeQuant` ops between its layers.

`patterns` says what makes a layer, and `integer` turns such a network into one that computes in
integers. The other modules put the ops into a network that has none.
"""
