"""A model's own pooling, projection, normalisation and prompt, against sentence-transformers."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import sentence_transformers
import tokenizers
import transformers
from sentence_transformers.sentence_transformer import modules

import xlmindic
from tests.conftest import QUICK_COMPILER
from tests.hub.checkpoints import ENGLISH, HINDI, bert, checkpoint, vocabulary
from xlmindic import XlmindicError
from xlmindic.hub.tokenizers import load_tokenizer
from xlmindic.tasks.kinds.tagging import Tagging, tagged
from xlmindic.tasks.spans import align

TEXTS = [*HINDI[:20], *ENGLISH[:20]]
PARALLEL = {"hi": TEXTS[:20], "en": TEXTS[20:]}
PROMPT = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
FORMS = {
    "as LaBSE": (lambda: [modules.Pooling(16, "cls"), modules.Dense(16, 8), modules.Normalize()], {}),
    "as e5": (lambda: [modules.Pooling(16, "mean"), modules.Normalize()], PROMPT),
    "cut short": (
        lambda: [modules.Pooling(16, "mean"), modules.Dense(16, 12, bias=False)],
        {"truncate_dim": 4},
    ),
}


def sentence_encoder(folder, after, family="bert", **settings):
    texts = [*HINDI, *ENGLISH, *map(str.lower, ENGLISH), ":"]
    files = {"vocab.txt": vocabulary(texts), "tokenizer_config.json": {"do_lower_case": False}}
    plain = checkpoint(folder / "plain", family, files, vocab_size=240, initializer_range=0.3)
    encoder = modules.Transformer(plain, max_seq_length=16)
    theirs = sentence_transformers.SentenceTransformer(modules=[encoder, *after], device="cpu", **settings)
    theirs.save(str(folder / "model"), create_model_card=False)
    return str(folder / "model"), theirs


def reloaded(folder):
    return sentence_transformers.SentenceTransformer(str(folder), device="cpu")


@pytest.mark.parametrize(("after", "settings"), FORMS.values(), ids=FORMS)
def test_encode_gives_the_librarys_vectors_and_a_named_layer_the_plain_states(tmp_path, after, settings):
    folder, theirs = sentence_encoder(tmp_path, after(), **settings)
    model = xlmindic.load(folder)
    np.testing.assert_allclose(model.encode(TEXTS), theirs.encode(TEXTS), atol=1e-5)
    assert np.array_equal(model.encode(TEXTS, layer=-1), xlmindic.load(tmp_path / "plain").encode(TEXTS))


def test_the_files_of_earlier_versions_and_their_lower_case(tmp_path):
    folder, _ = sentence_encoder(tmp_path, [modules.Pooling(16, "mean")])
    Path(folder, "sentence_bert_config.json").write_text('{"max_seq_length": 9, "do_lower_case": true}')
    flags = {
        "word_embedding_dimension": 16,
        "pooling_mode_cls_token": True,
        "pooling_mode_mean_tokens": False,
    }
    Path(folder, "1_Pooling/config.json").write_text(json.dumps(flags))
    np.testing.assert_allclose(xlmindic.load(folder).encode(TEXTS), reloaded(folder).encode(TEXTS), atol=1e-5)


@pytest.mark.parametrize(
    ("after", "settings", "message"),
    [
        (lambda: [modules.Pooling(16, "max")], {}, "the pooling max"),
        (lambda: [modules.Pooling(16, "mean"), modules.LayerNorm(16)], {}, "the module LayerNorm"),
        (lambda: [modules.Pooling(16, "mean", include_prompt=False)], PROMPT, "a prompt that its pooling"),
    ],
)
def test_a_module_that_we_lack_is_refused(tmp_path, after, settings, message):
    with pytest.raises(XlmindicError, match=message):
        xlmindic.load(sentence_encoder(tmp_path, after(), **settings)[0])


@pytest.mark.parametrize("family", ["bert", "electra"])
def test_geometry_leads_with_the_models_own_vector(tmp_path, no_drawing, family):
    folder, theirs = sentence_encoder(tmp_path, FORMS["as LaBSE"][0](), family, **PROMPT)
    np.savez(tmp_path / "theirs.npz", **{code: theirs.encode(texts) for code, texts in PARALLEL.items()})
    rows = xlmindic.audit([folder, tmp_path / "theirs.npz"], PARALLEL, out=tmp_path / "out", resamples=100)
    rows = rows[rows.metric.isin(["gamma", "cosine"])]
    ours = rows[(rows.model == folder) & (rows.layer == 2)]
    assert set(ours.pooling) == {"sentence"}
    np.testing.assert_allclose(ours.value, rows[rows.model != folder].value, atol=1e-4)
    assert "Its own vector, which is shown as layer 2" in (tmp_path / "out/report.html").read_text()


def test_retrieval_is_by_the_models_own_vector(tmp_path):
    folder, theirs = sentence_encoder(tmp_path, FORMS["as e5"][0](), **PROMPT)
    task = {"hi": {"test": {"text": HINDI[:40], "translation": [f"{name} क" for name in HINDI[:40]]}}}
    [score] = xlmindic.evaluate(folder, task, out=tmp_path / "out", floors=[]).value
    queries, found = map(theirs.encode, task["hi"]["test"].values())
    assert score == np.mean((queries @ found.T).argmax(1) == np.arange(40))


def test_a_classifier_reads_the_models_own_vector_and_exports_to_the_library(tmp_path):
    folder, _ = sentence_encoder(tmp_path, FORMS["as LaBSE"][0](), **PROMPT)
    rows = {"text": HINDI[:40] + ENGLISH[:20], "label": ["hindi"] * 40 + ["english"] * 20}
    keys = {"seeds": 1, "steps": 120, "learning_rate": 1e-2, "keep_model": True, "floors": [], "arm": "a"}
    scores = xlmindic.evaluate(folder, {"hi": {"train": rows, "test": rows}}, out=tmp_path / "out", **keys)
    assert "pooling=sentence" in scores.recipe[0]
    labels = xlmindic.load(tmp_path / "out/a/task").predict(rows["text"])
    exported = xlmindic.export(tmp_path / "out/a/task", tmp_path / "export")
    assert (
        np.array(["english", "hindi"])[reloaded(exported).encode(rows["text"]).argmax(1)].tolist() == labels
    )
    assert xlmindic.load(exported).predict(rows["text"]) == labels and len(set(labels)) == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LaBSE", "paraphrase-multilingual-MiniLM-L12-v2"])
def test_published_sentence_encoders(name, tmp_path):
    texts, name = [*TEXTS, " ".join(HINDI), " दो  शब्द "], f"sentence-transformers/{name}"
    try:
        theirs = reloaded(name).encode(texts)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    # In a process with one device. Each of the eight here would hold a copy of LaBSE's 2 GB.
    script = f"import numpy, xlmindic; numpy.save('ours', xlmindic.load({name!r}).encode({texts!r}))"
    one_device = os.environ | {"XLA_FLAGS": QUICK_COMPILER}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=one_device, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "ours.npy"), theirs, atol=1e-4)


def test_weights_as_torch_compile_and_save_model_name_them(tmp_path):
    keys = {"pad_token_id": 0, "bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    whole = Path(checkpoint(tmp_path / "whole", "modernbert", {}, **keys))
    transformers.AutoTokenizer.from_pretrained(bert(tmp_path / "bert", TEXTS)).save_pretrained(whole)
    transformers.AutoModelForMaskedLM.from_config(
        transformers.AutoConfig.from_pretrained(whole)
    ).save_pretrained(whole)
    tensors, other = (
        safetensors.numpy.load_file(whole / "model.safetensors"),
        shutil.copytree(whole, tmp_path / "other"),
    )
    tensors["decoder.weight"] = tensors.pop("model.embeddings.tok_embeddings.weight")
    safetensors.numpy.save_file(
        {f"_orig_mod.{name}": each for name, each in tensors.items()}, other / "model.safetensors"
    )
    assert np.array_equal(xlmindic.load(other).encode(TEXTS), xlmindic.load(whole).encode(TEXTS))


def test_a_causal_config_is_refused(tmp_path):
    with pytest.raises(XlmindicError, match="is_causal"):
        xlmindic.load(checkpoint(tmp_path, "bert", {"vocab.txt": vocabulary(TEXTS)}, is_causal=True))


def test_a_tokenizer_that_marks_no_first_word_keeps_its_word_boundaries(tmp_path):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="[UNK]"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="never")
    special = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=190, special_tokens=[*special.values()])
    backend.train_from_iterator([" ".join(HINDI)], trainer)
    (stock := transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)).save_pretrained(
        tmp_path
    )
    ours, words = load_tokenizer(str(tmp_path)), " ".join(HINDI[:9]).split()
    expected = stock(" ".join(words), add_special_tokens=False).input_ids
    assert align(ours, [" ".join(words)])[0].ids == expected
    assert (
        Tagging(ours, 200, ["O"]).encode([tagged(words, ["O"] * len(words))])[0].texts[0].ids[1:-1]
        == expected
    )


def test_retrieval_reads_as_much_as_a_sentence_encoder_does_in_every_arm(tmp_path, no_drawing):
    folder, _ = sentence_encoder(tmp_path, [modules.Pooling(16, "mean")])
    rows = "".join(f"{' '.join(HINDI[n : n + 1 + n])}\t{ENGLISH[n]}\n" for n in range(20))
    (sentences := tmp_path / "sentences.tsv").write_text(f"hi\ten\n{rows}", "utf-8")
    task = {"kind": "retrieval", "path": str(sentences), "floors": []}
    arms = {
        "own": {"model": {"start_from": folder}},
        "plain": {"model": {"start_from": str(tmp_path / "plain")}},
    }
    study = {"languages": ["hi"], "pretrain": {"steps": 0}, "arms": arms, "tasks": {"found": task}}
    own, plain = xlmindic.run_study(study, tmp_path / "run", until="evaluate").scores.truncated
    alone = xlmindic.evaluate(tmp_path / "plain", "found", out=tmp_path / "alone", **task).truncated.item()
    assert alone < plain == own
