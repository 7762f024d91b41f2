"""Runs the README's example, and draws its report. Usage: python tools/picture.py OUTPUT.png"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

from PIL import Image

README = Path(__file__).resolve().parents[1] / "README.md"


def main(output: str) -> None:
    (example,) = re.findall(r"```python\n(.*?)```", README.read_text("utf-8"), re.DOTALL)
    names: dict = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec(example, names)
    report = names["small"].report
    figure, before, after = report.plot(), report.memory_before, report.memory_after
    figure.set_size_inches(12, 4.6)
    figure.suptitle(
        f"flash {before.flash:,} → {after.flash:,} bytes      "
        f"RAM {before.ram:,} → {after.ram:,} bytes      "
        f"held-out accuracy {report.accuracy_before:.1%} → {report.accuracy_after:.1%}"
    )
    figure.savefig(drawn := io.BytesIO(), dpi=75)
    # A palette makes the file a third of the size.
    Image.open(drawn).convert("RGB").quantize(64).save(output, optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
