"""Bringing a pinned run up to date: it may be killed at any write, or not be able to write at all."""

import json
import shutil
from pathlib import Path

import pytest

import xlmindic
from tests.command import xlmindic as command
from tests.released.reading import assert_holds, costly_files, read_table
from tests.small_study import missing, no_training, run_here
from xlmindic.core.files import write_text

pytestmark = pytest.mark.usefixtures("no_drawing")


@pytest.fixture(params=["released_run", "second_release"])
def folder(request):
    request.getfixturevalue(request.param)
    return Path.cwd()


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_a_kill_at_any_write_of_the_migration_loses_nothing(folder, monkeypatch):
    before, scores = costly_files(folder), read_table(folder / "run/scores.csv")
    written = []

    def killing(path, text):
        """At the first write that no earlier attempt was killed at, as far as run.json's."""
        if "run.json" not in written and path.name not in written:
            written.append(path.name)
            path.with_name(f".{path.name}.01234567.partial").write_text(text[:9])
            raise Killed
        write_text(path, text)

    monkeypatch.setattr("xlmindic.core.done.write_text", killing)
    with no_training(but="tasks.floors._trained"):  # the first release had no floors
        while "run.json" not in written:
            with pytest.raises(Killed):
                run_here()
            assert (
                json.loads(command("status", "run", "--json").stdout)["arms"]["uniscript"]["stage"] == "done"
            )
        run_here()
    assert written[-2:] == ["defaults.json", "run.json"]
    assert costly_files(folder) == before and missing() == []
    assert_holds(folder / "run/scores.csv", scores, 1e-6)
    command("export", "run/uniscript", "--to", "again")
    for name in ("model", "checkpoints/12", "checkpoints/16"):
        shutil.rmtree(folder / "run/uniscript/0" / name, ignore_errors=True)
    resume = ("study", "study.toml", "--out", "run", "--arm", "uniscript", "--until", "pretrain")
    assert "resuming from step 8" in command(*resume).output


def test_reading_a_released_run_writes_nothing(folder):
    def files():
        return {path: path.stat().st_mtime_ns for path in (folder / "run").rglob("*")}

    before = files()
    assert json.loads(command("status", "run", "--json").stdout)["done"]
    assert "Would keep" in command("clean", "run", "--dry-run").output
    assert xlmindic.load("run/uniscript").encode("भारत").shape == (16,)
    command("export", "run/uniscript", "--to", "again")
    assert files() == before


def test_a_prepared_run_goes_on_without_its_sources(second_release):
    """As on a TPU, where its copies of the tasks and its tokenizer are found under their old names."""
    shutil.rmtree("data")
    with no_training(but="tasks.floors._trained"):
        run_here(until="evaluate")
    assert len(list(Path("run/_shared").glob("tokenizer-*"))) == 2


def test_a_corpus_that_was_misread_is_kept_with_its_models(released_run, capsys):
    hindi = Path("data/corpus/hi.txt")
    lines = hindi.read_text("utf-8").splitlines()
    hindi.write_text("".join(f"{number}\t{line}\n" for number, line in enumerate(lines, 1)), "utf-8")
    with no_training():
        run_here(until="pretrain")
    assert "misread" in capsys.readouterr().err
