"""`xlmindic export` on a run that `xlmindic study` made."""

import json
import re
import statistics

import babel
import pytest
import transformers
from typer.testing import CliRunner

from tests.hub.stand_in import TOKEN, stand_in
from xlmindic.cli.main import app
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path, write_text
from xlmindic.hub.load import load_encoder
from xlmindic.store.models import resolve_model

STUDY = """
languages = ["hi", "bn"]
arms.uniscript.scheme = "iso15919"
floors = []
pretrain_seeds = 1
corpus = {{ held_out = 0.1, sources = [{{ path = "{folder}/{{language}}.txt" }}] }}
tokenizer.vocab_size = 300
model = {{ embedding_size = 8, hidden_size = 16, layers = 1 }}
pretrain = {{ steps = 2, batch_size = 8, sequence_length = 16, held_out_sequences = 8 }}
tasks.kinds = {{ path = "{folder}/kinds", seeds = 2, steps = 2, batch_size = 8, keep_model = true }}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory, command):
    folder = tmp_path_factory.mktemp("study")
    for code in ("hi", "bn"):
        locale = babel.Locale(code)
        rows = [(name, "country") for name in locale.territories.values()]
        rows += [(name, "language") for name in locale.languages.values()]
        (folder / f"{code}.txt").write_text("\n".join(name for name, _ in rows))
        (folder / "kinds" / code).mkdir(parents=True)
        for start, split in enumerate(("train", "dev", "test")):
            lines = (json.dumps({"text": text, "label": label}) for text, label in rows[start::20])
            (folder / "kinds" / code / f"{split}.jsonl").write_text("\n".join(lines))
    (folder / "tiny.toml").write_text(STUDY.format(folder=folder))
    result = command("study", folder / "tiny.toml", "--out", folder / "run", "--until", "evaluate")
    assert result.returncode == 0, result.stderr
    return folder / "run"


def export(run, to, *arguments):
    words = ["export", run, "--arm", "uniscript", "--to", to, *arguments]
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_export_and_push(run, tmp_path, monkeypatch):
    with stand_in(monkeypatch, tmp_path) as hub:
        result = export(run, tmp_path / "out", "--push", "tiny")
    written = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert (hub.files, hub.private) == ({"me/tiny": written}, {"me/tiny": True})
    assert TOKEN not in result.output and not any(TOKEN.encode() in content for content in written.values())
    assert re.search(r"hi +\d+ +\d+", result.stdout) and re.search(r"bn +\d+ +\d+", result.stdout)

    card = written["README.md"].decode()
    assert "name = 'me/tiny'" in card and "| scheme: iso15919 | 1 |" in card and "| steps | 2 |" in card
    assert str(run.parent) not in card
    results = [
        json.loads(path.read_text()) for path in run.glob("uniscript/0/tasks/kinds/*/all/*/result.json")
    ]
    mean = statistics.mean(result["test"]["bn"]["accuracy"]["value"] for result in results)
    assert f"| kinds | bn | accuracy | {100 * mean:.1f} ± " in card

    trained, loaded = resolve_model(str(run / "uniscript")), load_encoder(str(tmp_path / "out"))
    assert {name: array.tobytes() for name, array in loaded.weights.items()} == {
        name: array.tobytes() for name, array in trained.weights.items()
    }


def test_a_task_model_predicts_what_the_evaluation_did(run, tmp_path):
    export(run, tmp_path, "--task", "kinds")
    seed = re.search(r"This is seed (\d)", (tmp_path / "README.md").read_text())[1]
    [saved] = run.glob(f"uniscript/0/tasks/kinds/*/all/seed-{seed}/result.json")
    rows = list(map(json.loads, (run.parent / "kinds/bn/test.jsonl").read_text().splitlines()))
    found = transformers.pipeline("text-classification", model=str(tmp_path))([row["text"] for row in rows])
    accuracy = statistics.mean(each["label"] == row["label"] for each, row in zip(found, rows, strict=True))
    assert accuracy == pytest.approx(json.loads(saved.read_text())["test"]["bn"]["accuracy"]["value"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--arm", "uniscrpt"], "Did you mean 'uniscript'"),
        (["--seed", "1"], "no finished model"),
        (["--task", "kind"], "Did you mean 'kinds'"),
        (["--public"], "Add --push"),
        (["--language", "hi"], "Add --task"),
    ],
)
def test_a_wrong_choice_writes_nothing(run, tmp_path, arguments, message):
    with pytest.raises(XlmindicError, match=message):
        export(run, tmp_path / "out", *arguments)
    assert not (tmp_path / "out").exists()


def test_the_token_is_checked_before_the_run_is_read(tmp_path, monkeypatch):
    with stand_in(monkeypatch, tmp_path) as hub, pytest.raises(XlmindicError, match="only read"):
        hub.role = "read"
        export(tmp_path / "no-run", tmp_path / "out", "--push", "tiny")


def test_a_folder_is_replaced_only_when_asked(run):
    write_text(readme := as_path("memory://exported/README.md"), "mine")
    with pytest.raises(XlmindicError, match="--overwrite"):
        export(run, readme.parent)
    assert readme.read_text() == "mine"
    export(run, readme.parent, "--overwrite")
    assert "fill-mask" in readme.read_text() and (readme.parent / "model.safetensors").exists()
