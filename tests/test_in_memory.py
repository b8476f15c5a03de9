"""Every function takes lists, Series, DataFrames and `datasets` objects."""

import datasets
import numpy as np
import pandas as pd
import pytest

import xlmindic
from tests.hub.checkpoints import bert
from xlmindic import XlmindicError

TEXTS = [f"{'कखगघ'[n % 4]} {'चछज'[n % 3]} {n}" for n in range(24)]
FRAME = pd.DataFrame({"id": range(24), "text": TEXTS, "label": ["a", "b"] * 12}, index=range(100, 124))
QUICK = {"seeds": 1, "steps": 2, "learning_rate": 1e-3, "floors": []}
FORMS = {
    "list": TEXTS,
    "array": np.array(TEXTS),
    "series": FRAME.text,
    "frame": FRAME,
    "dataset": datasets.Dataset.from_pandas(FRAME),
    "column": datasets.Dataset.from_pandas(FRAME)["text"],
    "records": FRAME.to_dict("records"),
    "columns": FRAME.to_dict("list"),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return xlmindic.load(bert(tmp_path_factory.mktemp("bert"), TEXTS))


@pytest.fixture(scope="module")
def tuned(model, tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned")
    task = datasets.DatasetDict(train=FORMS["dataset"].class_encode_column("label"), test=FORMS["dataset"])
    scores = xlmindic.evaluate(model, task, name="mine", out=out, languages=["hi"], keep_model=True, **QUICK)
    return scores, xlmindic.load(next(out.glob("*/**/mine"))), out


@pytest.mark.parametrize("given", FORMS.values(), ids=FORMS)
def test_texts_in_any_form_give_an_answer_for_each(model, tuned, given):
    assert list(xlmindic.transliterate(given)) == list(map(xlmindic.transliterate, TEXTS))
    assert np.array_equal(model.encode(given), model.encode(TEXTS))
    assert (labels := tuned[1].predict(given)) == tuned[1].predict(TEXTS) and len(labels) == 24


def test_a_series_keeps_its_index():
    assert xlmindic.transliterate(FRAME.text).index.equals(FRAME.index)


def test_a_task_in_any_form_gives_the_scores_of_its_files(model, tuned, tmp_path):
    scores, _, out = tuned
    assert scores[["task", "language", "examples"]].values.tolist() == [["mine", "hi", 24]]
    (tmp_path / "mine/hi").mkdir(parents=True)
    for split in ("train", "test"):
        FRAME.to_csv(tmp_path / f"mine/hi/{split}.csv", index=False)
    whole = pd.concat([FRAME.assign(split=split, language="Hindi") for split in ("train", "test")])
    for task in (tmp_path / "mine", {"hi": {"train": FRAME, "test": FORMS["records"]}}, whole):
        again = xlmindic.evaluate(model, task, name="mine", out=out, keep_model=True, **QUICK)
        pd.testing.assert_frame_equal(again, scores)
    pd.testing.assert_frame_equal(xlmindic.open_run(out).scores, scores)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_missing_value_names_its_row(model, tuned, tmp_path, missing):
    frame = FRAME.astype(object)
    frame.loc[103, "text"] = missing
    calls = [xlmindic.transliterate, model.encode, tuned[1].predict]
    for call, given in [(call, given) for call in calls for given in (frame, frame.text)] + [
        (lambda f: xlmindic.evaluate(model, {"hi": {"train": f, "test": FRAME}}, out=tmp_path), frame),
        (lambda f: xlmindic.audit(model, f, out=tmp_path), frame.assign(hi=frame.text, mr=TEXTS)),
        (lambda f: xlmindic.run_study({"languages": ["hi"], "corpus": f}, tmp_path), frame),
    ]:
        with pytest.raises(XlmindicError, match=r"row 103\b.*missing"):
            call(given)


def test_a_table_that_could_be_read_two_ways_is_refused(model, tuned, tmp_path):
    with pytest.raises(XlmindicError, match="Pass only the column"):
        tuned[1].predict(FRAME.assign(headline=[f"{text} और भी कुछ" for text in TEXTS]))
    with pytest.raises(XlmindicError, match="names no language"):
        xlmindic.evaluate(model, {"train": FRAME, "test": FRAME}, out=tmp_path)


def test_parallel_text_is_a_table_or_the_hubs_translations(model, tmp_path, no_drawing):
    columns = {"hi": TEXTS, "mr": TEXTS[::-1]}
    hub = datasets.Dataset.from_dict({"translation": pd.DataFrame(columns).to_dict("records")})
    first, second = (xlmindic.audit(model, data, out=tmp_path, resamples=100) for data in (columns, hub))
    pd.testing.assert_frame_equal(first, second)
    assert set(first.sentences) == {24}


def test_a_study_reads_its_corpus_and_task_from_memory_and_opens_again(tmp_path):
    corpus = {"hi": pd.Series([f"{a} {b}" for a in TEXTS for b in TEXTS])}
    study = {"languages": ["hi"], "corpus": corpus, "tasks": {"mine": {"train": FRAME, "test": FRAME}}}
    run = xlmindic.run_study(study, tmp_path, until="floors")
    assert set(run.floors.task) == {"mine"}
    xlmindic.run_study(study, tmp_path, until="corpus")
    assert len(list(tmp_path.glob("_shared/corpus-*"))) == 1
    pd.testing.assert_frame_equal(xlmindic.open_run(tmp_path).floors, run.floors)
    with pytest.raises(XlmindicError, match="holds no study"):
        xlmindic.open_run(tmp_path / "other")
