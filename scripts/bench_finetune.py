"""A fine-tuning sweep on SIB-200 Hindi, beside the same recipe in transformers + torch at its best.

    python scripts/bench_finetune.py --data DIR          a small model
    python scripts/bench_finetune.py --data DIR --hub    a Hub encoder
    python scripts/bench_finetune.py --builtin           a small model, with no data or network

DIR holds tasks/sib200; without it the task comes from the Hub. All sides start from one checkpoint, and
are timed from reading it to the last test score, tokenizing and compiling included. torch gets SDPA
attention, fused AdamW, padding to each batch's longest text, and sorted batches for scoring.
"""

import argparse
import dataclasses
import functools
import json
import math
import os
import statistics
import tempfile
import time

import tokenizers
import transformers
from safetensors.numpy import save_file
from scipy import stats
from torch_modes import ratio, torch_modes

from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.machine import keep_freed_memory
from xlmindic.hub.load import load_config, load_encoder
from xlmindic.hub.weights import to_transformers
from xlmindic.models.families import bert_weights
from xlmindic.report.terminal import print_table
from xlmindic.store.folder import RunFolder
from xlmindic.study.builtin import write_builtin_data
from xlmindic.tasks.evaluate import evaluate
from xlmindic.tasks.load import load_task
from xlmindic.tasks.presets import resolve_recipe

HUB_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SMALL = TaskConfig(languages=("hi",), epochs=6, learning_rate=1e-3, max_length=128)
HUB = TaskConfig(languages=("hi",), epochs=1, learning_rate=1e-4, max_length=48)


def save_small_model(folder, texts):
    """An ALBERT of the laptop study's width, with random weights."""
    specials = {"pad_token": "<pad>", "unk_token": "<unk>", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=2000, special_tokens=list(specials.values()), show_progress=False
    )
    backend.train_from_iterator(texts, trainer)
    backend.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **specials).save_pretrained(folder)
    config = transformers.AlbertConfig(
        vocab_size=backend.get_vocab_size(),
        embedding_size=128,
        hidden_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=512,
        max_position_embeddings=128,
    )
    config.save_pretrained(folder)
    own = load_config(folder)
    save_file(to_transformers(bert_weights(own, 0), own), f"{folder}/model.safetensors", {"format": "pt"})


def ours(source, task):
    with tempfile.TemporaryDirectory() as folder:
        return [score.value for score in evaluate(load_encoder(source), task, folder, "xlmindic")]


def peer(mode, source, task):
    recipe, labels = resolve_recipe(task.config, "epochs"), task.labels(["hi"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    splits = {}
    for name, examples in task.splits["hi"].items():
        ids = tokenizer([e.text for e in examples], truncation=True, max_length=recipe.max_length).input_ids
        splits[name] = [(row, labels.index(e.labels[0])) for row, e in zip(ids, examples, strict=True)]
    return [peer_seed(mode, source, splits, len(labels), recipe, seed) for seed in range(task.config.seeds)]


def peer_seed(mode, source, splits, classes, recipe, seed):
    import torch

    def collate(rows):
        ids, labels = zip(*rows, strict=True)
        padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, ids)), True, padding_value=-1)
        batch = {
            "input_ids": padded.clamp(min=0),
            "attention_mask": padded >= 0,
            "labels": torch.tensor(labels),
        }
        return {name: tensor.to(mode.device) for name, tensor in batch.items()}

    @torch.no_grad()
    def accuracy(rows):
        model.eval()
        rows = sorted(rows, key=lambda row: len(row[0]))
        batches = [collate(rows[first : first + 32]) for first in range(0, len(rows), 32)]
        return sum(
            (forward(**each).logits.argmax(-1) == each["labels"]).sum().item() for each in batches
        ) / len(rows)

    torch.manual_seed(seed)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(source, num_labels=classes)
    forward, train, best = mode.prepare(model, dynamic=True), splits["train"], (-1, None)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=recipe.learning_rate, eps=1e-6, fused=True)
    steps = recipe.epochs * math.ceil(len(train) / recipe.batch_size)
    schedule = transformers.get_linear_schedule_with_warmup(
        optimizer, round(recipe.warmup_ratio * steps), steps
    )
    for _ in range(recipe.epochs):
        model.train()
        for indices in torch.randperm(len(train)).split(recipe.batch_size):
            forward(**collate([train[index] for index in indices])).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        if (score := accuracy(splits["dev"])) >= best[0]:
            best = score, {name: array.clone() for name, array in model.state_dict().items()}
    model.load_state_dict(best[1])
    return accuracy(splits["test"])


def timed(sweep, source, task):
    wall, cpu = time.perf_counter(), time.process_time()
    scores = sweep(source, task)
    return {
        "seconds": time.perf_counter() - wall,
        "cpu_seconds": time.process_time() - cpu,
        "accuracy": scores,
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", default=os.environ.get("XLMINDIC_DATA"), metavar="DIR")
    parser.add_argument("--builtin", action="store_true", help="the built-in study's task")
    parser.add_argument(
        "--hub", nargs="?", const=HUB_ENCODER, metavar="MODEL", help=f"by default {HUB_ENCODER}"
    )
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seeds", type=int, default=9, help="on each side; by default 9")
    arguments = parser.parse_args()
    if arguments.seeds < 2:
        parser.error("--seeds must be at least 2, to compare the accuracies")
    keep_freed_memory()  # as `xlmindic evaluate` does. It is for the whole process, so torch has it too
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = HUB if arguments.hub else SMALL
    config = dataclasses.replace(config, epochs=arguments.epochs or config.epochs, seeds=arguments.seeds)
    sides = {"xlmindic": ours} | {str(mode): functools.partial(peer, mode) for mode in torch_modes()}
    with tempfile.TemporaryDirectory() as folder:
        if arguments.builtin:
            task = load_task("names", config, None, write_builtin_data(RunFolder(f"{folder}/run")))
        else:
            task = load_task("sib200", config, None, arguments.data)
        if not arguments.hub:
            save_small_model(folder, [example.text for example in task.examples("train", ["hi"])])
        source = arguments.hub or folder
        load_encoder(source)  # downloads and lazy imports are on no side's clock
        if len(sides) > 1:
            transformers.AutoModel.from_pretrained(source)
        results = {name: timed(sweep, source, task) for name, sweep in sides.items()}
    report(f"{arguments.hub or 'Small ALBERT'}, {config.seeds} seeds of {config.epochs} epochs", results)


def report(title, results):
    rows = [
        [name, f"{result['seconds']:.1f}", f"{result['cpu_seconds']:.1f}"]
        + [f"{summary(result['accuracy']):.3f}" for summary in (statistics.mean, statistics.stdev)]
        for name, result in results.items()
    ]
    print_table(title, ["", "seconds", "CPU seconds", "accuracy", "sd"], rows)
    mine, *others = (result["accuracy"] for result in results.values())
    same = [float(stats.ttest_ind(mine, theirs, equal_var=False).pvalue) for theirs in others]
    speeds = {name: 1 / result["seconds"] for name, result in results.items()}
    p_values = [None if math.isnan(p) else p for p in same]  # it is none where no score varies
    print(json.dumps({"ratio": ratio(speeds), "accuracy_p": p_values, **results}))


if __name__ == "__main__":
    main()
