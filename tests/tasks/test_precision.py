import dataclasses

import numpy as np
import pytest

from tests.tiny import product_precisions, tiny_pretrained
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path
from xlmindic.stats.comparison import compare
from xlmindic.stats.scores import Score, read_scores, update_scores
from xlmindic.tasks import evaluate as evaluation
from xlmindic.tasks import finetune
from xlmindic.tasks.evaluate import evaluate
from xlmindic.tasks.finetune import FineTuning
from xlmindic.tasks.store import Evaluation

MODEL = tiny_pretrained(layers=1, dropout=0.05)


def changed(task, **keys):
    return dataclasses.replace(task, config=dataclasses.replace(task.config, **keys))


def precisions(scores):
    return [score.precision for score in scores if score.language == "hi"]


@pytest.fixture
def trained(monkeypatch):
    """The seeds that are fine-tuned from now on, with their precision."""
    run, done = FineTuning.run, []

    def watched(tuning, seeds, advance):
        done.extend((seed, tuning.training.network.compute.dtype) for seed in seeds)
        return run(tuning, seeds, advance)

    monkeypatch.setattr(FineTuning, "run", watched)
    return done


def test_auto_goes_on_in_the_precision_that_it_began_in(toy_task, tmp_path, monkeypatch, trained):
    task = toy_task()
    with monkeypatch.context() as accelerator:
        accelerator.setattr(evaluation, "fastest_dtype", lambda: "bfloat16")
        scores = evaluate(MODEL, task, tmp_path, "arm")
    assert min(score.value for score in scores) > 0.9
    narrow = Evaluation.latest(tmp_path).result("all", 0).read()
    assert evaluate(MODEL, task, tmp_path, "arm") == scores
    assert precisions(evaluate(MODEL, changed(task, seeds=2), tmp_path, "arm")) == ["bfloat16"] * 2
    assert precisions(evaluate(MODEL, changed(task, precision="float32"), tmp_path, "arm")) == ["float32"]
    wide = Evaluation.latest(tmp_path).result("all", 0).read()
    assert 0 < abs(narrow["history"][0]["loss"] / wide["history"][0]["loss"] - 1) < 0.02
    assert precisions(evaluate(MODEL, changed(task, precision="bfloat16"), tmp_path, "arm")) == ["bfloat16"]
    assert trained == [(0, "bfloat16"), (1, "bfloat16"), (0, "float32")]


def test_seeds_that_record_no_precision_are_found_and_not_redone(toy_task, tmp_path, trained, capsys):
    task = toy_task()
    evaluate(MODEL, task, tmp_path, "arm")
    saved = Evaluation.latest(tmp_path)
    settings, result = saved.record.read(), saved.result("all", 0).read()
    del result["precision"]
    saved.result("all", 0).write(**result)
    first = {key: settings[key] for key in ("model", "pretrain_seed", "config", "fits", "notes")}
    first["task"] = {key: settings[key] for key in ("kind", "protocol", "train_languages", "method")}
    first["task"]["data"] = task.data
    saved.record.write(**first, recipe=saved.recipe, version=1)
    saved.folder.rename(as_path(tmp_path) / "0101bb8a06a32c93")  # the name that the first release gave it

    assert precisions(evaluate(MODEL, task, tmp_path, "arm")) == [""]
    assert "warning" not in capsys.readouterr().err
    assert precisions(evaluate(MODEL, changed(task, seeds=2), tmp_path, "arm")) == ["", "float32"]
    assert "record no precision" in capsys.readouterr().err
    assert trained == [(0, "float32"), (1, "float32")]


@pytest.mark.parametrize("kind", ["classification", "multiple_choice", "tagging"])
def test_float32_asks_for_float32_in_every_product(toy_task, tmp_path, monkeypatch, kind):
    step, found = finetune._step, set()

    def lowered(*arguments):
        found.update(product_precisions(step.lower(*arguments)))
        raise InterruptedError

    monkeypatch.setattr(finetune, "_step", lowered)
    with pytest.raises(InterruptedError):
        evaluate(MODEL, toy_task(kind, precision="float32"), tmp_path, "arm")
    assert found == {("f32", "HIGHEST")}


def sample(arm, *precisions):
    values = np.linspace(0.5, 0.6, len(precisions))
    return [Score(arm, "t", "hi", "accuracy", n, 0, values[n], precision=p) for n, p in enumerate(precisions)]


def test_compare_never_pools_precisions_and_notes_a_difference_between_arms():
    base = sample("a", "float32", "float32")
    assert not compare(base + sample("b", "float32", "float32"), "a").notes
    assert "a in float32, b in bfloat16" in compare(base + sample("b", "bfloat16", "bfloat16"), "a").notes[0]
    assert "record no precision" in compare(base + sample("b", "", "float32"), "a").notes[0]
    with pytest.raises(XlmindicError, match="not one sample"):
        compare(base + sample("b", "bfloat16", "float32"), "a")


def test_a_scores_file_without_the_column_is_added_to(tmp_path):
    path = tmp_path / "scores.csv"
    header = "arm,task,language,metric,pretrain_seed,seed,value,protocol,split,chance,examples,truncated"
    path.write_text(f"{header},overlap,outcomes\nold,t,hi,accuracy,0,0,0.5,,test,,,,,\n")
    update_scores(path, sample("new", "bfloat16"))
    assert [(score.arm, score.precision) for score in read_scores([path])] == [
        ("old", ""),
        ("new", "bfloat16"),
    ]


def test_anothers_precision_column_may_be_the_metric(tmp_path):
    (path := tmp_path / "theirs.csv").write_text(
        "arm,task,language,metric,seed,value,precision\na,t,hi,f1,0,0.5,0.7\n"
    )
    assert read_scores([path])[0].precision == ""
