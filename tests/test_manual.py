"""The code in the README and in doc/ runs. doc/contributing.md describes the markers."""

import re
import shlex
import shutil
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIECE = re.compile(
    r"^<!-- after: (?P<after>\S+) -->$"
    r"|^<!-- setup\n(?P<setup>.*?)^-->$"
    r"|(?P<not_run>^<!-- not run: [^\n]+ -->\n+)?^```(?P<language>\w*)\n(?P<code>.*?)^```$",
    re.DOTALL | re.MULTILINE,
)


def steps_of(page):
    """Yield a page's Python, compiled with its own line numbers, and its `slimnet` commands."""
    text = page.read_text("utf-8")
    for piece in PIECE.finditer(text):
        if piece["after"]:
            yield next(steps_of(page.parent / piece["after"]))
        elif piece["setup"] or (piece["language"] == "python" and not piece["not_run"]):
            group = "setup" if piece["setup"] else "code"
            above = "\n" * text.count("\n", 0, piece.start(group))
            yield compile(above + piece[group], page, "exec")
        elif piece["language"] == "sh" and not piece["not_run"]:
            for line in piece["code"].replace("\\\n", "").splitlines():
                if line.startswith("slimnet "):
                    yield shlex.split(line, comments=True)


def run(page):
    names = {"__name__": "__main__"}
    for step in steps_of(page):
        if isinstance(step, types.CodeType):
            exec(step, names)
        else:
            subprocess.run([sys.executable, "-m", *step], check=True)


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("doc/*.md"))] if any(steps_of(page))
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_code_on_a_page_runs(page):
    run(page)


def test_a_broken_block_fails_at_its_line_and_a_marked_one_is_left_out(tmp_path):
    (tmp_path / "first.md").write_text("```python\na = 1\n```\n```python\na = 5\n```\n")
    (tmp_path / "page.md").write_text(
        "<!-- after: first.md -->\n<!-- setup\nb = 1\n-->\n"
        "<!-- not run: it needs a GPU -->\n```python\nunknown\n```\n"
        "```python\n1 / (a - b)\n```\n"
    )
    with pytest.raises(ZeroDivisionError) as error:
        run(tmp_path / "page.md")
    assert (error.traceback[-1].path.name, error.traceback[-1].lineno + 1) == ("page.md", 10)


def test_a_broken_command_fails(tmp_path):
    (tmp_path / "page.md").write_text("```sh\nmake demo\nslimnet \\\n  --no-such-flag\n```\n")
    with pytest.raises(subprocess.CalledProcessError, match="no-such-flag"):
        run(tmp_path / "page.md")


USES_THE_NEW_OP = """
import pytest, slimnet as sn
(x, y), _ = sn.datasets.digits()
model = sn.Model(lambda x: sn.slim.linear(sn.slim.fully_connected(x, 16, sn.gaussian), 10), (64,))
model.shrink(x.reshape(-1, 64), y, sn.Budget(flops=0.5), epochs=1).save("net.slimnet")
assert sn.load("net.slimnet").cost.flops <= model.cost.flops / 2
with pytest.raises(ValueError, match="Gaussian"):
    model.export("net.tflite")
x = sn.placeholder(sn.float32, [2])
assert "fallback" not in sn.Session().explain(sn.gaussian(x), {x: [0, 1]})
"""


@pytest.mark.slow
def test_the_walk_through_adding_an_op_works(tmp_path, monkeypatch):
    for name in "slimnet", "tests/ops":
        shutil.copytree(ROOT / name, name)
    for name in "conftest.py", "pyproject.toml":
        shutil.copy(ROOT / name, name)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    text = (ROOT / "doc/contributing.md").read_text("utf-8")
    *additions, (family, method) = re.findall(r"```python\n# ([\w/.]+).*?\n(.*?)```", text, re.S)
    for name, code in additions:
        Path(name).write_text(f"{Path(name).read_text('utf-8')}\n\n{code}", "utf-8")
    command = [sys.executable, "-m", "pytest", "-k", "gaussian", family, "tests/ops/test_table.py"]
    assert "3 passed" in subprocess.run(command, capture_output=True, text=True).stdout

    head, source = "class Gaussian(Function):\n", Path(family).read_text("utf-8")
    Path(family).write_text(source.replace(head, head + textwrap.indent(method, "    ")), "utf-8")
    subprocess.run([sys.executable, "-c", USES_THE_NEW_OP], check=True)
