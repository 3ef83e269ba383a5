"""What the README, the docs and the help show must work as shown."""

import glob
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from hybridnet_cli.cli.main import hybridnet as group
from tests.support import ROOT, SAMPLE, hybridnet

BIN = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}


def shell(script, **variables):
    done = subprocess.run(
        ["bash", "-ec", script], env=os.environ | BIN | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_readme_installs_and_runs():
    """In a copy of the repository. The new environment borrows this one's libraries."""
    for name in "hybridnet_cli", "sample_data":
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, name)
    script = "".join(each for each in blocks("README.md", "sh") if ".ci/run" not in each)
    kernels = str(ROOT / "hybridnet_cli/kernels/__pycache__")
    said = shell(script, PYTHONPATH=sysconfig.get_path("purelib"), NUMBA_CACHE_DIR=kernels)
    assert float(re.search(r"^accuracy +([0-9.]+)%", said, re.MULTILINE)[1]) > 70
    assert "sample_data/test/bag/0018.png\tbag\t" in said
    assert next(Path(".venv").glob("lib/*/site-packages/hybridnet_cli/kernels/svm.py"))
    assert next(Path(".venv").glob("lib/*/site-packages/hybridnet_cli/py.typed"))


def test_the_example_in_every_help_works():
    for part in "train", "test":  # Two classes keep it quick.
        for name in "bag", "coat":
            shutil.copytree(SAMPLE / part / name, f"sample_data/{part}/{name}")
    examples = {name: re.findall("hybridnet .*", c.epilog) for name, c in group.commands.items()}
    assert all(examples.values())
    lines = [line for own in examples.values() for line in own]
    lines.sort(key=lambda line: "--out" not in line or "--model" in line)
    quick = {"HYBRIDNET_FORCE": "1", "HYBRIDNET_EFFORT": "1", "HYBRIDNET_EPOCHS": "2"}
    for line in lines:
        words = [each for word in shlex.split(line)[1:] for each in glob.glob(word) or [word]]
        hybridnet(*words, env=quick)
    assert Path("mistakes.pdf").exists()


def test_the_python_page_works():
    Path("sample_data").symlink_to(SAMPLE)
    subprocess.run([sys.executable, "-c", "".join(blocks("docs/python.md", "python"))], check=True)
    assert Path("model.h5").exists()


def test_the_reference_is_not_stale():
    fresh = subprocess.check_output([sys.executable, ROOT / "docs/reference.py"])
    assert fresh == (ROOT / "docs/reference.md").read_bytes(), "see docs/reference.py"


def test_links_lead_somewhere():
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


@pytest.mark.parametrize(
    ("words", "wanted"),
    [("train-s", "train-svm"), ("run --preset fa", "faces"), ("plot conf", "confusion")],
)
def test_shell_completion(words, wanted):
    script = f"""compopt() {{ :; }}; eval "$(_HYBRIDNET_COMPLETE=bash_source hybridnet)"
    COMP_WORDS=(hybridnet {words}); COMP_CWORD={len(words.split())}
    _hybridnet_completion hybridnet; echo "${{COMPREPLY[@]}}" """
    assert shell(script).split() == [wanted]


def test_the_architecture_page_shows_the_family_that_is_tested():
    [shown] = blocks("docs/architecture.md", "python")
    assert shown in (ROOT / "tests/features/families/brightness.py").read_text()


def test_the_page_on_inspection_finds_and_shows_the_scratches():
    runpy.run_path(ROOT / "docs/draw_sheets.py")
    lines = "".join(blocks("docs/inspection.md", "sh")).splitlines()[1:]
    run, plot, threshold = (hybridnet(*shlex.split(line)[1:]) for line in lines)
    assert "window by window" in run.stdout
    assert float(re.search(r"^AUC +([0-9.]+)", run.stdout, re.M)[1]) > 0.85
    places = np.array(re.findall(r"_(\d+)_(\d+)\.png: .* x (\d+), y (\d+)", plot.stderr), int)
    assert len(places) == 4
    assert abs(places[:, :2] - places[:, 2:]).max() <= 16
    assert "false alarms among 45 other held-out images" in threshold.stderr


def test_groups_change_the_answer_as_the_page_on_trust_says():
    runpy.run_path(ROOT / "docs/draw_parts.py")
    lines = "".join(blocks("docs/trust.md", "sh")).splitlines()[1:]
    by_image, by_plate, table = (hybridnet(*shlex.split(line)[1:]).stdout for line in lines)
    found = [float(re.search(r"^accuracy +([0-9.]+)%", s, re.M)[1]) for s in (by_image, by_plate)]
    assert found == pytest.approx([100, 71], abs=8)
    assert table.startswith("id\tlabel\tscore\tprobability\treason\n")
