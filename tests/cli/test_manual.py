"""What the README, the docs and the help show must work as shown."""

import glob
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

import hybridnet_cli as api
from hybridnet_cli.cli.main import hybridnet as group
from tests.support import ROOT, SAMPLE, SMALL, hybridnet

BIN = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}


def shell(script, **variables):
    done = subprocess.run(
        ["bash", "-ec", script], env=os.environ | BIN | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr + done.stdout
    return done.stdout


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_readme_installs_and_runs():
    """In a copy of the repository. The new environment borrows this one's libraries."""
    for name in "hybridnet_cli", "sample_data":
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, name)
    script = "".join(blocks("README.md", "sh"))
    kernels = str(ROOT / "hybridnet_cli/kernels/__pycache__")
    libraries = sysconfig.get_path("purelib")
    quick = {"HYBRIDNET_EFFORT": "2", "HYBRIDNET_AUGMENT": "none"}
    said = shell(script, PYTHONPATH=libraries, NUMBA_CACHE_DIR=kernels, **quick)
    assert float(re.search(r"^accuracy +([0-9.]+)%", said, re.MULTILINE)[1]) > 70
    assert "sample_data/test/bag/0018.png\tbag\t" in said
    assert next(Path(".venv").glob("lib/*/site-packages/hybridnet_cli/kernels/svm.py"))
    assert next(Path(".venv").glob("lib/*/site-packages/hybridnet_cli/py.typed"))


def test_the_example_in_every_help_works():
    for part in "train", "test":  # Two classes keep it quick.
        for name in "bag", "coat":
            later = shutil.ignore_patterns("0[1-9]*")
            shutil.copytree(SAMPLE / part / name, f"sample_data/{part}/{name}", ignore=later)
    examples = {name: re.findall("hybridnet .*", c.epilog) for name, c in group.commands.items()}
    assert all(examples.values())
    lines = [line for own in examples.values() for line in own]
    making = [name for name in group.commands if name.startswith(("learn", "train-", "extract"))]
    lines.sort(key=lambda line: line.split()[1] not in making)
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
        links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text("utf-8"))
        for name, anchor in links:
            target = page.parent / name if name else page
            assert target.exists(), f"{page}: {name}"
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page}: {name}#{anchor}"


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


def replay(*pages, **quicker):
    """Run the pages' console blocks in order, and return what each command printed.

    Figures vary a little by CPU and with `quicker` settings, and with them some lines.
    So numbers are not compared, and at least half of the lines shown must be there.
    """
    for name in {"sample_data", "docs"} - set(os.listdir()):
        Path(name).symlink_to(ROOT / name)
    printed = []
    for block in (block for page in pages for block in blocks(f"docs/{page}.md", "console")):
        for command, *shown in map(str.splitlines, block.split("$ ")[1:]):
            printed.append(output_of(command, **quicker))
            lines = set(map(without_numbers, printed[-1].splitlines()))
            found = [without_numbers(line) in lines for line in shown if line != "..."]
            assert 2 * sum(found) >= len(found), f"{command}\n{printed[-1]}"
    return printed


def output_of(command, **quicker):
    if not command.startswith("hybridnet") or "|" in command:
        return shell(f"set -o pipefail; exec 2>&1; {command}")
    done = CliRunner().invoke(
        group,
        shlex.split(command)[1:],
        env={f"HYBRIDNET_{name.upper()}": value for name, value in quicker.items()},
    )
    if "cannot be fetched" in done.output:
        pytest.skip("needs microsoft/resnet-18 from the Hugging Face hub")
    assert done.exit_code == 0, done.output
    return done.output


def without_numbers(line):
    return re.sub(r"[-\d\s.]+", " ", line)


def figure(name, printed):
    return float(re.search(f"^{name} +([0-9.]+)", printed, re.MULTILINE)[1])


def test_the_pages_from_a_first_classifier_to_shipping():
    Path("predict.py").write_text(*blocks("docs/shipping.md", "python"))
    printed = replay("start", effort="1", augment="none")
    printed += replay("trust") + replay("shipping")
    accuracies = [figure("accuracy", each) for each in printed if "\naccuracy" in each]
    assert accuracies == pytest.approx([82, 60, 97, 83], abs=8)
    assert printed[-1].split()[1] == "bag"


def test_the_page_on_making_it_better():
    api.run(SAMPLE / "train", **SMALL, folds=2, groups="none")
    assert figure("accuracy", replay("improving", effort="1")[1]) > 80


def test_the_page_on_inspection():
    replay("inspection", effort="2")


def test_the_pages_on_labelling_clusters_and_the_papers():
    replay("labelling", "clusters")
    replay("papers", limit="30", epochs="10")
    with open("labels.csv", "w") as table:  # as the page saves it
        print("path,label", file=table)
        for number, path in enumerate(sorted(SAMPLE.glob("train/s[an]*/*.png"))):
            print(f"{path},{path.parent.name * (number % 3 == 0)}", file=table)
    rounds = [output_of(command, effort="1") for command in blocks("docs/labelling.md", "sh")]
    assert figure("images", rounds[-1]) == 20
