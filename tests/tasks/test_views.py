import numpy as np
import pytest
import scipy.stats

from xlmindic import XlmindicError
from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.checksums import fingerprint
from xlmindic.stats.examples import Counts, Influence
from xlmindic.stats.scores import Score
from xlmindic.stats.views import View, losses
from xlmindic.tasks.load import load_task
from xlmindic.tasks.views import with_views

CONTEXT = "नेपाल में, भारतीय लोग। भारत की राजधानी दिल्ली है।"
ROWS = {
    "classification": [{"text": "भारत देश", "label": "a"}, {"text": "हिन्दी भाषा", "label": "b"}],
    "pairs": [{"premise": "भारत", "hypothesis": "देश", "label": label} for label in "ab"],
    "tagging": [{"tokens": ["भारत", "की", "१२", "।"], "tags": ["B-LOC", "O", "O", "O"]}],
    "multiple_choice": [{"text": "भारत", "options": ["कि", "की", "कि़", "की़"], "label": "की"}],
    "cloze": [{"text": "भारत <mask> राजधानी", "options": ["की", "से"], "label": "की"}],
    "retrieval": [{"text": "भारत", "translation": "India"}, {"text": "नेपाल", "translation": "Nepal"}],
    "question_answering": [
        {"context": CONTEXT, "question": "कहाँ?", "answers": [{"text": text, "answer_start": start}]}
        for text, start in (
            ("भारत", CONTEXT.rindex("भारत")),
            ("भारत", CONTEXT.index("भारत")),
            ("में, भारतीय", 6),
        )
    ],
}


def viewed(write_task, kind, *views, **keys):
    folder = write_task({f"hi/{split}.jsonl": ROWS[kind] for split in ("train", "dev", "test")})
    return with_views(load_task("task", TaskConfig(path=folder, kind=kind, views=views, **keys), None, None))


@pytest.mark.parametrize("kind", ROWS)
def test_a_drawn_view_has_the_same_examples_with_their_answers_in_place(write_task, kind):
    task = viewed(write_task, kind, "Romanized", "mixed")
    assert [view.title for view in task.views.values()] == ["task (romanised, drawn)", "task (mixed, drawn)"]
    test, romanised, mixed = (task.splits[code]["test"] for code in ("hi", *task.views))
    assert all(text.isascii() for example in romanised for text in task.kind.texts(example))
    for view in (romanised, mixed):
        assert task.kind.are_same_examples(view, test)
        for old, new in zip(test, view, strict=True):
            if kind == "tagging":
                assert new.text.split() == list(new.parts) and len(new.parts) == len(old.parts)
            if kind == "cloze":
                assert new.text.split()[1] == "<MASK>"
            if kind == "question_answering":
                assert new.text[int(new.parts[1]) :].startswith(new.labels[0])
                assert len({each.text[: int(each.parts[1])].count(" ") for each in (old, new)}) == 1
                assert len(new.labels[0].split()) == len(old.labels[0].split())


def test_each_languages_model_reads_its_own_views(write_task, romanisation):
    task = viewed(
        write_task, "classification", "romanised", protocol="per_language", views_from=(romanisation,)
    )
    assert [fit.test for fit in task.fits] == [("hi", *task.views)]


@pytest.mark.parametrize("name", ["hi/test.tsv", "hi_Latn/test.tsv", "typed.tsv"])
def test_a_users_own_view_is_paired_only_in_the_test_sets_order(write_task, name):
    def view(*rows):
        folder = write_task({name: "text\tlabel\n" + "\n".join(rows)})
        return viewed(write_task, "classification", folder if "/" in name else f"{folder}/{name}").views

    assert [each[2:] for each in view("bharat desh\tA", "hindi bhasha\tb").values()] == [("hi", False, True)]
    assert [each[2:] for each in view("hindi bhasha\tb", "bharat desh\ta").values()] == [("hi", False, False)]
    with pytest.raises(XlmindicError, match="matched by name"):
        view("bharat desh\ta", "hindi bhasha\tlanguage")
    with pytest.raises(XlmindicError, match="no Latin text"):
        view("भारत देश\ta", "हिन्दी भाषा\tb")


def test_a_misspelt_view_is_refused(write_task):
    with pytest.raises(XlmindicError, match="Did you mean 'romanised'"):
        viewed(write_task, "classification", "romanise")


def scores_of(arm, task, right):
    """`right` is [seeds, examples]. One row stands for a model that is scored as it is."""
    return [
        Score(
            *(arm, task, "hi", "accuracy", None, seed if len(right) > 1 else None, own.mean()),
            influence=Influence.of(fingerprint(task), "rows", Counts.of(own), own >= 0).packed(),
        )
        for seed, own in enumerate(right)
    ]


def test_a_loss_has_the_paired_t_interval_and_an_unpaired_one_is_wider():
    before = np.random.default_rng(0).random((1, 400)) < 0.6
    after, view = before & (np.arange(400) % 4 > 0), View("t", "typed", "hi", False)
    scores = scores_of("a", "t", before) + scores_of("a", view.title, after)
    [paired], [unpaired] = (losses([each], scores, []) for each in (view, view._replace(is_paired=False)))
    expected = scipy.stats.ttest_rel(*np.concatenate([before, after]).astype(float)).confidence_interval()
    assert paired.interval == pytest.approx(tuple(expected), abs=1e-3)
    assert np.ptp(unpaired.interval) > 1.5 * np.ptp(paired.interval)


def test_seeds_widen_the_interval_and_a_remedy_is_set_against_the_baselines_loss():
    view, share = View("t", "typed", "hi", False), np.arange(100)[None] / 100
    scores = [
        score
        for arm, written, typed in (("base", [0.8] * 3, [0.2, 0.3, 0.4]), ("remedy", [0.8] * 3, [0.7] * 3))
        for task, means in (("t", written), (view.title, typed))
        for score in scores_of(arm, task, share < np.c_[means])
    ]
    base, remedy = losses([view], scores, [], "base")
    assert (base.loss, base.recovered, remedy.recovered) == pytest.approx((0.5, None, 0.8))
    assert np.ptp(base.interval) > np.ptp(scipy.stats.ttest_1samp([0.6, 0.5, 0.4], 0).confidence_interval())
    assert remedy.record()["spellings"] == "given"
