import graphlib
import subprocess
import sys
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]


def test_imports_run_one_way():
    linter = Path(sys.executable).with_name("lint-imports")
    result = subprocess.run([linter, "--no-cache"], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_importing_and_help_load_no_heavy_library():
    script = """
import sys, xlmindic, xlmindic.cli.main as cli
cli.app(["study", "--help"], standalone_mode=False)
print("loaded:", *sorted({"jax", "transformers", "torch", "numba", "matplotlib"} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[-1] == "loaded:"


def test_no_module_is_in_a_circle_of_imports():
    graph = grimp.build_graph("xlmindic", exclude_type_checking_imports=True, cache_dir=None)
    needs = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > 200
