"""The data sets that the shipped configs name, in the Hub's layouts, made from a study's data folder.

Where that folder lacks a language or a task, other text in the same script stands in, with labels dealt in
turn. So no score on these sets means anything.
"""

import csv
import functools
import gzip
import io
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import datasets
import yaml

from .hub import Hub

Rows = list[dict[str, Any]]
Files = dict[str, bytes]

DOCUMENTS, EXAMPLES = 120, 16  # in a language's subset of a corpus, and in a split of a task
FLORES = "openlanguagedata/flores_plus"
NAMES = {
    "as": "asm_Beng", "bh": "bho_Deva", "bn": "ben_Beng", "bpy": "bpy_Beng", "dv": "div_Thaa",
    "en": "eng_Latn", "gom": "gom_Deva", "gu": "guj_Gujr", "hi": "hin_Deva", "kn": "kan_Knda",
    "mai": "mai_Deva", "ml": "mal_Mlym", "mr": "mar_Deva", "ne": "npi_Deva", "or": "ory_Orya",
    "pa": "pan_Guru", "sa": "san_Deva", "si": "sin_Sinh", "ta": "tam_Taml", "te": "tel_Telu",
}  # fmt: skip
_SAME_SCRIPT = {"bpy": "bn", "gom": "mr"}
_ELEVEN = ("as", "bn", "gu", "hi", "kn", "ml", "mr", "or", "pa", "ta", "te")
_SPLITS = ("train", "validation", "test")
_TAGS = ["O", "B-PER", "I-PER", "B-ORG", "I-ORG", "B-LOC", "I-LOC"]
_SENTIMENTS = ["negative", "neutral", "positive"]
_GLUE_CLASSES = {
    "sna": ["kolkata", "state", "national", "sports", "entertainment", "international"],
    "inltkh": [
        "entertainment", "business", "tech", "sports", "state", "spirituality", "tamil-cinema", "positive",
        "negative", "neutral",
    ],
    "iitp-mr": _SENTIMENTS,
    "iitp-pr": _SENTIMENTS,
    "actsa-sc": ["positive", "negative"],
}  # fmt: skip


def fill(hub: Hub, data: Path) -> None:
    hub.commit("HuggingFaceFW/fineweb-2", _fineweb(data))
    hub.commit("wikimedia/wikipedia", _wikipedia(data))
    hub.commit("allenai/c4", _c4(data))
    hub.commit("ai4bharat/indic_glue", _parquet_set(dict(_indic_glue(data))))
    hub.commit("unimelb-nlp/wikiann", _parquet_set({code: _wikiann(data, code) for code in _ELEVEN}))
    hub.commit("Sakshamrzt/IndicNLP-Multilingual", _news(data))
    hub.commit("Davlan/sib200", _sib200(data))
    hub.commit(FLORES, _flores(data))
    hub.gated.add(FLORES)


@functools.cache
def _sentences(data: Path, code: str) -> list[str]:
    name = "dhivehi.txt" if code == "dv" else f"parallel/flores/{NAMES[_SAME_SCRIPT.get(code, code)]}.devtest"
    return (data / name).read_text().removesuffix("\n").split("\n")


def _documents(data: Path, code: str, part: int) -> list[str]:
    """Of a few lines each. Each corpus takes its own `part` of a language's text."""
    wanted, lines = 8 * DOCUMENTS, []
    if (path := data / f"corpus/{code}.jsonl.gz").exists():
        with gzip.open(path) as file:
            every = (line for row in file for line in json.loads(row)["text"].splitlines() if line.strip())
            lines = list(itertools.islice(every, wanted))
    lines = (lines + _sentences(data, code)[::-1])[:wanted]
    return ["\n".join(lines[first : first + 4]) for first in range(0, len(lines), 4)][part::2]


def _card(subsets: Mapping[str, Mapping[str, str]]) -> Files:
    configs = [
        {"config_name": name, "data_files": [{"split": split, "path": path} for split, path in paths.items()]}
        for name, paths in subsets.items()
    ]
    return {"README.md": f"---\n{yaml.safe_dump({'configs': configs})}---\n".encode()}


def _parquet(rows: Rows | datasets.Dataset) -> bytes:
    import pyarrow.parquet

    file = io.BytesIO()
    table = pyarrow.Table.from_pylist(rows) if isinstance(rows, list) else rows.data.table
    pyarrow.parquet.write_table(table, file, row_group_size=50)
    return file.getvalue()


def _json_lines(rows: Rows) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def _parquet_set(subsets: Mapping[str, Mapping[str, Rows | datasets.Dataset]]) -> Files:
    """The layout that `push_to_hub` writes."""
    card = _card({name: {split: f"{name}/{split}-*" for split in splits} for name, splits in subsets.items()})
    return card | {
        f"{name}/{split}-00000-of-00001.parquet": _parquet(rows)
        for name, splits in subsets.items()
        for split, rows in splits.items()
    }


