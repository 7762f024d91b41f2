import json

import pytest

from slimnet._cli import main
from tests.cli.fruit import TEXT, VERSION_2


class Terminal:
    """Runs commands in a folder that holds ``fruit.csv`` and a model of it, ``fruit.slimnet``."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, line, *more):
        main([*line.split(), *more])
        out, self.notes = self._capsys.readouterr()
        return out

    def json(self, line, *more):
        return json.loads(self(line, *more, "--json"))

    def error(self, line, *more):
        with pytest.raises(SystemExit) as raised:
            self(line, *more)
        out, err = self._capsys.readouterr()
        self.status = raised.value.code
        assert self.status and not out
        assert err.startswith("slimnet: ") and err.count("\n") == 1
        return err


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fruit.csv").write_text(TEXT, "utf-8")
    (tmp_path / "fruit.slimnet").write_bytes(VERSION_2.read_bytes())
    return Terminal(capsys)
