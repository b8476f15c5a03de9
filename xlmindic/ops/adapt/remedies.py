"""Choose for each script whether a model should read it as it is written, or in another."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from xlmindic.config.choices import LATIN_SCHEMES
from xlmindic.core import progress
from xlmindic.core.groups import group_by
from xlmindic.core.languages import find_language
from xlmindic.ops.adapt.evidence import Evidence, Gain
from xlmindic.ops.adapt.judges import Judge, Reader
from xlmindic.text.builtin import TABLES
from xlmindic.text.pipeline import Pipeline
from xlmindic.text.some_scripts import scripts_of
from xlmindic.tokenizer.base import Tokenizer
from xlmindic.tokenizer.losses import MANY_UNKNOWN, unknown_rate

FEW_UNKNOWN = 0.01
BY_TOKENIZER = "the tokenizer alone"


@dataclass(frozen=True)
class Trial:
    script: str
    languages: list[str]
    scheme: str  # empty for the text as it is written
    unknown: float
    tokens_per_word: float
    chosen_on: str
    score: float | None = None
    margin: float | None = None  # of its difference from the text as it is written
    is_chosen: bool = False


def tokens_per_word(tokenizer: Tokenizer, lines: Sequence[str]) -> float:
    return sum(map(len, tokenizer.encode(lines))) / max(sum(len(line.split()) for line in lines), 1)


def _candidates(script: str) -> list[str]:
    """Into Devanagari, and into Latin letters."""
    divisible = [name for name in ("nagari", "iso15919") if script in scripts_of(TABLES[name][1]())]
    return [*(f"{name}:{script}" for name in divisible), *filter(None, [LATIN_SCHEMES.get(script)])]


def joined_schemes(schemes: Iterable[str]) -> list[str]:
    """One pass for each scheme. Devanagari comes last, or what it wrote would be converted again."""
    parts = sorted(
        (each.partition(":") for each in schemes if each), key=lambda each: (each[0] == "nagari", each)
    )
    by_name = group_by(parts, lambda each: each[0])
    return [name + own[0][1] + ",".join(script for *_, script in own) for name, own in by_name.items()]


def behind(tokenizer: Tokenizer, schemes: Sequence[str]) -> Tokenizer:
    return tokenizer.with_pipeline(Pipeline(schemes)) if any(schemes) else tokenizer


def try_remedies(reader: Reader, languages: Sequence[str], evidence: Evidence) -> Iterator[Trial]:
    """The pivot's script stays, as the others are brought to it. A model that has a scheme keeps that."""
    tokenizer, pivot = reader.model.tokenizer, find_language(evidence.pivot).script
    is_open = tokenizer.is_published
    for script, codes in group_by(languages, lambda code: find_language(code).script).items():
        if not (is_open and script != pivot and (schemes := _candidates(script))):
            continue
        lines = [line for code in codes for line in evidence.lines["dev"][code]]
        tokenizers = {scheme: behind(tokenizer, [scheme]) for scheme in ("", *schemes)}
        read = {
            scheme: (unknown_rate(own, lines), tokens_per_word(own, lines))
            for scheme, own in tokenizers.items()
        }
        judge = next((each for each in evidence.judges if any(map(each.scores, codes))), None)
        if judge:
            gains, best = _judged(
                judge,
                {name: reader.behind(own) for name, own in tokenizers.items()},
                list(filter(judge.scores, codes)),
            )
        else:
            # A tokenizer shows only what a model surely cannot read.
            gains, best = (
                {},
                min(read, key=lambda scheme: (max(read[scheme][0], FEW_UNKNOWN), read[scheme][1])),
            )
            best = best if read[""][0] >= MANY_UNKNOWN else ""
        data = judge.data("dev") if judge else BY_TOKENIZER
        for scheme in tokenizers:
            gain = gains.get(scheme)
            margin = gain.margin if gain and scheme else None
            yield Trial(
                script,
                codes,
                scheme,
                *read[scheme],
                data,
                gain.after if gain else None,
                margin,
                scheme == best,
            )


def _judged(judge: Judge, readers: dict[str, Reader], codes: Sequence[str]) -> tuple[dict[str, Gain], str]:
    """The highest mean, among the schemes under which no language loses more than its interval."""
    counts = {}
    with progress.track(f"Trying schemes for {', '.join(codes)}", len(readers), "schemes") as advance:
        for scheme, reader in readers.items():
            counts[scheme] = [judge.counts(reader, code, "dev") for code in codes]
            advance()
    pairs = {scheme: list(zip(counts[""], own, strict=True)) for scheme, own in counts.items()}
    gains = {scheme: Gain.of(own) for scheme, own in pairs.items()}

    def helps(scheme: str) -> bool:
        each = (Gain.of([pair]) for pair in pairs[scheme])
        return gains[scheme].change > 0 and all(-own.change <= own.margin for own in each)

    return gains, max(filter(helps, gains), key=lambda scheme: gains[scheme].change, default="")
