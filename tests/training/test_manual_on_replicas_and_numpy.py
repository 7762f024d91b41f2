"""The code in two pages of the manual runs. It asserts its own results."""

import re
from pathlib import Path

import pytest

DOC = Path(__file__).parents[2] / "doc"


@pytest.mark.parametrize("page", ["numpy.md", "distributed.md"])
def test_the_code_that_needs_no_mpi_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (DOC / page).read_text("utf-8"), re.DOTALL)
    (block,) = [block for block in blocks if "MPIStrategy" not in block]
    exec(block, {})
