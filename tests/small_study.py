"""A whole study that runs in seconds, on the names that `babel` ships."""

import contextlib
from unittest import mock

from xlmindic.config.schema import apply_overrides, read_toml
from xlmindic.launch.in_order import run_in_order
from xlmindic.store.folder import RunFolder
from xlmindic.store.input_copies import InputCopies
from xlmindic.study.builtin import read_names
from xlmindic.study.graph import build_graph
from xlmindic.study.inputs import find_inputs
from xlmindic.study.milestone import Milestone
from xlmindic.study.request import Request
from xlmindic.study.stage import all_stages

COSTLY = (
    "corpus.clean._run", "tokenizer.train.train_tokenizer", "corpus.encode._encode", "pretrain.loop.pretrain",
    "tasks.finetune.FineTuning.run", "tasks.floors._trained", "geometry.measure.measure_geometry",
)  # fmt: skip

LANGUAGES = ["bn", "gu", "hi"]
STUDY = """
languages = ["hi", "bn", "gu"]
data = "data"
pretrain_seeds = 1
corpus.held_out = 0.1
tokenizer.vocab_size = 300
model = {embedding_size = 16, hidden_size = 32, layers = 1, heads = 2, init = "fast"}
pretrain = {steps = 40, batch_size = 8, sequence_length = 32, learning_rate = 3e-3, log_every = 5}
tasks.kinds = {seeds = 2, batch_size = 16, learning_rate = 1e-3, steps = 6, max_length = 16}
all_tasks.tune_floors = false
geometry = {data = "names", resamples = 100}
"""


def write_study(folder):
    names = read_names(LANGUAGES)[::3]
    files = {"study.toml": STUDY, "data/parallel/names.tsv": "\t".join(LANGUAGES) + "\n"}
    files["data/parallel/names.tsv"] += "".join("\t".join(name.texts.values()) + "\n" for name in names[::12])
    for code in LANGUAGES:
        files[f"data/corpus/{code}.txt"] = "".join(f"{name.texts[code]}\n" for name in names)
        for split, part in (("train", names[::8]), ("test", names[1::16])):
            rows = "".join(f"{name.texts[code]}\t{name.kind}\n" for name in part)
            files[f"data/tasks/kinds/{code}/{split}.tsv"] = f"text\tlabel\n{rows}"
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder


def save_encoder(folder, max_length=32):
    """A small random mBERT, made by transformers alone."""
    import tokenizers
    import torch
    import transformers

    backend = tokenizers.BertWordPieceTokenizer(lowercase=False, strip_accents=False)
    texts = [text for name in read_names(LANGUAGES)[::3] for text in name.texts.values()]
    texts += ["Доброе утро 2024"] * 9
    # The trainer numbers these in a random order unless it is given them, and breaks ties by their numbers.
    inner = sorted({f"##{letter}" for text in texts for word in text.split() for letter in word[1:]})
    first = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *inner]
    backend.train_from_iterator(texts, 600, special_tokens=first, show_progress=False)
    transformers.BertTokenizer(backend.get_vocab(), do_lower_case=False).save_pretrained(folder)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=backend.get_vocab_size(), max_position_embeddings=max_length, **shape
    )
    transformers.BertForMaskedLM(config).save_pretrained(folder)


def request_for(*overrides, **options):
    """Of the study.toml in the working folder."""
    return Request(apply_overrides(read_toml("study.toml"), overrides), "study.toml", **options)


def run_here(*overrides, out="run", **options):
    """In order. It gives the summary that the command would print."""
    request, run = request_for(*overrides, **options), RunFolder(out)
    return run_in_order(request.sized_study(run), run, request)


def arms_of(out, *overrides):
    run = RunFolder(out)
    return find_inputs(request_for(*overrides).study(run.defaults).arms, InputCopies(run), Milestone.report)


def missing(*overrides, out="run", slots=None):
    """The names of the jobs that are not done."""
    nodes = build_graph(arms_of(out, *overrides), all_stages().values(), slots)
    return [node.job.name for node in nodes if not node.is_done()]


@contextlib.contextmanager
def no_training(but=None):
    """Fails if text is cleaned or encoded, or if anything is trained or measured."""
    with contextlib.ExitStack() as stack:
        for work in set(COSTLY) - {but}:
            stack.enter_context(mock.patch(f"xlmindic.{work}", side_effect=AssertionError(work)))
        yield
