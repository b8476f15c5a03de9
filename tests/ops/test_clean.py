import json
import shutil
import tarfile

import pytest
from upath import UPath

from tests.command import xlmindic
from tests.released.make import ARCHIVE
from xlmindic.core.errors import XlmindicError
from xlmindic.corpus.copies import copy_folder, local_copies
from xlmindic.corpus.shards import TokenCorpus
from xlmindic.ops.clean import clean_run
from xlmindic.store import locks
from xlmindic.store.folder import RunFolder

STUDY = ["study", "study.toml", "--out", "run"]


@pytest.fixture
def run(released_run):
    return released_run


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def put(run, *names):
    for name in names:
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        (run / name).write_text("12345")


def edit(path, change):
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


def steps(run, arm):
    return sorted(int(path.name) for path in (run / arm / "0/checkpoints").iterdir())


def shards(run, arm):
    return run / json.loads((run / arm / "arm.json").read_text())["shards"]


def has_tokens(run, arm):
    return any(shards(run, arm).rglob("*.tokens"))


def test_it_frees_exactly_what_can_be_made_again_and_counts_every_byte(run):
    spare = [
        "_shared/compiled/program",
        "_shared/shards-0123456789abcdef/hi/train.tokens",
        "uniscript/0/.log.jsonl.0123abcd.partial",
        "uniscript/0/checkpoints/13.orbax-checkpoint-tmp/state/d/x",
    ]
    put(run, *spare, "notes.partial", "mine/.draft.0123abcd.partial", "_shared/inputs/task-0/train.tsv")
    before = files(run)
    foreseen = clean_run(RunFolder(run), dry_run=True)
    assert "Would free" in xlmindic("clean", "run", "--dry-run").output
    assert files(run) == before
    assert clean_run(RunFolder(run)) == foreseen
    gone = before.items() - files(run).items()
    spare += [name for name in before if "/checkpoints/8/" in name or name.endswith((".tokens", ".ends"))]
    assert {name for name, _ in gone} == set(spare)
    assert sum(line.size for line in foreseen.freed) == sum(len(content) for _, content in gone)
    assert sum(line.size for line in foreseen.freed + foreseen.kept) == sum(map(len, before.values()))
    assert xlmindic("clean", "run").output.startswith("Freed 0 B\nKept")


@pytest.mark.slow
def test_afterwards_the_study_redoes_nothing_and_exports_without_its_sources(run):
    xlmindic("clean", "run")
    shutil.rmtree("data/corpus")
    (run / "report.html").unlink()
    models = {path: path.stat().st_mtime_ns for path in run.glob("*/0/**/*.safetensors")}
    scores = (run / "scores.csv").read_text().splitlines()
    xlmindic(*STUDY)
    assert {path: path.stat().st_mtime_ns for path in run.glob("*/0/**/*.safetensors")} == models
    for row, before in zip((run / "scores.csv").read_text().splitlines(), scores, strict=True):
        assert row.startswith(before)
    assert (run / "report.html").exists() and not has_tokens(run, "uniscript")
    assert "logits are identical" in xlmindic("export", "run", "--arm=uniscript", "--to=exported").output


@pytest.mark.slow
def test_an_unfinished_model_resumes_and_a_new_seed_trains_as_without_it(run):
    shutil.rmtree(run / "multiscript/0/model")
    shutil.rmtree(run / "multiscript/0/checkpoints/12")
    untouched = shutil.copytree(run, run.with_name("untouched"))
    xlmindic("clean", "run")
    assert has_tokens(run, "multiscript") and not has_tokens(run, "uniscript")
    shutil.rmtree("data/corpus")
    for out in ("run", "untouched"):
        pretrain = ["pretrain", "study.toml", "--out", out]
        assert "resuming from step 8" in xlmindic(*pretrain, "--arm=multiscript").output
        xlmindic(*pretrain, "--arm=uniscript", "--set=pretrain_seeds=2")
    for model in ("multiscript/0/model", "uniscript/1/model"):
        assert files(run / model)["weights.safetensors"] == files(untouched / model)["weights.safetensors"]


