"""What the README, the docs and the help show must work as shown."""

import glob
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from hybridnet_cli.cli.main import hybridnet as group
from tests.support import ROOT, SAMPLE, hybridnet, needs_posix
from tests.web.support import serving
from tools.generate import GENERATED

pytestmark = needs_posix

BIN = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}


def shell(script, **variables):
    done = subprocess.run(
        ["bash", "-ec", script], env=os.environ | BIN | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr + done.stdout
    return done.stdout


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.slow
def test_the_readme_installs_and_runs():
    """In a copy of the repository. The new environment borrows this one's libraries."""
    for name in "hybridnet_cli", "sample_data":
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, name)
    script = "".join(blocks("README.md", "sh"))
    kernels = str(ROOT / "hybridnet_cli/kernels/__pycache__")
    libraries = sysconfig.get_path("purelib")
    said = shell(script, PYTHONPATH=libraries, NUMBA_CACHE_DIR=kernels)
    assert not lines_missing(blocks("README.md", "text")[0].splitlines(), said)
    assert "sample_data/test/bag/0018.png\tbag\t" in said
    assert next(Path(".venv").glob("lib/*/site-packages/hybridnet_cli/kernels/svm.py"))
    assert next(Path(".venv").glob("lib/*/site-packages/hybridnet_cli/py.typed"))


@pytest.mark.slow
def test_the_example_in_every_help_works():
    for part in "train", "test":  # Two classes keep it quick.
        for name in "bag", "coat":
            later = shutil.ignore_patterns("0[1-9]*")
            shutil.copytree(SAMPLE / part / name, f"sample_data/{part}/{name}", ignore=later)

    lines = []
    for command in group.commands.values():
        examples = re.findall("hybridnet .*", command.epilog)
        assert examples
        lines += examples
    # These commands go first, because they make the files that the others read.
    first = "hybridnet learn", "hybridnet train-", "hybridnet extract"
    lines.sort(key=lambda line: not line.startswith(first))

    quick = {"HYBRIDNET_FORCE": "1", "HYBRIDNET_EFFORT": "1", "HYBRIDNET_EPOCHS": "2"}
    for line in lines:
        words = []
        for word in shlex.split(line)[1:]:
            words += glob.glob(word) or [word]
        if words[0] in ("label", "serve"):  # These run until they are stopped.
            group.commands[words[0]].make_context(words[0], words[1:], **group.context_settings)
        else:
            hybridnet(*words, env=quick)
    assert Path("mistakes.pdf").exists()


def test_the_python_page_works():
    Path("sample_data").symlink_to(SAMPLE)
    subprocess.run([sys.executable, "-c", "".join(blocks("docs/python.md", "python"))], check=True)
    assert Path("model.h5").exists()


@pytest.mark.parametrize("path", GENERATED)
def test_a_generated_file_is_up_to_date(path):
    assert (ROOT / path).read_text("utf-8") == GENERATED[path](), "run python -m tools.generate"


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def test_links_lead_somewhere():
    for page in ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"):
        links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text("utf-8"))
        for name, anchor in links:
            target = page.parent / name if name else page
            assert target.exists(), f"{page}: {name}"
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in map(anchor_of, headings), f"{page}: {name}#{anchor}"


@pytest.mark.parametrize(
    ("words", "wanted"),
    [("train-s", "train-svm"), ("run --preset fa", "faces"), ("plot conf", "confusion")],
)
def test_shell_completion(words, wanted):
    script = f"""compopt() {{ :; }}; eval "$(_HYBRIDNET_COMPLETE=bash_source hybridnet)"
    COMP_WORDS=(hybridnet {words}); COMP_CWORD={len(words.split())}
    _hybridnet_completion hybridnet; echo "${{COMPREPLY[@]}}" """
    assert shell(script).split() == [wanted]


def test_the_architecture_page_trains_a_model_in_memory(capsys):
    Path("sample_data").symlink_to(ROOT / "sample_data")
    exec(blocks("docs/architecture.md", "python")[0], {})
    accuracy, labels = capsys.readouterr().out.splitlines()
    assert float(accuracy) > 0.7
    assert labels.count("'bag'") >= 25
    assert os.listdir() == ["sample_data"]


def test_the_architecture_page_shows_the_family_that_is_tested():
    shown = blocks("docs/architecture.md", "python")[1]
    assert shown in (ROOT / "tests/features/families/brightness.py").read_text()


def examples_on(page):
    """Yield each command of a page's console blocks, with the lines that are shown below it."""
    for block in blocks(f"docs/{page}.md", "console"):
        for example in block.split("$ ")[1:]:
            command, *shown = example.splitlines()
            yield command, shown


def replay(*pages):
    """Run the pages' console blocks in order. Each line that they show must be printed."""
    for name in {"sample_data", "docs"} - set(os.listdir()):
        Path(name).symlink_to(ROOT / name)
    faults = []
    for page in pages:
        for command, shown in examples_on(page):
            printed = output_of(command)
            missing = lines_missing(shown, printed)
            if missing:
                faults.append(f"$ {command}\n{printed}\nIt lacks: {missing}")
    assert not faults, "\n\n".join(faults)


