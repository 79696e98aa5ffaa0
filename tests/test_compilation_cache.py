import subprocess
import sys

import gti_framework as gti

CALLER = """
import gti_framework as gti
import callee

@gti.compiled()
def add_offset(x):
    return callee.scale_value(x) + 1

print(add_offset(10), sum(add_offset.stats.cache_hits.values()))
"""
CALLEE = """
import gti_framework as gti
FACTOR = {factor}

@gti.compiled()
def scale_value(x):
    return x {operator} FACTOR
"""


def test_cache_is_invalidated_by_a_changed_callee_or_constant(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)

    def run_caller(factor, operator):
        (tmp_path / "callee.py").write_text(CALLEE.format(factor=factor, operator=operator))
        output = subprocess.check_output([sys.executable, "-B", "caller.py"], cwd=tmp_path, text=True)
        value, cache_hit_count = map(int, output.split())
        return value, cache_hit_count

    assert run_caller(2, "*") == (21, 0)
    assert run_caller(2, "*") == (21, 1)
    assert run_caller(3, "*") == (31, 0)
    assert run_caller(3, "+") == (14, 0)


def test_compilation_needs_no_writable_cache_directory():
    namespace = {}
    # A function without a source file cannot be cached, like one in a read-only installation.
    exec("def double_value(x):\n    return 2 * x", namespace)
    assert gti.compiled()(namespace["double_value"])(21) == 42
