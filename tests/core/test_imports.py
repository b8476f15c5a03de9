"""Importing xlmindic leaves the caller's process as it was."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

import xlmindic

PACKAGE = Path(xlmindic.__file__).parent
PROBE = """
import contextlib, csv, gc, importlib, json, logging, os, resource, signal, sys, warnings
import jax, matplotlib, numpy
from huggingface_hub import HfApi  # loaded lazily, and sets its own logger's level then

def state():
    loggers = {"root": logging.root, **logging.root.manager.loggerDict}
    return {
        "rcParams": repr(dict.items(matplotlib.rcParams)),
        "rlimits": [resource.getrlimit(n) for name, n in vars(resource).items() if "RLIMIT_" in name],
        "csv": csv.field_size_limit(),
        "environment": dict(os.environ),
        "logging": {name: each.level for name, each in loggers.items() if getattr(each, "level", 0)},
        "log handlers": list(logging.root.handlers),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "warnings": list(warnings.filters),
        "jax": dict(jax.config.values),
        "numpy": (numpy.geterr(), numpy.get_printoptions()),
        "interpreter": (gc.isenabled(), sys.getrecursionlimit(), sys.excepthook, sys.stdout, sys.stderr),
    }

libraries, modules = json.load(sys.stdin)
for statement in libraries:  # what they change is not ours
    with contextlib.suppress(ImportError):
        exec(statement, {})
for module in modules:
    before = state()
    importlib.import_module(module)
    if changed := [key for key, value in state().items() if value != before[key]]:
        print(module, changed)
print(len(modules), "imported")
"""


@pytest.mark.slow
def test_no_module_changes_global_state():
    paths = sorted(path for path in PACKAGE.rglob("*.py") if path.stem != "__main__")
    modules = [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in paths]
    imports = {
        ast.unparse(node)
        for path in paths
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    libraries = sorted(statement for statement in imports if "xlmindic" not in statement)
    given = json.dumps([libraries, [module.removesuffix(".__init__") for module in modules]])
    result = subprocess.run([sys.executable, "-c", PROBE], input=given, capture_output=True, text=True)
    assert result.stdout == f"{len(modules)} imported\n", result.stderr
