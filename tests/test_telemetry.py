"""The libraries that send telemetry by default are told not to, before they load."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support import RELEASED, ROOT

# It stops a program that is about to import onnxruntime with telemetry on, so that a test that
# fails sends nothing either.
GUARD = """
import os, sys

def guard(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1", "the telemetry is still on"

sys.addaudithook(guard)
"""


def run_as_a_new_user(program):
    """Run a program with an empty home, and check that onnxruntime leaves no device id there."""
    home = Path("home").resolve()
    home.mkdir()
    variables = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", GUARD + program]
    printed = subprocess.check_output(command, env=variables, text=True)
    assert not [path for path in home.rglob("*") if re.search("deviceid|onnxruntime", path.name)]
    return printed


def test_a_pretrained_model_writes_no_device_id():
    released = RELEASED / "v3"
    program = f"""
import hybridnet_cli
hybridnet_cli.classify({str(released / "tinted.npz")!r}, {str(released / "resnet.h5")!r})
from huggingface_hub.constants import HF_HUB_DISABLE_TELEMETRY
print("onnxruntime" in sys.modules, HF_HUB_DISABLE_TELEMETRY)
"""
    assert run_as_a_new_user(program) == "True True\n"


def test_the_program_of_the_manual_writes_no_device_id():
    page = (ROOT / "docs/shipping.md").read_text("utf-8")
    [program] = re.findall("```python\n(.*?)```", page, re.DOTALL)
    imports = program.partition("\noptions = ")[0]
    assert run_as_a_new_user(f"{imports}\nprint('onnxruntime' in sys.modules)") == "True\n"
