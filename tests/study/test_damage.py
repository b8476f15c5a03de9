"""Damage to any stored file gives the same results, or a refusal that says so."""

import contextlib
import functools
import random
import re
import shutil
import tarfile
import tomllib
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load

import xlmindic
from tests.released.make import ARCHIVE, STUDY
from xlmindic.core.errors import XlmindicError
from xlmindic.ops.clean import clean_run
from xlmindic.ops.status import read_status
from xlmindic.store.folder import RunFolder

pytestmark = pytest.mark.slow
TABLE = tomllib.loads(STUDY) | {"floors": [], "pretrain_seeds": 1}  # test_floors.py damages theirs
TABLE["tasks"] = {"kinds": TABLE["tasks"]["kinds"]}
TABLE["arms"] = {
    "uniscript": {"scheme": "iso15919", "geometry": TABLE.pop("geometry")},
    "continued": {"model": {"start_from": "encoder"}, "pretrain": {"steps": 0}},
}
# Only training reads checkpoints and shards.
TRIED = {
    "finished": r"(?!.*/checkpoints/|_shared/shards-.*/.*/)",
    "stopped": r"uniscript/0/(inputs|log|checkpoints/8/_|checkpoints/12)|_shared/(shards|tokenizer)-",
}
MAY_BE_REFUSED = r"^_shared/inputs/|(inputs|model|defaults)\.json$|/model\.safetensors$|\.part$"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, no_drawing):
    """The pinned study's inputs, with a run of this release in finished/, and one cut short in stopped/."""
    folder = tmp_path_factory.mktemp("damage")
    with tarfile.open(ARCHIVE) as archive:
        inputs = [each for each in archive if each.name.startswith(("data", "encoder"))]
        archive.extractall(folder, inputs, filter="data")
    with contextlib.chdir(folder):
        xlmindic.run_study(TABLE, "finished", until="tokenizer")  # which copies the inputs
        xlmindic.run_study(TABLE, "finished")
        shutil.copytree("finished", "stopped")
        for part in ("model", "tasks", "geometry"):
            shutil.rmtree(f"stopped/uniscript/0/{part}")
        yield folder


def one_of_each_kind(run):
    """Other arms, languages and fingerprints have the same kinds of file."""
    kinds = {}
    for path in sorted(Path(run).rglob("*"), reverse=True):
        name = path.relative_to(run).as_posix()
        if path.is_file() and path.stat().st_size:
            kind = re.sub(r"[0-9a-f]{8,}|\b(hi|bn|uniscript|continued)\b|table\d", "", name)
            kinds.setdefault(kind, name)
    return sorted(kinds.values())


def damage(path, how, chance):
    content = bytearray(path.read_bytes())
    at = chance.randrange(len(content))
    if how == "cut":
        del content[at:]
    else:
        content[at] ^= 1 << chance.randrange(8)
    path.write_bytes(content)


def exported(**choice):
    xlmindic.export("run/uniscript", "export", overwrite=True, **choice)
    return {path.name: path.read_bytes() for path in Path("export").iterdir()}


def results(state, name):
    """Of all that reads the file."""
    if state == "stopped":
        xlmindic.run_study(TABLE, "run", until="pretrain", arm="uniscript")
        return Path("run/uniscript/0/model/weights.safetensors").read_bytes()
    found = {}
    if re.search(r"uniscript/0/(tasks|model)/|corpus-", name):
        export = functools.partial(exported, task="kinds" if "/tasks/" in name else None)
        try:
            found = export()
        except XlmindicError as error:  # the study may make the file again
            assert "damaged" in str(error), name
            xlmindic.run_study(TABLE, "run")
            found = export()
    if re.search(r"/geometry/|log\.jsonl", name):
        Path("run/_shared/report.json").unlink()
    with sources_away() if name.startswith("_shared/inputs/") else contextlib.nullcontext():
        if name.startswith("_shared/inputs/model"):
            shutil.rmtree("run/continued/0")
        xlmindic.run_study(TABLE, "run")
    patterns = ["*.csv", "*.html", "tables/*", "*/0/model/*.safetensors", "*/0/tasks/**/predictions.jsonl"]
    return found | {str(path): path.read_bytes() for each in patterns for path in Path("run").glob(each)}


@contextlib.contextmanager
def sources_away():
    for name in ("data", "encoder"):
        Path(name).rename(f"{name}-away")
    try:
        yield
    finally:
        for name in ("data", "encoder"):
            Path(f"{name}-away").rename(name)


def fresh_copy(state):
    shutil.rmtree("run", ignore_errors=True)
    shutil.copytree(state, "run")


@pytest.mark.parametrize("state", ["finished", "stopped"])
def test_each_damaged_file_gives_the_same_results_or_a_refusal(folder, state):
    fresh_copy("finished")
    sound = {"task": exported(task="kinds"), "model": exported(), "run": results("finished", "")}
    weights = sound["run"]["run/uniscript/0/model/weights.safetensors"]
    names = [name for name in one_of_each_kind(state) if re.match(TRIED[state], name)]
    chance = random.Random(state)
    for name, how in ((name, how) for name in names for how in ("cut", "flipped")):
        fresh_copy(state)
        if state == "stopped" and "/checkpoints/" not in name:
            shutil.rmtree("run/uniscript/0/checkpoints/12")
        damage(Path("run", name), how, chance)
        try:
            read_status(RunFolder("run"))
            clean_run(RunFolder("run"), dry_run=True)
        except XlmindicError as error:
            assert "run.json is damaged" in str(error), (name, how)
        try:
            found = results(state, name)
        except XlmindicError as error:
            assert "damaged" in str(error) and re.search(MAY_BE_REFUSED, name), (name, how, error)
            continue
        if state == "stopped":
            assert found == weights, (name, how)
            continue
        expected = sound["run"] | sound["task" if "/tasks/" in name else "model"]
        assert found.keys() >= sound["run"].keys(), (name, how)
        if name.endswith("/result.json"):  # a seed that is fine-tuned alone rounds differently
            ours, theirs = load(found.pop("model.safetensors")), load(expected["model.safetensors"])
            assert all(np.allclose(ours[key], theirs[key], rtol=0, atol=1e-6) for key in theirs), (name, how)
        # The curves lack a log's lines. With the data away, the arm that trains nothing lists no corpus.
        lost = {"run/report.html"} if re.search(r"log\.jsonl$|^_shared/inputs/", name) else set()
        assert {key for key in found if found[key] != expected[key]} <= lost, (name, how)
    assert len(names) > 15
