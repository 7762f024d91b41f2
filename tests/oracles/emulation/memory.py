"""Which device each address belongs to, and which streams have last touched it."""

import bisect
import weakref

import numpy as np


class Allocation:
    """Bytes on one device, or with the device None, pinned on the host."""

    def __init__(self, start, nbytes, device):
        self.start, self.end, self.device, self.is_freed = start, start + nbytes, device, False
        self._writer, self._readers = {}, {}

    def touch(self, stream, clock, writes):
        """Fail unless all that conflicts with this access is known to have come before it."""
        assert not self.is_freed, "memory is used after it was freed"
        earlier = (self._writer | self._readers) if writes else self._writer
        for other, tick in earlier.items():
            assert clock.get(other, 0) >= tick, f"a race: {stream} does not wait for {other}"
        if writes:
            self._writer, self._readers = {stream: clock[stream]}, {}
        else:
            self._readers[stream] = clock[stream]


_starts, _allocations, _freed = [], {}, []


def register(block, device):
    """Note that a contiguous array is an allocation, for as long as it lives."""
    # A finalizer may run in the middle of anything, so it leaves the lists to this function.
    while _freed:
        start = _freed.pop().start
        del _allocations[start], _starts[bisect.bisect_left(_starts, start)]
    if block.nbytes:
        allocation = Allocation(block.ctypes.data, block.nbytes, device)
        _allocations[allocation.start] = allocation
        bisect.insort(_starts, allocation.start)
        weakref.finalize(block, _release, allocation)


def _release(allocation):
    allocation.is_freed = True
    _freed.append(allocation)


def find(address):
    """Return the live allocation that holds an address, or None."""
    index = bisect.bisect_right(_starts, address) - 1
    allocation = _allocations[_starts[index]] if index >= 0 else None
    return (
        allocation if allocation and address < allocation.end and not allocation.is_freed else None
    )


def on(device, address, what):
    """Return the allocation that holds an address, and fail unless it is on this device."""
    allocation = find(address)
    assert allocation, f"{what} is given an address that is not allocated"
    assert allocation.device == device, (
        f"{what} needs memory of device {device}, but is given that of {allocation.device}"
    )
    return allocation


def owner(array):
    """Return the array whose bytes a view shows."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
