"""Arms that change a vocabulary or learn from a teacher, from the study's keys to the export."""

import re
import shutil

import babel
import huggingface_hub
import numpy as np
import pytest
import transformers
from sentence_transformers.sentence_transformer import modules

import xlmindic
from tests.hub.checkpoints import HINDI
from tests.hub.test_sentence_encoders import reloaded, sentence_encoder
from xlmindic import XlmindicError
from xlmindic.config.study import build_study
from xlmindic.core.errors import Stopped
from xlmindic.hub.card import Origin
from xlmindic.models.pretrained import WORDS
from xlmindic.ops.status import read_status
from xlmindic.pretrain.checkpoints import Checkpoints
from xlmindic.pretrain.layout import read_log
from xlmindic.pretrain.lessons import Lesson, PackedLessons, in_students_space
from xlmindic.store.folder import RunFolder
from xlmindic.store.models import resolve_model
from xlmindic.vocabulary.embeddings import new_pieces

NAMES = {code: babel.Locale(code).territories for code in ("hi", "or")}
PAIRS = {
    code: [own[key] for key in sorted(NAMES["hi"].keys() & NAMES["or"].keys())] for code, own in NAMES.items()
}
DISTIL = {
    "sentences": 100,
    "words": 300,
    "steps": 40,
    "batch_size": 8,
    "sequence_length": 32,
    "languages": ["hi"],
}
STUDENT = {"tokenizer": {"vocab_size": 300}, "model": {"hidden_size": 8}}


