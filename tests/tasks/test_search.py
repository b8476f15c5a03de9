"""Settings that are chosen on dev, and the one model that is kept."""

import pytest

from tests.tiny import tiny_pretrained
from xlmindic.config.evaluation import TaskConfig
from xlmindic.config.schema import build
from xlmindic.core.errors import XlmindicError
from xlmindic.stats.comparison import compare
from xlmindic.stats.scores import Score
from xlmindic.tasks import evaluate as evaluation
from xlmindic.tasks.evaluate import dev_score, evaluate, saved_scores
from xlmindic.tasks.kept import load_finetuned
from xlmindic.tasks.search import Search
from xlmindic.tasks.store import Evaluation, latest_search

MODEL = tiny_pretrained(layers=1)


def test_only_the_best_on_dev_is_scored_on_test(toy_task, tmp_path, monkeypatch, capsys):
    task = toy_task(learning_rate=(1e30, 5e-3, 1e-7))
    scores = evaluate(MODEL, task, folder := tmp_path / "toy", "arm")
    search = latest_search(folder)
    assert (search.chosen, search.dev[1:]) == ({"learning_rate": 5e-3}, [dev_score(folder), None])
    assert search.dev[0] < search.dev[1] and "edge of the grid" not in capsys.readouterr().err
    assert len(list(folder.glob("*/all/seed-*"))) == 1
    monkeypatch.setattr(evaluation, "FineTuning", None)  # nothing is trained again
    assert evaluate(MODEL, task, folder, "arm") == saved_scores(folder, "arm") == scores
    alone = evaluate(MODEL, toy_task(learning_rate=5e-3), folder, "arm")
    assert [score.value for score in alone] == [score.value for score in scores]
    assert latest_search(folder) is None


def test_a_choice_at_the_edge_is_warned_of_unless_nothing_lies_beyond():
    grid = {"learning_rate": [1, 2], "weight_decay": [0, 1], "pooling": ["first", "mean"]}
    [warning] = Search(grid, [0, 0, 0, None, 1, 1, 0, 0]).warnings("arm", "task")
    assert "learning_rate for arm is 2, the highest" in warning


def test_arms_that_chose_from_one_grid_were_tuned_alike():
    def notes(*recipes):
        scores = [Score(str(n), "t", "hi", "f1", 0, 0, 0.5, recipe=each) for n, each in enumerate(recipes)]
        return " ".join(compare(scores, "0").notes)

    assert "different settings" not in notes("epochs=1 epochs_grid=1|2", "epochs=2 epochs_grid=1|2")
    assert "epochs 1 against 1|2" in notes("epochs=1 epochs_grid=1|2", "epochs=1")


def test_lists_are_checked_value_by_value():
    assert build(TaskConfig, {"epochs": [3, 3], "pooling": ["Mean", "first"]}).grid == {
        "pooling": ("first", "mean")
    }
    many = list(range(1, 40))
    for table, message in [
        ({"epochs": []}, "empty list"),
        ({"learning_rate": [1e-3, -1]}, r"learning_rate\[1\]: -1 is out of range"),
        ({"epochs": many, "batch_size": many}, "1,521 settings"),
        ({"keep_model": "all"}, "not a choice"),
    ]:
        with pytest.raises(XlmindicError, match=message):
            build(TaskConfig, table)


def test_only_the_best_seeds_model_is_kept_whatever_came_before(toy_task, tmp_path):
    def kept(seeds, keep_model):
        evaluate(MODEL, toy_task(seeds=seeds, keep_model=keep_model), tmp_path, "arm")
        return sorted(int(path.parent.name[5:]) for path in tmp_path.glob("*/all/*/model.safetensors"))

    assert (kept(1, False), kept(1, "best")) == ([], [0])
    first = Evaluation.latest(tmp_path).result("all", 0)
    first.write(**first.read() | {"dev": 0.1})
    assert (kept(2, "best"), kept(3, "best"), load_finetuned(tmp_path).seed) == ([1], [1], 1)
    assert kept(4, False) == [1] and first.is_whole(model_kept=False)
