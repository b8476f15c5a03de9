"""The figures of docs/romanised.md, from the folder that XLMINDIC_DATA names. Models are kept in FOLDER.

accuracy: Dakshina's dev words and sentences, with and without a lexicon, and how well English is kept.
speed: words a second and peak memory of the command, on one core.
retrieval: how often MiniLM finds the original of a romanised sentence.
remedies: configs/romanised.toml, on a test set whose spellings no remedy has seen.
"""

import argparse
import collections
import difflib
import json
import lzma
import os
import random
import subprocess
import sys
import time
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import regex

import xlmindic
from xlmindic.pretrain.teacher import finds_translation

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DATA = Path(os.environ.get("XLMINDIC_DATA", "."))
WITH_WORDS, WITH_SENTENCES = ["hi", "mr", "gu", "pa", "bn", "ur"], ["hi", "bn", "pa", "ur"]
WORD = regex.compile(r"[\p{L}\p{M}\u200c\u200d]+")
# The command, which then gives its own peak memory. getrusage would count this process's too.
WITH_PEAK = """import atexit, pathlib, sys, xlmindic.cli.main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text(), file=sys.stderr))
xlmindic.cli.main.main()"""


def rows(code, name):
    with lzma.open(DATA / f"romanised/{code}.{name}.tsv.xz", "rt", encoding="utf-8") as file:
        return [line.rstrip("\n").split("\t") for line in file]


def words(text):
    return WORD.findall(unicodedata.normalize("NFC", text))


def corpus(code):
    """Wikipedia has the test sentences, so every line that holds one is taken out."""
    with lzma.open(DATA / f"wikipedia/{code}.jsonl.xz", "rt", encoding="utf-8") as file:
        lines = [line for article in file for line in json.loads(article)["text"].split("\n")]
    tested = {" ".join(words(row[0])) for row in rows(code, "sentences")} if code in WITH_SENTENCES else set()
    long, plain = [each for each in tested if each.count(" ") > 3], (" ".join(words(each)) for each in lines)
    pairs = zip(lines, plain, strict=True)
    return [line for line, own in pairs if own not in tested and not any(each in own for each in long)]


