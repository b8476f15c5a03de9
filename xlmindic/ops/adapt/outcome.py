"""Each language before and after, and the tables of an adaptation."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xlmindic.core import progress
from xlmindic.core.languages import find_language
from xlmindic.core.words import joined, some_of
from xlmindic.ops.adapt.evidence import Evidence, Gain
from xlmindic.ops.adapt.judges import Reader
from xlmindic.ops.adapt.remedies import Trial, tokens_per_word
from xlmindic.pretrain.teacher import Literacy
from xlmindic.report.page import Block, Paragraph, Table
from xlmindic.tokenizer.losses import unknown_rate

Row = dict[str, Any]
COLUMNS = ("language", "measure", "data", "before", "after", "change", "margin", "outcome")
_UNKNOWN, _TOKENS, _COSINE = "unknown tokens", "tokens a word", "cosine with the original"
_HELD_OUT = "held-out text of the corpus"
_MORE_UNKNOWN = 0.001


def measure(before: Reader, after: Reader, languages: Sequence[str], evidence: Evidence) -> Iterator[Row]:
    """On data that nothing was chosen or trained on."""
    with progress.track("Measuring before and after", len(languages), "languages") as advance:
        for code in languages:
            lines, own = evidence.lines["test"][code], {"language": code}
            for judge in (judge for judge in evidence.judges if judge.scores(code)):
                gain = Gain.of([(judge.counts(before, code, "test"), judge.counts(after, code, "test"))])
                outcome = (
                    "no detectable change"
                    if abs(gain.change) <= gain.margin
                    else "better"
                    if gain.change > 0
                    else "worse"
                )
                yield (
                    own
                    | vars(gain)
                    | {
                        "measure": judge.measure(code),
                        "data": judge.data("test"),
                        "change": gain.change,
                        "outcome": outcome,
                    }
                )
            for name, function in ((_UNKNOWN, unknown_rate), (_TOKENS, tokens_per_word)):
                old, new = (function(each.model.tokenizer, lines) for each in (before, after))
                is_worse = name == _UNKNOWN and new - old > _MORE_UNKNOWN
                yield own | {
                    "measure": name,
                    "data": _HELD_OUT,
                    "before": old,
                    "after": new,
                    "change": new - old,
                    "outcome": "worse" * is_worse,
                }
            # The corpus chose which pieces stay, so text from elsewhere is the harder test.
            data, retrieval = _HELD_OUT, evidence.retrieval
            if retrieval and retrieval.scores(code):
                data, lines = retrieval.data("test"), retrieval.parts["test"][code]
            cosine = float((before.unit_vectors(lines) * after.unit_vectors(lines)).sum(1).mean())
            yield own | {"measure": _COSINE, "data": data, "after": cosine}
            advance()


def losses(rows: Sequence[Row]) -> list[str]:
    return [
        f"{find_language(row['language']).name} ({row['language']}) got worse: its {row['measure']} went "
        f"from {row['before']:.1%} to {row['after']:.1%}, on {row['data']}."
        for row in rows
        if row.get("outcome") == "worse"
    ]


def answer(rows: Sequence[Row], schemes: Sequence[str], before: float, after: float) -> Paragraph:
    """The sizes are in MB."""
    reads = f"through {joined(schemes)}" if schemes else "as it is written"
    sentences = [f"The adapted model reads text {reads}, and has gone from {before:,.0f} MB to {after:,.0f}."]
    scored = [row for row in rows if row.get("margin")]
    if better := [row for row in scored if row["outcome"] == "better"]:
        best = {row["language"]: row for row in sorted(better, key=lambda row: row["change"])}
        named = [f"{find_language(code).name} ({100 * row['change']:+.1f})" for code, row in best.items()]
        sentences.append(f"Frozen, it is better in {some_of(named[::-1], 6)}.")
    if scored and not losses(rows):
        sentences.append("No language is detectably worse." if better else "No change was detected.")
    return Paragraph(" ".join(sentences), "lead")


def reading_table(name: str, literacy: Mapping[str, Literacy], tokens: Mapping[str, float]) -> Table:
    rows = [
        [
            code,
            find_language(code).script,
            f"{own.unknown:.1%}",
            f"{tokens[code]:.2f}",
            "–" if own.names_found is None else f"{own.names_found:.0%}",
        ]
        for code, own in literacy.items()
    ]
    return Table(
        f"How {name} reads each language",
        ["language", "script", _UNKNOWN, _TOKENS, "country names matched to English"],
        rows,
    )


def trials_table(trials: Sequence[Trial]) -> Table:
    def score(trial: Trial) -> str:
        return (
            "–"
            if trial.score is None
            else f"{100 * trial.score:.1f}" + (f" ± {100 * trial.margin:.1f}" if trial.margin else "")
        )

    rows = [
        [
            ", ".join(each.languages),
            each.scheme or "as written",
            f"{each.unknown:.1%}",
            f"{each.tokens_per_word:.2f}",
            score(each),
            f"on {each.chosen_on}" * each.is_chosen,
        ]
        for each in trials
    ]
    caption = "The remedies for each script. ± is the interval of a difference from the text as written"
    return Table(caption, ["languages", "scheme", _UNKNOWN, _TOKENS, "score", "chosen"], rows)


def outcome_tables(rows: Sequence[Row]) -> list[Block]:
    scored = [
        [
            row["language"],
            row["measure"],
            *(f"{100 * row[key]:.1f}" for key in ("before", "after")),
            f"{100 * row['change']:+.1f} ± {100 * row['margin']:.1f}",
            row["outcome"],
        ]
        for row in rows
        if row.get("margin")
    ]
    data = " and ".join(dict.fromkeys(row["data"] for row in rows if row.get("margin")))
    found = {(row["language"], row["measure"]): row for row in rows}
    read = [
        [
            code,
            "{before:.1%} → {after:.1%}".format(**found[code, _UNKNOWN]),
            "{before:.2f} → {after:.2f}".format(**found[code, _TOKENS]),
            f"{found[code, _COSINE]['after']:.3f}",
        ]
        for code in dict.fromkeys(row["language"] for row in rows)
    ]
    columns = ["language", "measure", "before", "after", "change", "outcome"]
    scores = Table(f"The frozen model on {data}, in percent, with 95% intervals", columns, scored)
    return [
        *[scores] * bool(scored),
        Table("How it reads held-out text", ["language", _UNKNOWN, _TOKENS, _COSINE], read),
    ]
