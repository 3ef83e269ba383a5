"""The kernels at each vector width that this CPU can run."""

import os
import platform
import subprocess
import sys

import pytest
from llvmlite import binding

from tests.support import ROOT

# It prints the number of lanes, and the kinds of register in which the last layer multiplies.
CHECK = """
import re, pytest
from hybridnet_cli.kernels import compiling, vectors

compile_kernel = compiling.compile_kernel
dispatchers = {}

def compile_and_keep(function, signature):
    dispatcher = compile_kernel(function, signature)
    dispatchers.setdefault(function.__name__, dispatcher)
    return dispatcher

compiling.compile_kernel = compile_and_keep
assert not pytest.main(["-q", "tests/kernels/test_twins.py", "-k", "convolve or rectif or roots"])

last_layer = dispatchers["_convolve_and_hash"]
assembly = last_layer.inspect_asm(last_layer.signatures[0])
print(vectors.LANES, *set(re.findall(r"(?:vfmadd...ps|mulps)\\s.*%([xyz]mm)", assembly)))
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
    output = subprocess.check_output(
        [sys.executable, "-c", CHECK], env=variables, cwd=ROOT, text=True
    )
    assert output.splitlines()[-1] == widths


# LLVM names a Sandy Bridge, on which numba turns AVX off although the CPU has it.
ON_SANDY_BRIDGE = """
from llvmlite import binding

features = binding.get_host_cpu_features()
for name in features:
    features[name] &= name.startswith(("sse", "ssse", "64bit", "cmov", "cx")) or name == "avx"
binding.get_host_cpu_features = lambda: type(features)(features)
binding.get_host_cpu_name = lambda: "sandybridge"
"""
needs_avx = pytest.mark.skipif(not binding.get_host_cpu_features().get("avx"), reason="needs AVX")


def last_line_on_sandy_bridge(program):
    variables = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    variables["NUMBA_CACHE_DIR"] = os.getcwd()
    command = [sys.executable, "-c", ON_SANDY_BRIDGE + program]
    return subprocess.check_output(command, env=variables, cwd=ROOT, text=True).splitlines()[-1]


@needs_avx
def test_vectors_are_narrow_where_numba_turns_avx_off():
    program = "from hybridnet_cli.kernels.vectors import LANES; print(LANES)"
    assert last_line_on_sandy_bridge(program) == "4"


@pytest.mark.slow
@needs_avx
def test_kernels_match_their_twins_where_numba_turns_avx_off():
    assert last_line_on_sandy_bridge(CHECK) == "4 xmm"