@pytest.fixture(scope="module")
def home(tmp_path_factory, no_drawing):
    home = tmp_path_factory.mktemp("distillation")
    folder, teacher = sentence_encoder(home, [modules.Pooling(16, "mean"), modules.Normalize()])
    for name, weight in teacher.named_parameters():  # nearly a bag of letters, which a student can learn
        weight.data *= 1 if "word_embeddings" in name or "LayerNorm" in name else 0.05
    teacher.save(folder, create_model_card=False)
    (home / "model/README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    rows = zip(["hi", *PAIRS["hi"]], ["or", *PAIRS["or"]], strict=True)
    (home / "pairs.tsv").write_text("".join(f"{first}\t{second}\n" for first, second in rows))
    return home


def study(home, arms, languages=("hi",), **keys):
    corpus = {
        "sources": {
            code: [" ".join(own[at : at + 2]) for at in range(len(own))]
            for code, own in PAIRS.items()
            if code in languages
        },
        "held_out": 0.1,
    }
    shared = {"languages": list(languages), "corpus": corpus, "pretrain_seeds": 1, "floors": []}
    return shared | {"distil": DISTIL | {"teacher": str(home / "model")}, "arms": arms} | keys


@pytest.fixture(scope="module")
def students(home):
    rows = {"text": HINDI[:48], "label": [len(name) % 2 for name in HINDI[:48]]}
    task = {"path": {"hi": {"train": rows, "test": rows}}, "seeds": 1, "steps": 2, "learning_rate": 1e-3}
    arms = {"native": {"pretrain_seeds": 2}, "latin": {"scheme": "iso15919"}}
    table = study(home, arms, tasks={"names": task}, **STUDENT)
    table["distil"] |= {"learning_rate": 0.03}
    return table, xlmindic.run_study(table, home / "run")


def test_students_learn_from_vectors_that_are_computed_once(home, students, monkeypatch):
    table, run = students
    cosines = [
        read_log(home / "run" / model)[-1]["held_out"]["hi"]["cosine"]
        for model in ("native/0", "native/1", "latin/0")
    ]
    assert min(cosines) > 0.2 and len(set(cosines)) == 3 and set(run.scores.arm) == {"native", "latin"}
    page = run.report.read_text()
    assert (
        f"{cosines[2]:.3f}" in page
        and "seems not to read Hindi" in page
        and read_status(RunFolder(home / "run")).done
    )
    monkeypatch.setattr("xlmindic.pretrain.teacher.on_devices", None)  # no vector can be computed now
    more = table | {"arms": table["arms"] | {"longer": {"distil": {"steps": 2}}}}
    xlmindic.run_study(more, shutil.copytree(home / "run", home / "more"), until="pretrain")
    with pytest.raises(XlmindicError, match=r"distil\.words was 300, and is now 10"):
        xlmindic.run_study(table | {"distil": table["distil"] | {"words": 10}}, home / "more")


def test_a_student_with_no_layers_exports_with_its_teachers_licence(home, students):
    folder = xlmindic.export(home / "run/latin", home / "export")
    ours = xlmindic.load(home / "run/latin").encode(HINDI[:20])
    np.testing.assert_allclose(reloaded(folder).encode(HINDI[:20]), ours, atol=1e-5)
    again = xlmindic.load(folder)
    assert again._loaded.encoder.tokenizer.after_compiled and np.array_equal(again.encode(HINDI[:20]), ours)
    assert transformers.AutoModel.from_pretrained(folder).config.num_hidden_layers == 0
    card = (folder / "README.md").read_text()
    assert (
        "| model | the teacher | cc-by-nc-4.0 |" in card
        and "seems not to read" in card
        and str(home) not in card
    )
    assert huggingface_hub.metadata_load(folder / "README.md")["base_model_licenses"] == ["cc-by-nc-4.0"]


def test_a_card_names_a_base_model_only_if_it_is_on_the_hub(home, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "xlmindic.hub.card.find_file", lambda source, _: asked.append(source) or home / "model/README.md"
    )
    assert Origin.of("start", "owner/name") == Origin("start", "owner/name", True, ["cc-by-nc-4.0"])
    assert not any(Origin.of("start", name).is_on_hub for name in ("uniscript", "gone/from/here"))
    assert asked == ["owner/name"]


def test_a_language_that_the_teacher_cannot_read_is_refused(home):
    table = study(home, {"a": {}}, ("or", "hi"), **STUDENT)
    del table["distil"]["languages"]
    with pytest.raises(XlmindicError, match=r"seems not to read Odia \(or\): \d+% of its tokens are unknown"):
        xlmindic.run_study(table, home / "unread")


@pytest.fixture
def phased(home):
    """It learns Odia from its own vectors for the Hindi."""
    table = study(home, {"a": {}}, ("hi", "or"), model={"start_from": str(home / "model")})
    table["distil"] |= {
        "parallel": str(home / "pairs.tsv"),
        "parallel_source": "hi",
        "frozen": True,
        "learning_rate": 0.03,
    }
    return table | {
        "vocabulary": {"extend": 300, "steps": 3},
        "pretrain": {"batch_size": 8, "sequence_length": 16},
    }


def test_frozen_phases_move_only_the_new_embeddings_and_teach_a_new_language(home, phased):
    xlmindic.run_study(phased, home / "frozen", until="pretrain")
    old, new = resolve_model(str(home / "model")), resolve_model(str(home / "frozen/a"))
    assert all(
        np.array_equal(new.weights[name], array) for name, array in old.weights.items() if name != WORDS
    )
    kept = ~new_pieces(old.tokenizer, new.tokenizer)
    np.testing.assert_array_equal(new.weights[WORDS][kept], old.weights[WORDS][: kept.sum()])
    log = read_log(home / "frozen/a/0")
    assert [each["step"] for each in log] == [0, 3, 43] and "mlm_loss" in log[1] and not new.has_mlm_head
    wanted = xlmindic.load(home / "model").encode(PAIRS["hi"][:100])
    cosines = xlmindic.load(home / "frozen/a").encode(PAIRS["or"][:100]) @ wanted.T
    assert (cosines < np.diag(cosines)).mean() > 0.6  # of the other names, where chance is a half


@pytest.mark.slow
def test_a_run_that_is_stopped_in_every_phase_ends_the_same(home, phased, monkeypatch):
    phased["pretrain"] |= {"steps": 4, "checkpoint_every": 2, "fsdp": 2}
    phased["distil"] |= {"steps": 4, "frozen": False, "keep_layers": 1}
    phased["vocabulary"] |= {"init": "focus", "trim": True}
    xlmindic.run_study(phased, home / "whole", until="pretrain")
    save, stops = Checkpoints.save, []

    def save_and_stop(self, step, state):
        save(self, step, state)
        stops.append(step)
        raise Stopped(15)

    monkeypatch.setattr(Checkpoints, "save", save_and_stop)
    for _ in range(6):
        with pytest.raises(Stopped):
            xlmindic.run_study(phased, home / "stopped", until="pretrain")
        assert read_status(RunFolder(home / "stopped")).arms["a"].checkpoint == stops[-1]
    xlmindic.run_study(phased, home / "stopped", until="pretrain")
    assert stops == [2, 3, 5, 7, 9, 11]
    assert [each["step"] for each in read_log(home / "stopped/a/0")] == [0, *stops]
    assert resolve_model(str(home / "stopped/a")).identity == resolve_model(str(home / "whole/a")).identity


@pytest.mark.slow
def test_side_by_side_jobs_distil_and_leave_out_test_text_that_was_taught(home, phased, command):
    import tomli_w

    from xlmindic.config.schema import plain_table
    from xlmindic.study.in_memory import with_data_saved

    texts = [*PAIRS["or"][:10], *(f"{name} ଏକ" for name in PAIRS["or"][20:60])]
    rows = {"text": texts, "label": [0, 1] * 25}
    task = {
        "path": {"or": {"train": {"text": ["ଏକ", "ଦୁଇ"] * 4, "label": [0, 1] * 4}, "test": rows}},
        "seeds": 1,
        "steps": 1,
        "learning_rate": 1e-3,
    }
    phased["distil"] |= {"teacher": str(shutil.copytree(home / "model", home / "other")), "keep_layers": 0}
    phased |= {"vocabulary": {"extend": 300}, "pretrain": {}, "tasks": {"names": task}}
    (home / "jobs.toml").write_text(tomli_w.dumps(plain_table(with_data_saved(phased))))
    result = command("study", home / "jobs.toml", "--out", home / "jobs", "--jobs", 2)
    assert result.returncode == 0, result.stderr
    assert xlmindic.open_run(home / "jobs").scores.unseen_examples.tolist() == [40]


def test_every_text_is_in_one_row_of_a_pass_beside_its_own_vector(home):
    tokenizer, vectors = resolve_model(str(home / "model")).tokenizer, np.eye(60, dtype=np.float16) * 3
    packed = PackedLessons([Lesson("hi", "words", HINDI[:60], vectors)], tokenizer, "", 16)
    rows, found = packed.training_rows(1, range(packed.rows_in_pass)), {}
    for ids, documents, targets in zip(*rows, strict=True):
        assert targets.sum() == documents.max()
        found |= {targets[n].argmax(): ids[documents == n + 1].tolist() for n in range(documents.max())}
    encoded = tokenizer.encode(HINDI[:60])
    assert found == {at: tokenizer.frame(ids[:14])[0] for at, ids in enumerate(encoded)}
    assert packed.cut == sum(len(ids) > 14 for ids in encoded) > 0


def test_targets_lose_their_language_and_are_turned_towards_a_trained_student():
    random = np.random.default_rng(0)
    meaning, turn = random.normal(size=(400, 4)), np.linalg.qr(random.normal(size=(9, 9)))[0]
    meaning -= meaning.mean(0)
    texts = list(map(str, range(400)))
    lessons = [
        Lesson(code, "sentences", texts, meaning @ turn[:4] + shift * turn[5])
        for code, shift in (("hi", 9), ("or", -9))
    ]
    for each in in_students_space(lessons, 4, lambda some: meaning[list(map(int, some))], np.asarray):
        np.testing.assert_allclose(each.vectors, meaning, atol=0.01)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"vocabulary": {"trim": True}}, "Name one in model.start_from"),
        ({"vocabulary": {}, "model": {"start_from": "m"}}, "changes nothing"),
        ({"vocabulary": {"replace": 9, "trim": True}, "model": {"start_from": "m"}}, "keeps nothing"),
        ({"model": {"layers": 0}}, "can only be distilled"),
        ({"distil": {"teacher": "t", "frozen": True}}, "for a trained encoder"),
        ({"distil": {"teacher": "t", "languages": ["bn"]}}, "names bn"),
        ({"distil": {}}, "'distil.teacher' is missing"),
    ],
)
def test_keys_that_cannot_work_are_refused(keys, message):
    with pytest.raises(XlmindicError, match=re.escape(message)):
        build_study({"languages": ["hi"], **keys}, "study.toml")