def _fineweb(data: Path) -> Files:
    names = {code: name for code, name in NAMES.items() if code != "en"}
    files = _card({name: {s: f"data/{name}/{s}/*" for s in ("test", "train")} for name in names.values()})
    for code, name in names.items():
        language, script = name.split("_")
        rows = [
            {"text": text, "id": str(number), "language": language, "language_script": script}
            for number, text in enumerate(_documents(data, code, 0))
        ]
        parts = {"test/000_00000": rows[:2], "train/000_00000": rows[2::2], "train/000_00001": rows[3::2]}
        files |= {f"data/{name}/{part}.parquet": _parquet(rows) for part, rows in parts.items()}
    return files


def _wikipedia(data: Path) -> Files:
    def articles(code: str) -> Rows:
        numbered = enumerate(_documents(data, code, 1))
        return [{"id": str(n), "url": "", "title": text.split()[0], "text": text} for n, text in numbered]

    return _parquet_set({f"20231101.{code}": {"train": articles(code)} for code in NAMES})


def _c4(data: Path) -> Files:
    rows = [
        {"text": text, "timestamp": "2019-04-25T12:57:54Z", "url": ""} for text in _documents(data, "en", 0)
    ]
    parts = {"validation.00000-of-00001": rows[:2], "train.00000-of-00002": rows[2::2]}
    parts["train.00001-of-00002"] = rows[3::2]
    card = _card({"en": {split: f"en/c4-{split}.*.json.gz" for split in ("train", "validation")}})
    return card | {
        f"en/c4-{n}.json.gz": gzip.compress(_json_lines(rows), mtime=0) for n, rows in parts.items()
    }


def _flores(data: Path) -> Files:
    names = {code: name for code, name in NAMES.items() if code not in ("dv", *_SAME_SCRIPT)}
    files = _card({name: {s: f"{s}/{name}.jsonl" for s in ("dev", "devtest")} for name in names.values()})
    for code, name in names.items():
        language, script = name.split("_")
        rows = [
            {"id": number, "iso_639_3": language, "iso_15924": script, "text": text}
            for number, text in enumerate(_sentences(data, code))
        ]
        files |= {f"dev/{name}.jsonl": _json_lines(rows[:2]), f"devtest/{name}.jsonl": _json_lines(rows)}
    return files


def _split(
    rows: Rows, splits: Sequence[str] = _SPLITS, **features: Any
) -> dict[str, Rows | datasets.Dataset]:
    """Deals the rows out. `features` gives the columns whose class names the set declares."""
    dealt = {split: rows[number :: len(splits)][:EXAMPLES] for number, split in enumerate(splits)}
    if not features:
        return dict(dealt)
    declared = datasets.Features(datasets.Dataset.from_list(rows[:1]).features | features)
    return {split: datasets.Dataset.from_list(rows, declared) for split, rows in dealt.items()}


def _csv_rows(path: Path) -> list[list[str]]:
    if not path.exists():
        return []
    with path.open(newline="") as file:
        return list(csv.reader(file))


