import dataclasses
import json
from unittest import mock

import jax
import numpy as np
import pytest

from tests.tiny import HashTokenizer, tiny_pretrained
from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path
from xlmindic.tasks import finetune
from xlmindic.tasks.evaluate import dev_score, evaluate, saved_scores
from xlmindic.tasks.finetune import FineTuning, predict
from xlmindic.tasks.kept import keep_tokenizer, load_finetuned
from xlmindic.tasks.load import load_task
from xlmindic.tasks.store import Evaluation

MODEL = tiny_pretrained(layers=1, dropout=0.05)


def changed(task, **keys):
    return dataclasses.replace(task, config=dataclasses.replace(task.config, **keys))


def result(folder, seed=0, fit="all"):
    return Evaluation.latest(folder).result(fit, seed).read()


def losses(folder):
    return [tuple(check["loss"] for check in result(folder, seed)["history"]) for seed in range(3)]


@pytest.fixture(scope="module")
def sweep(toy_task):
    """Three seeds side by side, in a folder on an object store."""
    task = toy_task(seeds=3, keep_model=True)
    return task, "memory://sweep/toy", evaluate(MODEL, task, "memory://sweep/toy", "arm")


def test_classification_learns_and_reports_its_baseline(sweep):
    task, folder, scores = sweep
    assert [(s.language, s.seed) for s in scores] == [
        (code, seed) for code in ("bn", "hi") for seed in range(3)
    ]
    for score in scores:
        labels = [example.labels for example in task.splits[score.language]["test"]]
        assert score.chance == max(map(labels.count, labels)) / 37
        assert score.value > 0.9 > score.chance + 0.2
        assert (score.examples, score.truncated, score.protocol) == (37, 0, "multilingual")
    assert dev_score(folder) > 0.9


def test_the_kept_predictions_give_the_score_and_count_each_example_once(sweep):
    _, folder, scores = sweep
    lines = (
        Evaluation.latest(folder)
        .result("all", 0)
        .path.with_name("predictions.jsonl")
        .read_text()
        .splitlines()
    )
    rows = [row for row in map(json.loads, lines) if row["language"] == "bn"]
    assert [row["index"] for row in rows] == list(range(37))
    assert np.mean([row["label"] == row["prediction"] for row in rows]) == scores[0].value


def test_a_rerun_reads_no_weights(sweep):
    task, folder, scores = sweep
    unreadable = dataclasses.replace(MODEL, read_weights=lambda: pytest.fail("read the weights"))
    assert evaluate(unreadable, task, folder, "arm") == scores


def test_saved_scores_need_no_model_and_no_task(sweep):
    _, folder, scores = sweep
    assert saved_scores(folder, "arm") == scores
    saved = Evaluation.latest(folder)
    assert (saved.pretrained, saved.trained_on("bn")) == (MODEL.identity, ["bn", "hi"])


def test_an_interrupted_sweep_resumes_and_seeds_do_not_depend_on_their_company(sweep, tmp_path, monkeypatch):
    task, together, _ = sweep
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)
    monkeypatch.setattr(finetune, "threads", lambda config, tokens: 1)
    run, asked = FineTuning.run, []

    def cut_off(tuning, seeds, advance):
        asked.append(seeds)
        yield next(run(tuning, seeds, advance))
        if len(seeds) > 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(FineTuning, "run", cut_off)
    with pytest.raises(KeyboardInterrupt):
        evaluate(MODEL, changed(task, seeds=2), tmp_path, "arm")
    compiled = finetune._step._cache_size()
    evaluate(MODEL, changed(task, seeds=2), tmp_path, "arm")
    evaluate(MODEL, task, tmp_path, "arm")
    assert asked == [[0, 1], [1], [2]]
    np.testing.assert_allclose(losses(tmp_path), losses(together), rtol=0.02)
    assert len(set(losses(tmp_path))) == 3
    evaluate(tiny_pretrained(layers=1, dropout=0.05, seed=1), changed(task, seeds=1), tmp_path, "other")
    assert finetune._step._cache_size() == compiled


def test_seeds_on_threads_give_the_same_runs(sweep, tmp_path, monkeypatch):
    task, together, _ = sweep
    monkeypatch.setattr(jax, "local_device_count", lambda: 1)
    monkeypatch.setattr(finetune, "threads", lambda config, tokens: 3)
    evaluate(MODEL, task, tmp_path, "arm")
    np.testing.assert_allclose(losses(tmp_path), losses(together), rtol=0.02)


