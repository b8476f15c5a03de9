import contextlib
import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn.metrics import accuracy_score

import xlmindic
from tests.romanised.typed import typed
from tests.small_study import no_training, save_encoder
from xlmindic import XlmindicError
from xlmindic.config.study import build_study
from xlmindic.study import teaching
from xlmindic.study.builtin import read_names

pytestmark = pytest.mark.slow
CUES = {"asia": "भारत", "europe": "पोलैंड", "africa": "सूडान"}
WORDS = sorted({name.texts["hi"].split()[0] for name in read_names(["hi", "bn"])})
NAMES = pd.DataFrame(
    [(f"{CUES[label]} {word}", label) for word, label in zip(WORDS, itertools.cycle(CUES))],
    columns=["text", "label"],
)
TRAIN, TEST = NAMES[::5], NAMES[1::20]
DRAWN, GIVEN = "kinds (romanised, drawn)", "kinds (typed)"


def study(**arms):
    task = {"path": "kinds", "seeds": 2, "steps": 60, "learning_rate": 1e-2, "max_length": 16}
    return {
        "languages": ["hi"],
        "floors": ["ngrams"],
        "model": {"start_from": "encoder"},
        "pretrain": {"steps": 0},
        "tasks": {"kinds": task | {"views": ["romanised", "typed.csv"], "keep_model": "best"}},
        "arms": {"plain": {}} | arms,
    }


def remedy(name):
    return {"romanised": {"romanisation": "hi", "remedy": name}}


ARMS = {"restored": remedy("restore"), "tuned": remedy("fine_tune")}


@pytest.fixture(scope="module")
def home(tmp_path_factory, romanisation, no_drawing):
    with contextlib.chdir(home := tmp_path_factory.mktemp("romanised")):
        shutil.copytree(romanisation, "hi")
        save_encoder(home / "encoder")
        for folder, splits in (("kinds", {"train": TRAIN, "test": TEST}), ("test-only", {"test": TEST})):
            (home / folder / "hi").mkdir(parents=True)
            for split, rows in splits.items():
                rows.to_csv(f"{folder}/hi/{split}.csv", index=False)
        TEST.assign(text=TEST.text.map(typed)).to_csv("typed.csv", index=False)
        yield home


@pytest.fixture(scope="module")
def run(home):
    return xlmindic.run_study(study(**ARMS), "run")


def test_restoring_wins_back_what_the_same_models_lose(run):
    means = run.scores.groupby(["arm", "task"]).value.mean()
    views = run.views.query("view == 'typed'").set_index("arm")
    assert views.loss["plain"] == pytest.approx(means["plain", "kinds"] - means["plain", GIVEN])
    # Two seeds may give any interval, as the small encoder's vocabulary differs from run to run.
    assert means["restored", GIVEN] - means["plain", GIVEN] > 0.75 * views.loss["plain"] > 0.05
    assert views.ngram_floor["restored"] > views.ngram_floor["plain"] + 0.2
    assert means["restored", "kinds"] == means["plain", "kinds"]
    assert set(run.comparison.task) == {"kinds", DRAWN, GIVEN} and set(run.scores.language) == {"hi"}
    assert "Drawn spellings are not people" in run.report.read_text()


def test_fine_tuning_on_drawn_spellings_learns_them_and_is_paired_with_the_others(run):
    floors = run.views.query("view == 'typed'").set_index("arm").ngram_floor
    assert floors["tuned"] > floors["plain"] + 0.2
    test_sets = run.scores.query("task == 'kinds'").influence.str.split(":").str[1]
    assert test_sets.nunique() == 1


def test_a_rerun_trains_nothing_and_another_romanisation_is_refused(run, common_folder):
    with no_training():
        pd.testing.assert_frame_equal(xlmindic.run_study(study(**ARMS), "run").views, run.views)
    other = {"romanised": {"romanisation": "hi", "keep_english": True}}
    with pytest.raises(XlmindicError, match=r"romanised\.keep_english was False"):
        xlmindic.run_study(study(**ARMS | {"restored": other}), "run")


