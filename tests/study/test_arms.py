"""Each kind of arm, from raw text to a report, with the property that defines it."""

import csv
import statistics
import unicodedata

import numpy as np
import pytest
import scipy.stats
import torch
import transformers

import xlmindic
from tests.small_study import LANGUAGES, STUDY, save_encoder, write_study
from xlmindic.hub.load import load_encoder
from xlmindic.pretrain.layout import read_log
from xlmindic.store.models import resolve_model
from xlmindic.study.builtin import read_names
from xlmindic.vocabulary.transmi import adapt

NAMES = read_names(LANGUAGES)[::3]
TEXTS = {code: [name.texts[code] for name in NAMES] for code in LANGUAGES}
QUICK = ("--set", "floors=[]", "--set", "tasks.kinds.steps=2", "--set", "tasks.kinds.languages=[hi,bn]")
ARMS = """
language_groups = {east = ["bn"]}
arms.multiscript = {}
arms.uniscript = {scheme = "iso15919"}
arms.devanagari = {scheme = "devanagari"}
arms.cipher = {scheme = "cipher"}
arms.mixed = {signal = {}}
arms.paired = {signal = {contrastive_weight = 1, pair_length = 16}}
arms.aligned = {model.start_from = "encoder", signal.contrastive_weight = 1, pretrain.steps = 5}
arms.original = {model.start_from = "encoder", pretrain.steps = 0}
arms.adapted = {model = {start_from = "encoder", transmi = "max"}, scheme = "iso15919", pretrain.steps = 0}
arms.continued = {model = {start_from = "encoder", transmi = "max"}, scheme = "iso15919", pretrain.steps = 5}
"""
SWEEP = """
sizes.small = {pretrain_seeds = 2}
sizes.wide = {pretrain_seeds = 2, model.hidden_size = 48}
"""

pytestmark = pytest.mark.slow


def run(command, folder, extra):
    (write_study(folder) / "study.toml").write_text(STUDY.partition("geometry")[0] + extra)
    result = command("study", "study.toml", "--out", "run", *QUICK, cwd=folder)
    assert result.returncode == 0, result.stderr
    return folder / "run"


@pytest.fixture(scope="module")
def arms(tmp_path_factory, command):
    folder = tmp_path_factory.mktemp("arms")
    save_encoder(folder / "encoder")
    return run(command, folder, ARMS)


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def tokenizer_of(run, arm):
    return resolve_model(str(run / arm)).tokenizer


def shared_pieces(tokenizer):
    """Those with a letter in them that Hindi shares with Bengali or Gujarati, outside Latin-script names."""
    used = {
        code: {
            tokenizer.pieces[number]
            for ids in tokenizer.encode(
                [text for text in texts if not any(c.isalpha() and c.isascii() for c in text)]
            )
            for number in ids
            if number != tokenizer.special.unk
        }
        for code, texts in TEXTS.items()
    }
    return {piece for piece in used["hi"] & (used["bn"] | used["gu"]) if any(map(str.isalpha, piece))}


def scripts_of(pieces):
    return {unicodedata.name(letter).split()[0] for piece in pieces for letter in piece if letter.isalpha()}


def exported(run, arm):
    xlmindic.export(run / arm, run.parent / arm, overwrite=True)
    return transformers.AutoTokenizer.from_pretrained(run.parent / arm), run.parent / arm


def test_every_arm_is_compared_with_the_baseline_on_one_corpus(arms):
    rows = table(arms / "comparison.csv")
    assert {row["baseline"] for row in rows} == {"multiscript"}
    assert len({row["arm"] for row in rows}) == 9
    shared = [path.name.split("-")[0] for path in (arms / "_shared").iterdir()]
    # mixed and paired have one tokenizer, as have aligned and original, and adapted and continued.
    assert (shared.count("corpus"), shared.count("tokenizer"), shared.count("shards")) == (1, 7, 9)


@pytest.mark.parametrize(("arm", "script"), [("uniscript", "LATIN"), ("devanagari", "DEVANAGARI")])
def test_a_shared_script_shares_pieces(arms, arm, script):
    shared = shared_pieces(tokenizer_of(arms, arm))
    assert len(shared) > 50
    assert scripts_of(shared) - {"MODIFIER"} == {script}


@pytest.mark.parametrize("arm", ["multiscript", "cipher", "mixed"])
def test_separate_scripts_share_no_piece_made_of_letters(arms, arm):
    assert not shared_pieces(tokenizer_of(arms, arm))


def test_the_cipher_has_as_many_letters_to_a_word_as_iso_15919(arms):
    cipher, latin = (tokenizer_of(arms, arm).pipeline for arm in ("cipher", "uniscript"))
    for text in [*TEXTS["hi"], *TEXTS["bn"]]:
        assert list(map(len, cipher(text).split())) == list(map(len, latin(text).split()))


def test_a_signal_arm_knows_both_forms_and_is_exported_for_the_original_scripts(arms):
    tokenizer, _ = exported(arms, "paired")
    for text, script in [("नेपाल", "DEVANAGARI"), ("નેપાલ", "GUJARATI"), ("nēpāla", "LATIN")]:
        pieces = tokenizer.tokenize(text)
        assert "".join(pieces) == f"▁{text}"
        assert scripts_of(pieces) == {script}
    assert "signal.probability" in (arms.parent / "paired/README.md").read_text("utf-8")