def fitted(folder, code, lexicon):
    if not folder.exists():
        start = time.perf_counter()
        xlmindic.fit_romanisation(
            code, corpus(code), folder, lexicon=lexicon, english=DATA / "corpus/en.jsonl.gz"
        )
        print(f"{folder.name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return xlmindic.load_romanisation(folder)


def with_lexicon(folder, code):
    return fitted(folder / code, code, DATA / f"romanised/{code}.lexicon.tsv.xz")


def words_right(model, code):
    """The share of the originals' words that the restored sentences have, in order."""
    native, typed = zip(*rows(code, "sentences"), strict=True)
    pairs = [(words(a), words(b)) for a, b in zip(native, model.restore(list(typed)), strict=True)]
    blocks = (difflib.SequenceMatcher(None, *pair, autojunk=False).get_matching_blocks() for pair in pairs)
    return sum(block.size for own in blocks for block in own) / sum(len(true) for true, _ in pairs)


def english_kept(folder, code):
    """Runs of one to five words of FLORES's English are put among people's typed words."""
    english = [words(line) for line in next((DATA / "parallel/flores").glob("eng*")).read_text().splitlines()]
    model, chance, kept = xlmindic.load_romanisation(folder / code, True), random.Random(0), ([], [])
    for _, typed in rows(code, "sentences"):
        line = []
        for word in filter(str.isascii, words(typed)):
            line.append((word, False))
            if chance.random() < 0.08:
                start = chance.randrange(len(source := chance.choice(english)))
                line += [(each, True) for each in source[start : start + chance.choice([1, 1, 1, 2, 3, 5])]]
        restored = model.restore(" ".join(word for word, _ in line)).split()
        for (word, is_english), output in zip(line, restored, strict=True):
            kept[is_english].append(word == output)
    return {"of English words": np.mean(kept[True]), "of the others": np.mean(kept[False])}


def accuracy(folder):
    found = collections.defaultdict(dict)
    for code in WITH_WORDS:
        model, (native, typed, _) = with_lexicon(folder, code), zip(*rows(code, "words"), strict=True)
        found["first spelling"][code] = np.mean(np.array(model.restore(list(typed))) == native)
        best = ([each for each, _ in model.spellings(word)] for word in typed)
        found["among five"][code] = np.mean([true in own for true, own in zip(native, best, strict=True)])
        if code in WITH_SENTENCES:
            found["sentences"][code] = words_right(model, code)
            found["no lexicon"][code] = words_right(fitted(folder / f"{code}-rules", code, None), code)
            found["kept"][code] = english_kept(folder, code)
    return found | {"mean of first spellings": np.mean(list(found["first spelling"].values()))}


def speed(folder):
    """Of Wikipedia in drawn spellings, in which far more words are new than in a repeated file."""
    model, found = with_lexicon(folder, "hi"), {}
    lines, (_, typed) = corpus("hi"), zip(*rows("hi", "sentences"), strict=True)
    model.restore("ghar")
    start = time.perf_counter()
    model.restore(list(typed))
    found["people's sentences, words a second"] = len(" ".join(typed).split()) / (time.perf_counter() - start)
    texts = ["\n".join(model.romanise(lines, seed)) + "\n" for seed in range(4)]
    one_core = {min(os.sched_getaffinity(0))}
    for text in ("ghar\n", texts[0], "".join(texts)):
        command = [sys.executable, "-c", WITH_PEAK, "transliterate", "--romanisation", str(folder / "hi")]
        start = time.perf_counter()
        options = {"stdout": subprocess.DEVNULL, "preexec_fn": lambda: os.sched_setaffinity(0, one_core)}
        done = subprocess.run(command, input=text.encode(), stderr=subprocess.PIPE, check=True, **options)
        seconds, peak = time.perf_counter() - start, int(regex.search(rb"VmHWM:\s*(\d+)", done.stderr)[1])
        found[f"{len(text.split())} words"] = {"seconds": seconds, "MB": peak / 1024}
    return found


def retrieval(folder):
    found, plain = {}, xlmindic.load(MINILM)
    for code in WITH_SENTENCES:
        native, typed = map(list, zip(*rows(code, "sentences"), strict=True))
        models = {"typed": plain, "restored": xlmindic.load(MINILM, romanisation=with_lexicon(folder, code))}
        originals = plain.encode(native)
        found[code] = {
            name: finds_translation(m.encode(typed), originals).mean() for name, m in models.items()
        }
    return found


def remedies(folder):
    lexicon = rows("hi", "lexicon")
    known = sorted({word for word, *_ in lexicon})
    half = set(random.Random(0).sample(known, len(known) // 2))
    held, left = ([row for row in lexicon if (row[0] in half) == side] for side in (True, False))
    typist = fitted(folder / "hi-test-half", "hi", held)
    fitted(folder / "hi-remedy-half", "hi", left)
    spellings, chance, is_drawn = collections.defaultdict(list), random.Random(0), []
    for word, spelling, count in [*held, *rows("hi", "words")]:
        spellings[word] += [spelling] * int(count)

    def spell(match):
        if (word := match[0]).isascii():
            return word
        is_drawn.append(word not in spellings)
        return typist.romanise(word, len(is_drawn)) if is_drawn[-1] else chance.choice(spellings[word])

    test = pd.read_csv(DATA / "tasks/sib200/hin_Deva/test.tsv", sep="\t")
    test["text"] = typist.romanise(
        [WORD.sub(spell, unicodedata.normalize("NFC", each)) for each in test.text]
    )
    test.to_csv(folder / "typed.tsv", sep="\t", index=False)
    (folder / "hi.txt").write_text("\n".join(corpus("hi")), "utf-8")
    keys = {
        "tasks.sib200.path": str(DATA / "tasks/sib200"),
        "tasks.sib200.views": [str(folder / "typed.tsv"), "mixed"],
        "tasks.sib200.views_from": str(folder / "hi-test-half"),
        "arms.distilled.corpus.sources.path": str(folder / "hi.txt"),
    }
    for arm in ("restored", "fine_tuned", "distilled"):
        keys[f"arms.{arm}.romanised.romanisation"] = str(folder / "hi-remedy-half")
    overrides = [f"{key}={json.dumps(value)}" for key, value in keys.items()]
    study = Path(__file__).parents[1] / "configs/romanised.toml"
    run = xlmindic.run_study(study, folder / "run", overrides=overrides, show=True)
    return {"share of words drawn": np.mean(is_drawn), "views": run.views.to_dict("records")}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, speed, retrieval, remedies)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    print(json.dumps(parts[arguments.part](arguments.folder.resolve()), default=float))
