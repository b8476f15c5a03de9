"""After `--until tokenizer`, a job needs the run folder alone."""

import hashlib
import json
import shutil

import pytest

from tests.rehearsal.hub import Hub
from tests.small_study import LANGUAGES, STUDY, arms_of, run_here, save_encoder, write_study
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path, is_file
from xlmindic.store.folder import RunFolder

TABLE = "xlmindic/text/tables/iso9.toml"


def inputs(overrides, run):
    return [
        (
            arm.training_inputs,
            arm.parallel,
            [task.data for task in arm.tasks],
            arm.start and arm.start.weights.keys(),
        )
        for arm in arms_of(run, *overrides)
    ]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_study(tmp_path))
    monkeypatch.setattr("xlmindic.store.locks.HEARTBEAT_SECONDS", 0.05)
    return tmp_path


def test_local_files_are_copied_and_their_edits_still_count(folder, request):
    save_encoder(folder / "encoder")
    shutil.copy(request.config.rootpath / TABLE, "mine.toml")
    config = ("arms.own.scheme=mine.toml", "arms.started.model.start_from=./encoder")
    run = f"memory:/{folder}"
    run_here(*config, out=run, until="tokenizer")
    before = inputs(config, run)
    with (folder / "data/tasks/kinds/hi/test.tsv").open("a", encoding="utf-8") as file:
        file.write("नया\tcity\n")
    edited = inputs(config, run)
    run_here(*config, out=run, until="tokenizer")
    for name in ("data", "encoder"):
        shutil.rmtree(name)
    (folder / "mine.toml").unlink()
    assert inputs(config, run) == edited != before


def test_a_bad_input_stops_the_preparation_of_a_bucket_and_is_named_for_a_local_run(folder, capsys):
    config, remote = "tasks.kinds.path=nowhere", RunFolder(f"memory:/{folder}")
    with pytest.raises(XlmindicError, match="nowhere"):
        run_here(config, out=remote.path, until="tokenizer")
    assert not remote.path.exists()
    run_here(config, until="tokenizer", arm="multiscript")
    assert "cannot run yet: nowhere" in capsys.readouterr().err
    assert not RunFolder("run").prepared.is_done()


def test_an_outage_is_not_taken_for_a_missing_file(monkeypatch):
    path = as_path("memory://outage/run.json")
    monkeypatch.setattr(type(path.fs), "info", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        is_file(path)


def subsets(files):
    """A data set from {subset: {split: rows}}."""
    configs = [
        {
            "config_name": name,
            "data_files": [{"split": split, "path": f"{name}/{split}.jsonl"} for split in own],
        }
        for name, own in files.items()
    ]
    return {"README.md": f"---\nconfigs: {json.dumps(configs)}\n---\n".encode()} | {
        f"{name}/{split}.jsonl": "".join(json.dumps(row) + "\n" for row in rows).encode()
        for name, own in files.items()
        for split, rows in own.items()
    }


@pytest.mark.slow
def test_hub_inputs_are_pinned_and_never_asked_for_again(folder, command):
    def lines(name):
        return (folder / "data" / name).read_text("utf-8").splitlines()

    def task(code, split):
        return [
            dict(zip(("text", "label"), line.split("\t"), strict=True))
            for line in lines(f"tasks/kinds/{code}/{split}.tsv")[1:]
        ]

    text = {code: {"train": [{"text": line} for line in lines(f"corpus/{code}.txt")]} for code in LANGUAGES}
    kinds = {code: {split: task(code, split) for split in ("train", "test")} for code in LANGUAGES}
    flores = {
        name: {"devtest": [{"id": n, "text": row["text"]} for n, row in enumerate(kinds[code]["test"])]}
        for code, name in zip(LANGUAGES, ("ben_Beng", "guj_Gujr", "hin_Deva"), strict=True)
    }
    settings = STUDY.replace('data = "data"', 'corpus.sources = [{hub = "our/text", subset = "{language}"}]')
    settings = settings.replace("seeds = 2", 'seeds = 1, dataset = "our/kinds"').replace(
        '"names"', '"flores"'
    )
    (folder / "study.toml").write_text(settings + "arms.only = {}\n")
    arguments = ["study", "study.toml", "--out", "run", "--set", "pretrain.steps=2"]
    with Hub() as hub:
        commits = {
            hub.commit(name, subsets(files))
            for name, files in (
                ("our/text", text),
                ("our/kinds", kinds),
                ("openlanguagedata/flores_plus", flores),
            )
        }
        env = hub.environment() | {"HF_HOME": str(folder / "hf"), "XLMINDIC_CACHE": str(folder / "cache")}
        assert (first := command(*arguments, "--until", "corpus", cwd=folder, env=env)).returncode == 0, (
            first.stderr
        )
        hub.commit("our/text", subsets({code: {"train": [{"text": "?"}]} for code in LANGUAGES}))
        shutil.rmtree(next((folder / "run/_shared").glob("corpus-*")))
        result = command(*arguments, "--until", "tokenizer", cwd=folder, env=env)
        assert result.returncode == 0, result.stderr
    pins = (folder / "run/_shared/inputs").glob("revision-*/input.json")
    assert {json.loads(path.read_text())["content"]["commit"] for path in pins} == commits
    prepared = json.loads((folder / "run/_shared/prepared.json").read_text())
    assert prepared["study_sha256"] == hashlib.sha256((folder / "study.toml").read_bytes()).hexdigest()
    assert (prepared["overrides"], prepared["unprepared_arms"]) == (["pretrain.steps=2"], [])
    shards = list((folder / "run/_shared").glob("shards-*/*/*"))
    assert prepared["arms"] == {"only": {"shard_bytes": sum(path.stat().st_size for path in shards)}}
    for name in ("hf", "cache", "data"):
        shutil.rmtree(folder / name)
    result = command(*arguments, cwd=folder, env=env)
    assert result.returncode == 0 and "warning: using" not in result.stderr, result.stderr
    assert (folder / "run/report.html").exists() and not (folder / "hf").exists()


def test_a_task_that_arms_tune_otherwise_is_described_once(folder, capsys):
    arms_of("run", "arms.slow.tasks.kinds.learning_rate=1e-6")
    assert capsys.readouterr().err.count("kinds: read as classification.") == 1
