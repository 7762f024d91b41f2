"""The arithmetic that the launcher does for the kernels."""

from hypothesis import example, given
from hypothesis import strategies as st

from slimnet._cuda.structs import MAX_ELEMENTS, Divisor


@given(st.integers(1, MAX_ELEMENTS), st.integers(0, 2**31 - 1))
@example(1, 2**31 - 1)
@example(MAX_ELEMENTS - 1, 2**31 - 1)
def test_multiplying_divides_exactly_within_32_bits(value, n):
    _, multiplier, shift = Divisor().pack("size", value, None)
    assert 0 < multiplier < 2**32
    for dividend in (n, n - n % value, max(n - n % value - 1, 0)):
        assert ((dividend * multiplier >> 32) + dividend) % 2**32 >> shift == dividend // value