def test_a_restoring_arms_model_restores_wherever_it_is_loaded_and_its_export_says_that_it_cannot(run, home):
    texts, kept = ["भारत", "bharat"], "run/restored/0/tasks/kinds"
    for model in map(xlmindic.load, ["run/restored", kept]):
        np.testing.assert_allclose(*model.encode(texts), atol=1e-6)
    card = (xlmindic.export("run/restored", "exported", task="kinds") / "README.md").read_text()
    assert "romanisation=DIR" in card.replace("\\", "") and "@" not in card
    assert not np.allclose(*xlmindic.load("exported").encode(texts))
    in_front, inputs = xlmindic.load("exported", romanisation="hi"), TEST.text.map(typed).tolist()
    assert in_front.predict(inputs) == xlmindic.load(kept).predict(inputs)


def test_a_kept_model_is_scored_as_it_is_as_it_was_in_its_study(run):
    with no_training(but="tasks.floors._trained"):
        for task, fine_tune in (("test-only", True), ("kinds", False)):
            keys = {"views": "typed.csv", "test_examples": "all", "fine_tune": fine_tune}
            scores = xlmindic.evaluate("run/plain/0/tasks/kinds", task, out=f"as-{task}", **keys)
            then = run.scores.query("arm == 'plain'").groupby("task").published_value.agg(set)
            assert scores.value[0] in then["kinds"] and scores.value[1] in then[GIVEN]
            assert scores.seed.isna().all() and xlmindic.open_run(f"as-{task}").views.loss_low[0] > 0
    assert len(xlmindic.open_run("as-kinds").floors) == 2


def classifier(folder, labels):
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained("encoder", id2label=dict(enumerate(labels)))
    config.initializer_range = 1.0  # so that its answers differ
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained("encoder")
    model.save_pretrained(folder), tokenizer.save_pretrained(folder)
    return model(**tokenizer(TEST.text.tolist(), padding=True, return_tensors="pt")).logits.argmax(1).numpy()


def test_a_classifier_from_transformers_is_scored_by_its_labels_names(home):
    labels = np.array(sorted(set(NAMES.label), reverse=True))
    predicted = labels[classifier("theirs", [label.upper() for label in labels])]
    assert len(set(predicted)) > 1
    assert xlmindic.evaluate("theirs", "test-only", out="theirs-out").value[0] == pytest.approx(
        accuracy_score(TEST.label, predicted)
    )
    classifier("unnamed", [f"LABEL_{n}" for n in range(len(labels))])
    for model, keys, message in [
        ("unnamed", {}, "matched by name"),
        ("encoder", {}, "is not fine-tuned, and task 'test-only' has no train split"),
        ("theirs", {"epochs": 2}, "epochs has no effect"),
    ]:
        with pytest.raises(XlmindicError, match=message):
            xlmindic.evaluate(model, "test-only", out="refused", **keys)


def test_a_student_reads_drawn_spellings_beside_the_teachers_vectors_for_the_originals(home, monkeypatch):
    drawn, whole = [], teaching.romanised_lessons
    monkeypatch.setattr(
        teaching, "romanised_lessons", lambda *a: drawn.append((a[1][:], whole(*a))) or drawn[-1][1]
    )
    distil = {"teacher": "encoder", "languages": ["hi"], "steps": 2, "batch_size": 8, "sequence_length": 32}
    table = {"languages": ["hi"], "corpus": {"sources": {"hi": NAMES.text.tolist()}}, "pretrain_seeds": 1}
    table |= {"distil": distil, "tokenizer": {"vocab_size": 300}, **remedy("distil")}
    xlmindic.run_study(table | {"arms": {"latin": {"scheme": "natural"}}}, "student", until="pretrain")
    [(lessons, copies)] = drawn
    for lesson, copy in zip([each for each in lessons if not each.is_held_out], copies, strict=True):
        assert copy.vectors is lesson.vectors
        assert all(letter.isascii() for text in copy.texts for letter in text if letter.isalpha())
    with pytest.raises(XlmindicError, match=r"does not know .* of the romanised text"):
        xlmindic.run_study(table | {"arms": {"native": {}}}, "student-native", until="pretrain")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"remedy": "distil"}, "needs a teacher"),
        ({"remedy": "fine_tune", "keep_english": True}, "is for the remedy"),
    ],
)
def test_a_remedy_that_would_do_nothing_is_refused(keys, message):
    with pytest.raises(XlmindicError, match=message):
        build_study(study(odd={"romanised": {"romanisation": "hi"} | keys}), "study")