def test_checkpoints_stay_where_they_were_asked_for_or_are_needed(run):
    edit(
        run / "multiscript/0/inputs.json", lambda record: record["settings"]["pretrain"].update(keep_every=8)
    )
    (run / "uniscript/0/model/weights.safetensors").write_bytes(b"damaged")
    # Kept by a keep_every that was set only while the run was resumed.
    shutil.copytree(run / "continued/0/checkpoints/8", run / "continued/0/checkpoints/3")
    assert "weights.safetensors is missing or damaged" in xlmindic("clean", "run").output
    assert [steps(run, arm) for arm in ("multiscript", "uniscript", "continued")] == [
        [8, 12],
        [8, 12],
        [3, 12],
    ]


def test_shards_stay_for_a_seed_not_begun_a_dropped_arm_and_where_their_text_is_gone(run):
    def change(record):
        record["study"]["arms"]["multiscript"]["pretrain_seeds"] = 2
        del record["study"]["arms"]["continued"]

    edit(run / "run.json", change)
    shutil.rmtree(run / "continued/0/model")
    shutil.rmtree(next(run.glob("_shared/corpus-*")))
    xlmindic("clean", "run")
    assert has_tokens(run, "uniscript")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(
            members=[each for each in archive if "_shared/corpus-" in each.name], filter="data"
        )
    xlmindic("clean", "run")
    assert [has_tokens(run, arm) for arm in ("multiscript", "uniscript", "continued")] == [True, False, True]
    assert steps(run, "continued") == [8, 12]


def test_shards_stay_while_an_arm_has_yet_to_name_its_own(run):
    folder = shards(run, "uniscript")
    shutil.rmtree(run / "uniscript")
    xlmindic("clean", "run")
    assert any(folder.rglob("*.tokens"))


@pytest.mark.parametrize("arm", ["uniscript", "of-another-study-file"])
def test_it_is_refused_while_a_job_runs(run, arm):
    with locks.locked(RunFolder(run).lock(f"arm-{arm}"), arm):
        before = files(run)
        with pytest.raises(XlmindicError, match=f"A job is working on the arm {arm}"):
            xlmindic("clean", "run")
        assert files(run) == before


def test_a_remote_run_loses_its_uncommitted_checkpoint_and_this_machine_s_copy(run, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setenv("XLMINDIC_CACHE", str(tmp_path / "cache"))
    put(run, "uniscript/0/checkpoints/13/state/d/x")
    shutil.rmtree(run / "_shared/locks")
    remote = UPath(f"memory://{tmp_path.name}/run")
    remote.fs.put(str(run), remote.path, recursive=True)
    idle, busy = (
        TokenCorpus.open(remote / "_shared" / shards(run, arm).name) for arm in ("uniscript", "continued")
    )
    with local_copies([idle], "uniscript"):
        assert any(copy_folder(idle).rglob("*.tokens"))
    with local_copies([busy], "continued"):
        assert "a job on another run is reading them" in xlmindic("clean", str(remote)).output
    assert (copy_folder(idle).exists(), copy_folder(busy).exists()) == (False, True)
    assert steps(remote, "uniscript") == [12]
    assert not has_tokens(remote, "uniscript")
    assert json.loads(xlmindic("status", str(remote), "--json").output)["done"]


def test_a_linked_folder_counts_for_status_and_is_not_cleaned(run):
    elsewhere = (run / "uniscript").rename(run.with_name("elsewhere"))
    (run / "uniscript").symlink_to(elsewhere)
    (run / "dangling").symlink_to("nowhere")
    before = files(elsewhere)
    xlmindic("clean", "run")
    assert files(elsewhere) == before
    assert steps(run, "multiscript") == [12]
    assert json.loads(xlmindic("status", "run", "--json").output)["done"]
