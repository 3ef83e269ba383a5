"""The kernels at each vector width that this CPU can run."""

import os
import platform
import subprocess
import sys

import pytest
from llvmlite import binding

from tests.support import ROOT

CHECK = """
import re, pytest
from hybridnet_cli.kernels import compiling, vectors
compiled, loops = compiling.compiled, {}
compiling.compiled = lambda function, types: loops.setdefault(
    (function.__name__, types), compiled(function, types)
)
assert not pytest.main(["-q", "tests/kernels/test_twins.py", "-k", "convolve or rectif or roots"])
loop = next(loop for (name, _), loop in loops.items() if name == "_convolve_and_hash")
code = loop.inspect_asm(loop.signatures[0])
print(vectors.LANES, *set(re.findall(r"(?:vfmadd...ps|mulps)\\s.*%([xyz]mm)", code)))
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 targets")
@pytest.mark.parametrize(
    ("cpu", "features", "widths"),
    [
        ("generic", [], "4 xmm"),
        ("haswell", ["avx", "avx2", "fma"], "8 ymm"),
        ("skylake-avx512", ["avx512f", "avx512bw", "avx512vl"], "16 zmm"),
    ],
)
def test_kernels_match_their_twins_and_fill_the_registers(cpu, features, widths):
    if not all(map(binding.get_host_cpu_features().get, features)):
        pytest.skip(f"this CPU cannot run code for {cpu}")
    variables = os.environ | {
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in features),
        "NUMBA_CACHE_DIR": os.getcwd(),
    }
    said = subprocess.check_output(
        [sys.executable, "-c", CHECK], env=variables, cwd=ROOT, text=True
    )
    assert said.splitlines()[-1] == widths