def test_other_settings_data_or_weights_never_reuse_a_seed(sweep, monkeypatch):
    task, folder, _ = sweep

    def refuse(*arguments):
        raise InterruptedError

    monkeypatch.setattr(FineTuning, "run", refuse)
    fewer = task.splits | {"hi": task.splits["hi"] | {"dev": task.splits["hi"]["dev"][1:]}}
    for model, other in [
        (MODEL, changed(task, learning_rate=1e-3)),
        (MODEL, changed(task, protocol="per_language")),
        (MODEL, dataclasses.replace(task, splits=fewer)),
        (dataclasses.replace(MODEL, identity="retrained"), task),
    ]:
        with pytest.raises(InterruptedError):
            evaluate(model, other, folder, "arm")
    assert result(folder)["test"]["hi"]["accuracy"]["examples"] == 37


def test_the_model_is_chosen_on_dev_alone(sweep, tmp_path):
    """With the dev labels swapped, the best step on dev is an early one, which is bad on test."""
    task, _, _ = sweep
    swap = {("sports",): ("health",), ("health",): ("sports",), ("travel",): ("sports",)}
    splits = {
        code: each | {"dev": [e._replace(labels=swap[e.labels]) for e in each["dev"]]}
        for code, each in task.splits.items()
    }
    scores = evaluate(MODEL, dataclasses.replace(task, splits=splits), tmp_path, "arm")
    saved = result(tmp_path)
    assert saved["dev"] == max(check["dev"] for check in saved["history"]) > saved["history"][-1]["dev"]
    assert saved["step"] < saved["steps"]
    assert np.mean([score.value for score in scores]) < 0.85


def test_a_kept_model_loads_with_its_labels(sweep):
    _, folder, _ = sweep
    kept = load_finetuned(folder)
    assert (kept.kind, kept.labels, kept.config) == (
        "classification",
        ("health", "sports", "travel"),
        MODEL.config,
    )
    assert kept.weights["classifier.kernel"].shape == (32, 3)
    assert result(folder, kept.seed)["dev"] == max(result(folder, seed)["dev"] for seed in range(3))
    with pytest.raises(XlmindicError, match="keep_model"):
        load_finetuned(folder, seed=7)


def test_a_kept_model_predicts_what_it_was_scored_on(sweep):
    task, folder, _ = sweep
    kept, examples = load_finetuned(folder), task.splits["hi"]["test"]
    model = dataclasses.replace(MODEL, read_weights=lambda: kept.weights)
    found = predict(
        model, task.kind, kept.labels, kept.recipe.max_length, [example.text for example in examples]
    )
    right = [(label,) == example.labels for label, example in zip(found, examples, strict=True)]
    assert np.mean(right) == next(score.value for score in kept.scores if score.language == "hi") > 0.9


def test_a_tokenizer_is_kept_only_when_asked_and_only_once(sweep):
    _, folder, _ = sweep
    tokenizer = mock.Mock(save=mock.Mock(side_effect=lambda path: HashTokenizer.record(path).write()))
    assert load_finetuned(folder).tokenizer_folder is None
    model = dataclasses.replace(tiny_pretrained(), tokenizer=tokenizer)
    keep_tokenizer(folder, model)
    keep_tokenizer(folder, model)
    tokenizer.save.assert_called_once_with(load_finetuned(folder).tokenizer_folder)


@pytest.mark.parametrize(("kind", "epochs"), [("tagging", 8), ("multiple_choice", 60)])
def test_the_other_kinds_learn(toy_task, tmp_path, kind, epochs):
    model = tiny_pretrained(layers=2)
    task = toy_task(kind, epochs=epochs, max_length=8, train_languages=("hi",))
    assert task.kind.name == kind
    scores = evaluate(model, task, tmp_path, "arm")
    assert {score.protocol for score in scores} == {"zero_shot from hi"}
    assert {score.language for score in scores} == {"bn", "hi"}
    assert all(score.value > 0.85 > score.chance + 0.35 for score in scores)


@pytest.mark.slow
def test_tagging_learns_wikiann(real_data, tmp_path):
    config = TaskConfig(languages=("hi",), seeds=1, epochs=3, batch_size=64, learning_rate=1e-2)
    model = tiny_pretrained(tokenizer=HashTokenizer(8006), layers=1)
    headline, _ = evaluate(model, load_task("wikiann", config, None, str(real_data)), tmp_path, "arm")
    assert (headline.metric, headline.chance) == ("entity_f1", 0)
    assert headline.value > 0.4
    assert headline.overlap > 300


def test_a_run_that_diverges_gives_a_message_and_no_score(sweep):
    task, _, _ = sweep
    broken = {name: array * np.nan for name, array in MODEL.weights.items()}
    with pytest.raises(XlmindicError, match="not finite"):
        evaluate(dataclasses.replace(MODEL, read_weights=lambda: broken), task, "memory://diverged", "arm")
    assert not list(as_path("memory://diverged").rglob("result.json"))


def test_a_tokenizer_that_is_not_the_models_is_refused(sweep, tmp_path):
    with pytest.raises(XlmindicError, match="token id"):
        evaluate(dataclasses.replace(MODEL, tokenizer=HashTokenizer(9006)), sweep[0], tmp_path, "arm")