NUMBER = re.compile(r"(?<![\w/.-])(-?\d[\d,]*(?:\.\d+)?%?|\.)(?![\w/])")


def lines_missing(shown, printed):
    """Return the shown lines that agree with no printed line. A line of `...` is skipped."""

    def is_printed(line):
        return any(agree(line, printed_line) for printed_line in printed.splitlines())

    return [line for line in shown if line != "..." and not is_printed(line)]


def agree(shown, printed):
    """Tell whether the words are the same, and the numbers as near as on another CPU."""
    shown_words, shown_numbers = words_and_numbers(shown)
    printed_words, printed_numbers = words_and_numbers(printed)
    return shown_words == printed_words and all(map(are_near, shown_numbers, printed_numbers))


def words_and_numbers(line):
    pieces = NUMBER.split(" ".join(line.split()))
    return pieces[::2], pieces[1::2]


def are_near(shown, printed):
    """Allow 4 points for a percentage, 0.1 or 5% for a decimal, and 2 or 5% for a count."""
    expected = value_of(shown)
    if shown.endswith("%"):
        tolerance = 4
    elif "." in shown.strip("."):
        tolerance = max(0.1, 0.05 * abs(expected))
    else:
        tolerance = max(2, 0.05 * abs(expected))
    return abs(value_of(printed) - expected) <= tolerance


def value_of(number):
    return float(number.strip("%.").replace(",", "") or 0)  # A lone dot is a count of 0.


def test_the_replay_tells_wrong_words_and_numbers():
    shown = "accuracy  87.00% of 300, score -0.52 for a/0018.png"
    assert agree(shown, "accuracy 85.33% of 300, score -0.49 for a/0018.png")
    for old, new in ("87.", "80."), ("300", "270"), ("-0", "0"), ("18", "19"), ("of", "in"):
        assert not agree(shown, shown.replace(old, new))


def output_of(command, **quicker):
    if not command.startswith("hybridnet") or "|" in command:
        return shell(f"set -o pipefail; exec 2>&1; {command}")
    done = CliRunner().invoke(
        group,
        shlex.split(command)[1:],
        env={f"HYBRIDNET_{name.upper()}": value for name, value in quicker.items()},
    )
    if "cannot be fetched" in done.output:
        pytest.skip("needs a network from the Hugging Face hub")
    assert done.exit_code == 0, done.output
    return done.output


def assert_the_program_reports_bad_images_and_goes_on():
    Image.new("L", (28, 28), 90).save("blank.png")
    Image.new("I;16", (28, 28)).save("deep.png")
    Path("damaged.png").write_text("no image")
    with Image.open(SAMPLE / "test/bag/0018.png") as bag:
        bag.resize((60, 56)).convert("RGB").save("wide.png")
    bad = "blank.png", "deep.png", "damaged.png", "missing.png"
    command = [sys.executable, "predict.py", "model.onnx", *bad, "wide.png"]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 1
    assert done.stdout.split()[:2] == ["wide.png", "bag"]
    reports = dict(line.split(" gets no label: ") for line in done.stderr.splitlines())
    assert tuple(reports) == bad
    assert reports["blank.png"] == "the image is blank (reason: blank)"


def test_the_pages_from_a_first_classifier_to_shipping():
    Path("predict.py").write_text(*blocks("docs/shipping.md", "python"))
    replay("start", "using", "trust", "shipping")
    assert_the_program_reports_bad_images_and_goes_on()
    [readme] = blocks("README.md", "text")
    start = blocks("docs/start.md", "console")[0]
    assert set(readme.splitlines()) <= set(start.splitlines())


@pytest.mark.slow
def test_the_page_on_making_it_better():
    replay("start", "improving", "images")


def test_the_pages_on_inspection_and_serving():
    replay("inspection")
    if not shutil.which("curl"):
        pytest.skip("the page on serving needs curl")
    command = shlex.split(blocks("docs/serving.md", "sh")[0])
    assert command[:3] == ["hybridnet", "serve", "--model"]
    with serving(*command[3:]) as server:
        for example, shown in examples_on("serving"):
            printed = json.loads(shell(example.replace("http://127.0.0.1:8000", server.url)))
            for line in shown:
                expected = json.loads(line)
                assert printed == expected | {"score": pytest.approx(expected["score"], rel=0.05)}
    assert printed["counts"]["labels"] == {"anomaly": 1}


SLOW_PAGES = [pytest.param(page, marks=pytest.mark.slow) for page in ("objects", "papers")]


@pytest.mark.parametrize("page", ["clusters", "numbers", *SLOW_PAGES])
def test_a_page_that_stands_alone(page):
    replay(page)


def test_the_page_on_labelling():
    replay("labelling")  # The app's own commands are tested in tests/web.
