import pytest

from slimnet._cpu import isa
from tests.ops.cpu import selected


@pytest.fixture(params=isa.available())
def instruction_set(request):
    with selected(request.param):
        yield