def _in_turn(data: Path, code: str, labels: Sequence[Any]) -> list[tuple[Any, str]]:
    """Each label lasts six rows, so that every split of two or three gets them all."""
    return [
        (labels[n // 6 % len(labels)], text) for n, text in enumerate(_sentences(data, code)[: 3 * EXAMPLES])
    ]


def _sib200(data: Path) -> Files:
    names = {code: name for code, name in NAMES.items() if code not in ("dv", *_SAME_SCRIPT)}
    stems = dict(zip(_SPLITS, ("train", "dev", "test"), strict=True))
    files = _card(
        {name: {s: f"data/{name}/{stem}.tsv" for s, stem in stems.items()} for name in names.values()}
    )
    for code, name in names.items():
        pairs = _in_turn(data, code, ["geography", "health", "sports"])
        for number, stem in enumerate(stems.values()):
            file = io.StringIO()
            rows = [(at, *pair) for at, pair in enumerate(pairs)][number::3]
            csv.writer(file, delimiter="\t").writerows([("index_id", "category", "text"), *rows])
            files[f"data/{name}/{stem}.tsv"] = file.getvalue().encode()
    return files


def _news(data: Path) -> Files:
    """Its classes are bare numbers, which each language counts for itself."""
    subsets = {
        "gu": "gu",
        "kn": "kn",
        "mal": "ml",
        "mr": "mr",
        "ori": "or",
        "pa": "pa",
        "ta": "ta",
        "tel": "te",
    }
    files = _card({name: {s: f"{name}/{s}.jsonl" for s in ("train", "test")} for name in subsets})
    for name, code in subsets.items():
        pairs = _in_turn(data, code, range(3))
        if table := _csv_rows(data / f"tasks/news/{code}/train.csv"):
            header, column = table[0], int(table[0][0].lower() == "text")
            named = [(row[column], row[1 - column]) for row in table if row[column] and row != header]
            classes = sorted({label for label, _ in named})[: 4 if code == "pa" else 3]
            texts = [[text for label, text in named if label == each] for each in classes]
            pairs = [(n, text) for n, each in enumerate(texts) for text in each[: EXAMPLES // 2]]
        rows = [{"class": label, "news": text} for label, text in pairs]
        rows = [{"headline": row["news"][:20], **row} for row in rows] if code == "pa" else rows
        files |= {
            f"{name}/{s}.jsonl": _json_lines(part) for s, part in _split(rows, ("train", "test")).items()
        }
    return files


def _wikiann(data: Path, code: str) -> dict[str, Rows | datasets.Dataset]:
    if (path := data / f"tasks/wikiann/{code}/train.tsv").exists():
        blocks = path.read_text().strip().split("\n\n")[: 3 * EXAMPLES]
        tagged = [[line.split("\t") for line in block.split("\n")] for block in blocks]
    else:
        tags = ["B-PER", "I-PER", "O", "O", "B-LOC", "O"]
        tagged = [
            list(zip(text.split(), tags, strict=False)) for text in _sentences(data, code)[: 3 * EXAMPLES]
        ]
    rows = [
        {"tokens": [w for w, _ in pairs], "ner_tags": [tag for _, tag in pairs], "langs": [code] * len(pairs)}
        for pairs in tagged
    ]
    return _split(rows, ner_tags=datasets.List(datasets.ClassLabel(names=_TAGS)))


def _indic_glue(data: Path) -> Iterator[tuple[str, dict[str, Rows | datasets.Dataset]]]:
    samples = data / "tasks/indicglue-samples"
    for name in ("bbca.hi", "sna.bn", "iitp-mr.hi", "iitp-pr.hi", "actsa-sc.te"):
        task, code = name.split(".")
        pairs = _csv_rows(samples / name / f"{code}-train.csv")
        if task.startswith("iitp"):  # the samples are all of one class
            pairs = _in_turn(data, code, _SENTIMENTS)
        rows = [{"text": text, "label": label} for label, text in pairs]
        if task == "actsa-sc":  # as IndicGLUE's loader labelled it
            rows = [row | {"label": "positive"} for row in rows]
        if task == "bbca":
            yield name, _split(rows, ("train", "test"))
        else:
            yield name, _split(rows, label=datasets.ClassLabel(names=_GLUE_CLASSES[task]))
    for code in ("gu", "ml", "mr", "ta", "te"):
        names = _GLUE_CLASSES["inltkh"]
        pairs = _in_turn(data, code, names[7:] if code == "te" else names[:3])
        rows = [{"text": text, "label": label} for label, text in pairs]
        yield f"inltkh.{code}", _split(rows, label=datasets.ClassLabel(names=names))
    modes = enumerate(_in_turn(data, "hi", ["Narrative", "Descriptive", "Dialogue"]))
    rows = [
        {"sentence": text, "discourse_mode": mode, "story_number": 1, "id": n} for n, (mode, text) in modes
    ]
    yield "md.hi", _split(rows)
    for code in _ELEVEN:
        yield f"wstp.{code}", _split(_section_titles(data, code))
        yield f"csqa.{code}", _split(_cloze(data, code), ("test",))


def _four_words(data: Path, code: str) -> Iterator[tuple[str, list[str]]]:
    """Short sentences, each with four of its words."""
    for text in _sentences(data, code):
        if len(words := list(dict.fromkeys(text.split()))) >= 4 and len(text) < 90:
            yield text, words[:4]


def _section_titles(data: Path, code: str) -> Rows:
    columns = [f"title{letter}" for letter in "ABCD"]
    return [
        {
            "sectionText": text,
            "correctTitle": columns[n % 4],
            **dict(zip(columns, words, strict=True)),
            "url": "",
        }
        for n, (text, words) in enumerate(_four_words(data, code))
    ]


def _cloze(data: Path, code: str) -> Rows:
    if (path := data / f"tasks/indicglue-samples/csqa.{code}/{code}.json").exists():
        return json.loads(path.read_text())["cloze_data"]
    rest = {"category": "ORG", "title": "", "out_of_context_options": []}
    return [
        {
            "question": text.replace(words[0], "<MASK>", 1),
            "answer": words[0],
            "options": sorted(words),
            **rest,
        }
        for text, words in _four_words(data, code)
    ]
