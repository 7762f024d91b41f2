"""From a frozen graph of floats, and some examples, to a quantized one."""
