"""What a study and `evaluate` do unasked, so that their numbers can be published."""

import json
import shutil

import pandas as pd
import pytest

import xlmindic
from tests.small_study import arms_of, missing, no_training, run_here, save_encoder, write_study
from xlmindic.core.errors import XlmindicError
from xlmindic.ops.status import read_status
from xlmindic.store.folder import RunFolder
from xlmindic.tasks.evaluate import as_read

QUICK = {"seeds": 1, "steps": 2, "learning_rate": 1e-3, "max_length": 16, "floors": []}
LONG = "यह वाक्य इतना लंबा है कि किसी भी संग्रह में संयोग से नहीं मिल सकता"


@pytest.fixture
def folder(finished_study, tmp_path, monkeypatch, no_drawing):
    shutil.copytree(finished_study, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def add_lines(path, lines):
    path.write_text(path.read_text("utf-8") + "".join(f"{line}\n" for line in lines), "utf-8")


def right_answers(folder):
    settings = json.loads((folder / "latest.json").read_text())["settings"]
    rows = pd.read_json(folder / settings / "all/seed-0/predictions.jsonl", lines=True).query(
        "language == 'hi'"
    )
    return (rows.label == rows.prediction).to_numpy()


def test_the_headline_leaves_out_what_was_trained_on_and_the_whole_split_stands_beside_it(folder):
    hindi = folder / "data/tasks/kinds/hi"
    unseen = len((hindi / "test.tsv").read_text("utf-8").splitlines()) - 1
    add_lines(hindi / "test.tsv", (hindi / "train.tsv").read_text("utf-8").splitlines()[1:41])
    with no_training(but="tasks.floors._trained"):
        result = xlmindic.run_study("study.toml", "run")
    right = right_answers(folder / "run/uniscript/0/tasks/kinds")
    row = result.scores.query("arm == 'uniscript' and language == 'hi' and seed == 0").iloc[0]
    assert (row.examples, row.unseen_examples) == (unseen + 40, unseen)
    assert [row.value, row.published_value] == pytest.approx([right[:unseen].mean(), right.mean()])
    floors = result.floors.query("language == 'hi'")
    assert set(floors.unseen_examples) == {unseen}
    assert (floors.query("floor == 'ngrams'").eval("published_value - value") > 0.1).all()
    whole = f"{100 * result.comparison.set_index('language').published_mean['hi']:.2f}"
    [line] = [
        each
        for each in (folder / "run/tables/table2.tex").read_text().splitlines()
        if "uniscript, whole" in each
    ]
    assert whole in line
    card = (xlmindic.export("run/uniscript", folder / "private/model") / "README.md").read_text("utf-8")
    assert "whole split" in card and f"{float(whole):.1f} |" in card and "private" not in card
    assert (
        xlmindic.compare(result.scores, "multiscript").delta_low.tolist()
        == result.comparison.delta_low.tolist()
    )


@pytest.mark.slow
def test_a_long_test_text_in_one_arms_corpus_is_left_out_for_every_arm(folder):
    add_lines(folder / "data/tasks/kinds/hi/test.tsv", [f"{LONG}\tcity"])
    shutil.copytree(folder / "data", folder / "leaky")
    add_lines(folder / "leaky/corpus/hi.txt", [f"{LONG} {at}" for at in "कखगघ"])
    run_here("arms.multiscript={}", "arms.leaky.data=leaky", "floors=ngrams", until="evaluate")
    left_out = pd.read_csv("run/scores.csv").assign(out=lambda s: s.examples - s.unseen_examples)
    assert left_out.groupby(["language", "arm"]).out.max().tolist() == [0, 0, 0, 0, 1, 1]


def test_the_arms_read_the_same_part_of_each_text_also_when_one_is_run_alone(folder):
    first, second = (
        as_read(arm.encoder(300), arm.tasks[0].with_settings(max_length=8)) for arm in arms_of("run")
    )
    assert first.splits == second.splits != arms_of("run")[0].tasks[0].splits
    run_here("tasks.kinds.max_length=8", "floors=[]", out="alone", arm="uniscript", until="evaluate")
    [settings] = (folder / "alone/uniscript/0/tasks/kinds").glob("*/settings.json")
    assert json.loads(settings.read_text())["trained_on"] == first.trained_on


def test_a_published_model_is_normalised_and_reads_as_much_behind_a_scheme(folder):
    save_encoder(folder / "published", max_length=64)
    keys = ["model={start_from='published'}", "pretrain={steps=0, sequence_length=32}"]
    spelt = [
        [arm.start.tokenizer.encode([text]) for text in ("भारत", "भार\u200dत")]
        for arm in arms_of("new", *keys)
    ]
    assert all(one == other for one, other in spelt)
    assert arms_of("new", *keys, "normalise=false")[0].start.tokenizer.pipeline is None
    rows = "".join(f"{'भारत ' * words}\t{'ab'[words % 2]}\n" for words in range(1, 21))
    for split in ("train", "test"):
        (folder / "long/hi").mkdir(parents=True, exist_ok=True)
        (folder / f"long/hi/{split}.tsv").write_text(f"text\tlabel\n{rows}", "utf-8")
    written, romanised, each_for_itself = (
        xlmindic.evaluate("published", "long/", out="results", **QUICK, **keys).truncated[0]
        for keys in ({}, {"scheme": "cipher"}, {"scheme": "cipher", "same_text": False})
    )
    assert 0 < written == romanised != each_for_itself


def test_no_row_of_scores_is_lost_or_replaced_in_silence(folder, capsys):
    def evaluate(model, **more):
        xlmindic.evaluate(model, "data/tasks/kinds", out="results", **QUICK | more)
        return pd.read_csv("results/scores.csv").groupby("arm").language.agg(" ".join).to_dict()

    assert evaluate("run/uniscript") == evaluate("run/uniscript") == {"uniscript": "bn gu hi"}
    assert "replaced" not in capsys.readouterr().err
    assert evaluate("run/uniscript", languages=["bn"], steps=20) == {"uniscript": "gu hi bn"}
    assert "1 earlier score(s) of uniscript on kinds in bn are replaced" in capsys.readouterr().err
    run_here("pretrain.steps=2", out="second", arm="uniscript", until="pretrain")
    assert evaluate("second/uniscript") == {"second/uniscript": "bn gu hi", "uniscript": "gu hi bn"}
    shutil.move("run", "moved")
    assert set(evaluate("moved/uniscript")) == {"second/uniscript", "uniscript"}


def test_a_studys_outputs_are_its_own_and_a_result_stays_as_it_was(folder):
    first, report = xlmindic.run_study("study.toml", "run"), (folder / "run/report.html").read_bytes()
    with pytest.raises(XlmindicError, match="holds a study"):
        xlmindic.compare("run/scores.csv", "uniscript", out="run")
    with pytest.raises(XlmindicError, match="holds a study"):
        xlmindic.evaluate("run/uniscript", "data/tasks/kinds", out="run")
    assert first.report.read_bytes() == report
    second = xlmindic.run_study("study.toml", "run", overrides=["baseline=uniscript"])
    assert (set(first.comparison.arm), set(second.comparison.arm)) == ({"uniscript"}, {"multiscript"})
    with pytest.raises(XlmindicError, match="A later call has replaced"):
        first.report.read_text()


@pytest.mark.slow
def test_a_task_with_no_rate_is_searched_by_the_model_and_the_floor_has_its_own_search(folder, capsys):
    keys = ["tasks.kinds={seeds=2, steps=4, max_length=16}"]
    run_here(*keys)
    assert "edge of the grid" not in capsys.readouterr().err + (folder / "run/report.html").read_text("utf-8")
    assert (
        pd.read_csv("run/search.csv").groupby("arm").chosen.agg(["size", "sum"]).values.tolist()
        == [[2, 1]] * 2
    )
    assert len(list(folder.glob("run/uniscript/0/tasks/kinds/*/all/trial-*.json"))) == 2
    assert missing(*keys) == [] and read_status(RunFolder("run")).done
    run_here("tasks.kinds.tune_floors=true", "tasks.kinds.learning_rate=1e-9", until="evaluate")
    [recipe] = set(pd.read_csv("run/floors.csv").query("floor == 'untrained' and arm == 'uniscript'").recipe)
    assert " learning_rate=0.001 " in recipe and "embedding_learning_rate_grid" in recipe


def test_a_seed_that_gives_one_class_is_named(folder, capsys):
    rows = "".join(f"{'देश ' * at}\t{'rare' if at == 3 else 'usual'}\n" for at in range(1, 30))
    for split in ("train", "dev", "test"):
        (folder / f"skewed/hi/{split}.tsv").parent.mkdir(parents=True, exist_ok=True)
        (folder / f"skewed/hi/{split}.tsv").write_text(f"text\tlabel\n{rows}", "utf-8")
    xlmindic.evaluate("run/uniscript", "skewed/", out="results", **QUICK | {"steps": 30})
    said = " ".join(capsys.readouterr().err.split())
    assert "1 run(s) of uniscript predict one class" in said and "skewed hi (0 of 29)" in said


def test_two_lines_are_a_study_whose_choices_are_told_and_kept(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_study(tmp_path))
    table = {"languages": ["hi", "bn", "gu"], "data": "data"}
    monkeypatch.setattr("xlmindic.study.forecast._LEAST_FLOPS", 0)
    monkeypatch.setattr("xlmindic.study.pretraining._pretrain", lambda *_: pytest.fail("it has begun"))
    with pytest.raises(pytest.fail.Exception, match="it has begun"):
        xlmindic.run_study(table, "run")
    said = " ".join(capsys.readouterr().err.split())
    for words in (
        "tokenizer.vocab_size = 500",
        "pretrain.steps = 200",
        "has no test scores",
        "will read the text",
    ):
        assert words in said
    assert "On this machine, expect roughly" in said
    add_lines(tmp_path / "data/corpus/hi.txt", [f"{LONG} {at}" for at in range(9000)])
    for overwrite, size in ((False, 500), (True, 2500)):
        xlmindic.run_study(table, "run", until="corpus", overwrite=overwrite)
        assert f"tokenizer.vocab_size = {size}," in " ".join(capsys.readouterr().err.split())


def test_a_chosen_vocabulary_gives_way_to_the_text_and_a_given_one_is_refused(tmp_path, monkeypatch, capsys):
    (tmp_path / "data/corpus").mkdir(parents=True)
    (tmp_path / "data/corpus/hi.txt").write_text("".join(f"भारत देश {at}\n" for at in range(99)), "utf-8")
    monkeypatch.chdir(tmp_path)
    xlmindic.run_study({"languages": "hi", "data": "data"}, "run", until="tokenizer")
    assert "cannot have 500 pieces" in " ".join(capsys.readouterr().err.split())
    with pytest.raises(XlmindicError, match="vocab_size is 600"):
        xlmindic.run_study({"languages": "hi", "data": "data", "tokenizer": {"vocab_size": 600}}, "run")


def test_a_key_with_no_effect_is_refused_only_in_a_new_run(second_release, no_drawing):
    idle = ["arms.idle={model={start_from='run/uniscript', layers=9}, pretrain={steps=0}}"]
    with pytest.raises(XlmindicError, match=r"arms\.idle\.model\.layers has no effect"):
        xlmindic.run_study("study.toml", "new", overrides=idle, until="corpus")
    assert xlmindic.run_study("study.toml", "run", overrides=idle, until="corpus")
