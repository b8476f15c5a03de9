"""The figures of docs/adapting.md that no command prints, from the folder that XLMINDIC_DATA names.

cosine EXPORT: an adapted MiniLM's vectors for Hindi news, beside the original's.
init: how new embeddings should start. MiniLM is not trained, and retrieves among FLORES's first 200 rows.
speed STUDENT: sentences a second in `encode`, and in sentence-transformers for an export, beside MiniLM.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import pandas as pd

import xlmindic
from xlmindic.data.parallel import read_parallel
from xlmindic.pretrain.teacher import finds_translation, unit_rows

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DATA = Path(os.environ.get("XLMINDIC_DATA", "."))


def flores(*languages, rows=None):
    return read_parallel(DATA / "parallel/flores", languages, rows).sentences


def cosine(export):
    [path] = (DATA / "tasks/news/hi").glob("test.*")
    texts = pd.read_csv(path).text.dropna()[:1000]
    old, new = (unit_rows(xlmindic.load(name).encode(texts)) for name in (MINILM, export))
    return {"cosine": float((old * new).sum(1).mean()), "target": 0.99}


def init(_):
    changes = {"extend": {"trim": True, "extend": 4000}, "replace": {"replace": 12_000}}
    arms = {"trim": {"vocabulary": {"trim": True}}} | {
        f"{name}-{way}": {"vocabulary": keys | {"init": way}}
        for name, keys in changes.items()
        for way in ("mean", "focus")
    }
    corpus = {"sources": [{"path": str(DATA / "wikipedia/{language}.jsonl.xz")}]}
    study = {
        "languages": ["hi", "mr", "gu"],
        "corpus": corpus,
        "model": {"start_from": MINILM},
        "pretrain": {"steps": 0},
    }
    sentences, found = flores("hi", "gu", rows=200), {}
    with tempfile.TemporaryDirectory() as folder:
        xlmindic.run_study(study | {"arms": arms}, folder, until="pretrain")
        for arm in arms:
            found[arm] = float(
                finds_translation(*map(xlmindic.load(f"{folder}/{arm}").encode, sentences.values())).mean()
            )
    return found


def speed(student):
    from sentence_transformers import SentenceTransformer

    texts, found = [text for own in flores("hi", "bn").values() for text in own], {}
    for way, load in {"xlmindic": xlmindic.load, "sentence-transformers": SentenceTransformer}.items():
        rates = []
        for model, some in ((load(student), texts), (load(MINILM), texts[::4])):
            model.encode(some[::2])
            started = time.perf_counter()
            model.encode(some)
            rates.append(len(some) / (time.perf_counter() - started))
        found[way] = {"student": rates[0], "MiniLM": rates[1], "ratio": rates[0] / rates[1], "target": 20}
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=["cosine", "init", "speed"])
    parser.add_argument("model", nargs="?")
    arguments = parser.parse_args()
    print(json.dumps(globals()[arguments.figure](arguments.model)))
