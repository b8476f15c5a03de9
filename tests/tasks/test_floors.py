"""The n-gram floor, against scikit-learn's own pipeline where there is one."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

import xlmindic
from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.stats.floors import FloorScore, update_floors
from xlmindic.tasks import floors
from xlmindic.tasks.load import load_task
from xlmindic.tasks.ngrams import Ngrams
from xlmindic.text.pipeline import Pipeline

TEXTS = st.lists(st.text("aB कली\t", max_size=12), min_size=1, max_size=5)


def floor(task, folder):
    return floors.ngram_floor(task, Pipeline(), folder, "arm")


@settings(max_examples=30)
@given(TEXTS, TEXTS)
def test_the_vectors_are_scikit_learns_of_the_arms_text(known, texts):
    known, pipeline = [*known, "कला"], Pipeline(["iso15919"])
    theirs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    expected = theirs.fit(map(pipeline, known)).transform(map(pipeline, texts))
    found = Ngrams(pipeline, known).vectors(texts)
    np.testing.assert_allclose((found @ found.T).toarray(), (expected @ expected.T).toarray(), atol=1e-5)


@pytest.mark.parametrize("kind", ["classification", "tagging", "multiple_choice", "pairs"])
@pytest.mark.parametrize("protocol", ["multilingual", "per_language"])
def test_it_learns_a_task_that_one_word_gives_away(toy_task, tmp_path, kind, protocol):
    scores = floor(toy_task(kind, protocol=protocol), tmp_path)
    assert {(s.language, s.value, s.examples, s.protocol) for s in scores} == {
        (code, 1, 37, protocol) for code in ("hi", "bn")
    }
    assert all(score.chance < 0.7 for score in scores)


def test_a_tagger_reads_the_neighbours(write_task, tmp_path):
    rows = [
        {"tokens": [cue, f"w{n}", "now"], "tags": ["O", tag, "O"]}
        for n in range(40)
        for cue, tag in (("mister", "B-PER"), ("inside", "B-LOC"))
    ]
    path = write_task({"en/train.jsonl": rows[:60], "en/test.jsonl": rows[60:]})
    assert floor(load_task("t", TaskConfig(path=path), None, None), tmp_path)[0].value == 1


def test_cloze_takes_the_option_most_like_the_text_and_shares_ties(write_task, tmp_path):
    rows = [
        {"text": "rivers and <MASK>", "options": ["river", "oak"], "label": "river"},
        {"text": "rivers and <MASK>", "options": ["river", "oak"], "label": "oak"},
        {"text": "rivers and <MASK>", "options": ["oak", "elm", "fig", "yew"], "label": "oak"},
    ]
    [score] = floor(
        load_task("t", TaskConfig(path=write_task({"en/test.jsonl": rows})), None, None), tmp_path
    )
    assert (score.value, score.chance, score.protocol) == (1.25 / 3, 1.25 / 3, "no fine-tuning")


def test_the_test_set_has_no_say_in_its_settings(toy_task, tmp_path):
    task = toy_task()
    wrong = {
        c: own | {"test": [e._replace(labels=("x",)) for e in own["test"]]} for c, own in task.splits.items()
    }
    first, second = (floor(each, tmp_path)[0] for each in (task, dataclasses.replace(task, splits=wrong)))
    assert (first.recipe, first.value, second.value) == (second.recipe, 1, 0)


@pytest.mark.parametrize(("limit", "value"), [("_SEARCH_CHARACTERS", 100), ("_SEARCH_WORK", 1)])
def test_a_large_task_is_searched_on_a_sample_and_learnt_whole(toy_task, tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(floors, limit, value)
    score = floor(toy_task(), tmp_path)[0]
    assert score.recipe.endswith("train_examples=150") and score.value == 1


def test_a_file_of_floors_is_added_to_and_a_foreign_one_refused(tmp_path):
    def add(arm, value):
        update_floors(path, [FloorScore(arm, "t", "hi", "accuracy", None, None, value, floor="ngrams")])

    path = tmp_path / "floors.csv"
    add("=a", 0.1), add("b", 0.2), add("b", 0.3)
    assert [line.split(",")[:7:6] for line in path.read_text().splitlines()[1:]] == [
        ["'=a", "0.1"],
        ["b", "0.3"],
    ]
    path.write_text("storey,height\n")
    with pytest.raises(XlmindicError, match="other columns"):
        add("b", 0.4)


def test_one_script_lifts_the_built_in_floor_past_45_percent(tmp_path):
    found = xlmindic.run_study(out=tmp_path, until="floors").floors.groupby("arm").value.mean()
    assert found["uniscript"] > 0.45 > found["multiscript"]


@pytest.mark.slow
def test_it_reaches_71_percent_on_sib200(real_data, tmp_path):
    task = load_task("sib200", TaskConfig(), ["hi", "mr", "bn", "as", "gu", "pa", "or"], str(real_data))
    assert np.mean([score.value for score in floor(task, tmp_path)]) >= 0.71


@pytest.mark.slow
def test_it_learns_from_all_of_the_news(real_data, tmp_path):
    task = load_task("news", TaskConfig(), None, str(real_data))
    assert np.mean([score.value for score in floor(task, tmp_path)]) >= 0.78
