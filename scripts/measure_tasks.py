"""Multilingual MiniLM on questions, pairs and parts of speech, beside each one's n-gram floor.

XLMINDIC_DATA names a folder whose downloads/ has xquad/, xnli/ and UD_Marathi-UFAL/ as published, packed
with xz. XQuAD and XNLI's dev set come with no training split, so each is cut in three, in the file's order
and alike in English and Hindi. Cuts fall between articles, and between premises.
"""

import argparse
import itertools
import json
import lzma
import math
import os
import random
import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import xlmindic
from xlmindic.core.defaults import Defaults
from xlmindic.core.machine import keep_freed_memory
from xlmindic.ops.evaluate import find_tasks
from xlmindic.tasks import floors
from xlmindic.text.pipeline import Pipeline

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BOTH = {"train_languages": ["en", "hi"], "languages": ["hi"], "learning_rate": 1e-4, "epochs": 2}
SETTINGS = {
    "xquad": BOTH | {"batch_size": 8, "max_length": 192, "epochs": 1},
    "xnli": BOTH | {"batch_size": 16, "pooling": "mean"},
    "upos": {"batch_size": 8, "learning_rate": 2e-4, "epochs": 6},
}
WORD = re.compile(r"[^\s.,;:?!।()\"]+")
WHAT, WHEN = {"en": "What", "hi": "क्या"}, {"en": "When", "hi": "कब"}


def splits(items, train_end, dev_end):
    return {"train": items[:train_end], "dev": items[train_end:dev_end], "test": items[dev_end:]}.items()


def practice(articles, code):
    """More questions, and shorter contexts, from the training articles alone.

    On 800 questions the model learns their answers by heart, and not how to match a question to a sentence.
    So each is asked twice among other sentences, and has two cloze questions made beside it.
    """
    draw, paragraphs = random.Random(0), [each for article in articles for each in article["paragraphs"]]
    counts = Counter(word for each in paragraphs for word in WORD.findall(each["context"].lower()))
    for paragraph in paragraphs:
        context = paragraph["context"]
        for question in paragraph["qas"] * 2:
            text, start = question["answers"][0]["text"], question["answers"][0]["answer_start"]
            yield among_sentences(context, question["question"], start, start + len(text), draw)
            yield among_sentences(context, *cloze(context, code, counts, draw), draw)


def sentences(context):
    cuts = [0, *(stop.end() for stop in re.finditer(r"(?<=\S{3}\.) |(?<=[।?]) ", context)), len(context)]
    return list(itertools.pairwise(cuts))


def among_sentences(context, question, start, end, draw):
    """The answer's sentence and up to two others of its paragraph, in their order."""
    spans = sentences(context)
    own = [span for span in spans if span[0] < end and start < span[1]]
    others = [span for span in spans if span not in own]
    kept = sorted(own + draw.sample(others, min(len(others), 2)))
    shift = sum(stop - first for first, stop in kept if stop <= own[0][0]) - own[0][0]
    answers = [{"text": context[start:end], "answer_start": start + shift}]
    shortened = "".join(context[first:stop] for first, stop in kept)
    return {"context": shortened, "qas": [{"question": question, "answers": answers}]}


def cloze(context, code, counts, draw):
    """A question of some words round a rare one, and the span of it and the rare words that follow it."""
    words = list(WORD.finditer(context))
    is_rare = [counts[word[0].lower()] < 12 for word in words]
    first = last = draw.choice([at for at, rare in enumerate(is_rare) if rare])
    begin, stop = next(span for span in sentences(context) if words[first].start() < span[1])
    inside = [at for at, word in enumerate(words) if begin <= word.start() < stop]
    while last + 1 in inside and is_rare[last + 1] and last < first + 2:
        last += 1
    before, after = (
        [words[at][0] for at in side if at in inside and draw.random() < 0.7]
        for side in (range(first - 7, first), range(last + 1, last + 8))
    )
    asks = WHEN if words[first][0].isdigit() else WHAT
    question = [asks[code], *after, *before] if code == "en" else [*before, asks[code], *after]
    return " ".join(question) + "?", words[first].start(), words[last].end()


def write_tasks(downloads, folder):
    for code in ("en", "hi"):
        for task in ("xquad", "xquad_as_published", "xnli"):
            (folder / task / code).mkdir(parents=True)
        packed = (downloads / f"xquad/xquad.{code}.json.xz").read_bytes()
        for split, own in splits(json.loads(lzma.decompress(packed))["data"], 32, 34):
            articles = [{"paragraphs": list(practice(own, code))}] if split == "train" else own
            (folder / f"xquad/{code}/{split}.json").write_text(json.dumps({"data": articles}))
            (folder / f"xquad_as_published/{code}/{split}.json").write_text(json.dumps({"data": own}))
        pairs = lzma.decompress((downloads / f"xnli/dev-{code}.tsv.xz").read_bytes())
        for split, own in splits(pairs.splitlines(keepends=True), 1500, 1650):
            (folder / f"xnli/{code}/{split}.tsv").write_bytes(b"".join(own))
    shutil.copytree(downloads / "UD_Marathi-UFAL", folder / "upos/mr")


def print_fullest_floors(folder):
    """The floor's size limit hides examples that the model saw, and made questions might not suit it."""
    with mock.patch.multiple(floors, _MOST_CHARACTERS=math.inf, _MOST_WORK=math.inf):
        for name in ("xquad", "xquad_as_published"):
            [task] = find_tasks([str(folder / name)], BOTH, None, Defaults())
            for score in floors.ngram_floor(task, Pipeline(), folder / "unlimited", "ngrams"):
                print(f"{name}: the floor's {score.metric} from every example is {100 * score.value:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("XLMINDIC_DATA"))
    parser.add_argument("--only", choices=SETTINGS, action="append", help="all by default")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    keep_freed_memory()  # as `xlmindic evaluate` does
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_tasks(arguments.data / "downloads", folder)
        for name in arguments.only or SETTINGS:
            settings = SETTINGS[name] | {"seeds": arguments.seeds}
            xlmindic.evaluate(MODEL, folder / name, out=folder / "out", show=True, **settings)
            if name == "xquad":
                print_fullest_floors(folder)


if __name__ == "__main__":
    main()
