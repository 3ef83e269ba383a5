"""The exported names, as a type checker sees them."""

import ast
import typing
from pathlib import Path

import pytest
from mypy import api as mypy

import hybridnet_cli as api
from hybridnet_cli.commands.label import label
from hybridnet_cli.commands.serve import serve
from hybridnet_cli.settings.commands import GROUPS, declared
from tests.support import ROOT, SMALL, skipped_under_wine

SCRIPT = """
import hybridnet_cli as hybridnet

scores = hybridnet.run("train", test="test", num_filters=(8, 8), patch=[(7, 5), 3], holdout=0.3)
error: float = scores["error"]
labels: list[str] = hybridnet.classify("test", scores["model"], top=2).labels
hybridnet.train_svm("train.h5", "model.h5", balanse=True)
hybridnet.info("model.h5")["fingerprnt"]
hybridnet.evaluat("preds.h5")
"""


@pytest.mark.parametrize("command", GROUPS)
def test_a_functions_keywords_are_its_commands_flags(command):
    servers = {"serve": serve, "label": label}
    function = servers.get(command) or getattr(api, command.replace("-", "_"))
    hints = typing.get_type_hints(function)
    [keywords] = typing.get_args(hints["settings"])
    assert keywords.__optional_keys__ == declared(command).keys()


def test_type_checkers_see_every_exported_name():
    tree = ast.parse(Path(api.__file__).read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.alias)]
    assert {alias.asname for alias in imports if alias.asname} == set(api.__all__)


def test_results_have_only_their_declared_keys(made):
    for result in api.run(made.folder, **SMALL), api.evaluate(made.store, verification=True):
        assert result.keys() <= api.Scores.__optional_keys__
    for file in made.store, made.model:
        assert api.info(file, verify=True).keys() <= api.FileInfo.__optional_keys__


@skipped_under_wine("mypy crashes")
def test_mypy_catches_a_misspelt_keyword_key_or_function(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.chdir(ROOT)  # for the cache of the project's own check
    lines = mypy.run([str(tmp_path / "script.py")])[0].splitlines()
    # A user sees no errors from within an installed package, where old NumPy stubs cause some.
    errors = [line for line in lines if "script.py:" in line and ": error:" in line]
    for error, misspelling in zip(errors, ["balanse", "fingerprnt", "evaluat"], strict=True):
        assert misspelling in error