def test_the_contrastive_loss_pulls_a_text_and_its_transliteration_together(arms):
    def retrieval(arm):
        tokenizer, folder = exported(arms, arm)
        model, texts = transformers.AutoModel.from_pretrained(folder), TEXTS["hi"][::5]
        both = [*texts, *map(xlmindic.transliterate, texts)]
        batch = tokenizer(both, padding=True, truncation=True, return_tensors="pt")
        vectors = (model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)
        written, romanised = torch.nn.functional.normalize(vectors).chunk(2)
        cosines = written @ romanised.T
        return (cosines < cosines.diag()[:, None]).float().mean().item()

    assert retrieval("paired") > retrieval("mixed") + 0.1
    losses = [record["pair_loss"] for record in read_log(arms / "paired/0")]
    assert losses[-1] < losses[0]
    assert "pair_loss" not in read_log(arms / "mixed/0")[0]


def test_the_adapted_model_is_the_original_wherever_the_ids_are_unchanged(arms):
    folders = [arms.parent / "encoder", exported(arms, "adapted")[1]]
    readers = [transformers.AutoTokenizer.from_pretrained(folder) for folder in folders]
    models = [transformers.AutoModel.from_pretrained(folder) for folder in folders]
    old, new = (reader("Доброе утро 2024", return_tensors="pt") for reader in readers)
    assert torch.equal(old.input_ids, new.input_ids)
    assert readers[0].unk_token_id not in old.input_ids
    assert torch.equal(models[0](**old).last_hidden_state, models[1](**new).last_hidden_state)

    hindi, gujarati = readers[1](["नेपाल", "નેપાલ"]).input_ids
    assert hindi == gujarati
    assert max(hindi) >= len(readers[0])
    before, after = (model.get_input_embeddings().weight for model in models)
    assert "a local data folder" not in (folders[1] / "README.md").read_text(
        "utf-8"
    )  # it never trained on it
    assert all((before == row).all(1).any() for row in after[len(before) :])


def test_pretraining_goes_on_from_the_adapted_model(arms):
    adapted, continued = (resolve_model(str(arms / arm)) for arm in ("adapted", "continued"))
    assert continued.tokenizer.identity == adapted.tokenizer.identity
    assert (
        0 < max(abs(continued.weights[name] - array).max() for name, array in adapted.weights.items()) < 0.02
    )
    assert not continued.training_sizes  # the study's corpus is not all that it has read


def test_continued_pretraining_shows_its_loss_before_the_first_step(arms):
    first, *_, last = read_log(arms / "continued/0")
    assert first["step"] == 0 and read_log(arms / "uniscript/0")[0]["step"] > 0
    before, after = (each["held_out"]["hi"]["mask_loss"] for each in (first, last))
    assert before == pytest.approx(np.log(tokenizer_of(arms, "continued").vocab_size), abs=0.1)
    assert f"{before:.2f} → {after:.2f}" in (arms / "report.html").read_text()


def test_a_signal_can_be_given_to_a_trained_encoder(arms):
    assert tokenizer_of(arms, "aligned").identity == tokenizer_of(arms, "original").identity
    last = read_log(arms / "aligned/0")[-1]
    assert last["loss"] - last["mlm_loss"] == pytest.approx(last["pair_loss"], rel=1e-4)  # it is trained on


def test_an_exported_model_of_ours_can_be_adapted(arms):
    folder = str(exported(arms, "multiscript")[1])
    before = load_encoder(folder, ["iso15919"])
    unknown = before.tokenizer.special.unk
    assert any(unknown in ids for ids in before.tokenizer.encode(TEXTS["hi"]))
    assert not any(unknown in ids for ids in adapt(before, "max").tokenizer.encode(TEXTS["hi"]))


def test_a_group_mean_is_the_mean_of_its_languages(arms):
    means = {(row["arm"], row["group"]): float(row["delta"]) for row in table(arms / "means.csv")}
    deltas = {
        row["language"]: float(row["delta"])
        for row in table(arms / "comparison.csv")
        if row["arm"] == "original"
    }
    assert means["original", "east"] == pytest.approx(deltas["bn"])
    assert means["original", "all"] == pytest.approx(statistics.mean(deltas.values()))


def test_a_sweep_compares_each_arm_with_the_baseline_of_its_size(tmp_path, command):
    out = run(command, tmp_path, SWEEP)
    widths = [
        resolve_model(str(out / f"uniscript-{size}/1")).config.hidden_size for size in ("small", "wide")
    ]
    assert widths == [32, 48]
    assert len(list((out / "_shared").glob("tokenizer-*"))) == 2
    pairs = {(f"uniscript-{size}", f"multiscript-{size}") for size in ("small", "wide")}
    assert {(row["arm"], row["baseline"]) for row in table(out / "comparison.csv")} == pairs
    scores, means = table(out / "scores.csv"), table(out / "means.csv")
    assert len(means) == 2
    for row in means:
        sides = [
            [
                np.mean([float(s["value"]) for s in scores if (s["arm"], s["pretrain_seed"]) == (arm, n)])
                for n in "01"
            ]
            for arm in (row["arm"], row["baseline"])
        ]
        assert float(row["delta"]) == pytest.approx(np.mean(sides[0]) - np.mean(sides[1]))
        of_seeds = scipy.stats.ttest_ind(*sides, equal_var=False).confidence_interval()
        assert float(row["delta_high"]) - float(row["delta_low"]) > np.nan_to_num(np.ptp(of_seeds))
    assert "Effect and model size" in (out / "report.html").read_text("utf-8")
    assert (out / "effect_by_size.pdf").exists()
    assert (out / "sizes/wide/report.html").exists()
