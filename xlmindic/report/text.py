"""What a corpus and tokenizers did to each language."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from xlmindic.corpus.clean import CleanCorpus
from xlmindic.pretrain.batches import Exposure
from xlmindic.report.figures import MOST_NAMED, MOST_SERIES, arm_looks, legend, only_first, panels
from xlmindic.report.page import Block, Figure, Table
from xlmindic.tokenizer.fertility import LanguageQuality, TokenizerQuality
from xlmindic.tokenizer.losses import MANY_UNKNOWN

if TYPE_CHECKING:
    import matplotlib.figure

FERTILITY_COLUMNS = ["tokenizer", "metric", "language_a", "language_b", "value"]
_FORMATS = {"fertility": ".2f", "continued": ".1%", "unbroken": ".1%", "unknown": ".2%", "length": ".1f"}
_LONG_TABLE = 16


def corpus_table(arms: Sequence[str], corpus: CleanCorpus) -> Table:
    reasons = list(dict.fromkeys(reason for counts in corpus.counts.values() for reason in counts.dropped))
    rows = []
    for code, counts in corpus.counts.items():
        kept = (counts.documents["train"], counts.documents["held_out"], counts.characters["train"])
        rows.append([code, *(f"{n:,}" for n in (*kept, *(counts.dropped.get(r, 0) for r in reasons)))])
    columns = [
        "language",
        "training",
        "held out",
        "training characters",
        *(r.replace("_", " ") for r in reasons),
    ]
    return Table(f"The corpus of {', '.join(arms)}: documents kept, and dropped by reason", columns, rows)


def exposure_table(exposures: Mapping[str, Mapping[str, Exposure]]) -> Table:
    rows = []
    for arm, languages in exposures.items():
        for code, own in languages.items():
            seen = f"{own.passes * own.characters:,.0f}"
            rows.append([code, arm, f"{own.share:.1%}", f"{own.tokens:,}", f"{own.passes:,.2f}", seen])
    caption = (
        "Text seen in pretraining. In the same steps, an arm with fewer tokens to a word reads more text"
    )
    return _by_language(caption, ["share of rows", "tokens in corpus", "passes", "characters seen"], rows)


def fertility_table(qualities: Mapping[str, TokenizerQuality]) -> Table:
    rows = []
    for arm, quality in qualities.items():
        for code, own in quality.languages.items():
            shared = list(_shared_with(quality, code).values())
            rows.append([code, arm, *_measures(own), f"{np.mean(shared):.1%}" if shared else "–"])
    caption = "Tokenizers. Shared is the mean overlap of a language's pieces with each other language's"
    columns = ["fertility", "continued", "unbroken", "unknown", "tokens a sentence", "shared"]
    return _by_language(caption, columns, rows)


def _shared_with(quality: TokenizerQuality, code: str) -> dict[str, float]:
    return {other: quality.shared[code, other] for other in quality.languages if other != code}


def _by_language(caption: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    rows = sorted(rows, key=lambda row: row[0])
    return Table(caption, ["language", "arm", *columns], rows, folded=len(rows) > _LONG_TABLE)


def _measures(own: LanguageQuality) -> list[str]:
    return [format(getattr(own, name), style) for name, style in _FORMATS.items()]


def fertility_summary(name: str, vocab_size: int, quality: TokenizerQuality) -> list[Block]:
    """One tokenizer's tables, for the terminal."""
    rows = [
        [code, *_measures(own), "-" if own.length_vs_english is None else f"{own.length_vs_english:.2f}"]
        for code, own in quality.languages.items()
    ]
    columns = ["language", *_FORMATS, "vs English"]
    blocks: list[Block] = [Table(f"{name} ({vocab_size:,} pieces)", columns, rows)]
    return [*blocks, _shared_table(name, quality)] if len(quality.languages) > 1 else blocks


def _shared_table(name: str, quality: TokenizerQuality) -> Table:
    caption, codes = (
        f"{name}: pieces that both languages use, as % of those that either uses",
        quality.languages,
    )
    if len(codes) <= MOST_NAMED:
        rows = [[a, *("-" if a == b else f"{100 * quality.shared[a, b]:.0f}" for b in codes)] for a in codes]
        return Table(caption, ["", *codes], rows)
    rows = []
    for code in codes:
        shared = _shared_with(quality, code)
        nearest = max(shared, key=shared.__getitem__)
        rows.append(
            [code, f"{100 * np.mean(list(shared.values())):.0f}", f"{100 * shared[nearest]:.0f}", nearest]
        )
    return Table(f"{caption}. --out writes every pair", ["language", "mean", "most", "with"], rows)


def fertility_records(qualities: Mapping[str, TokenizerQuality]) -> Iterator[dict[str, Any]]:
    """The rows of fertility.csv, from each tokenizer's name and quality."""
    for name, quality in qualities.items():
        languages = quality.languages
        rows = [(metric, a, "", value) for a in languages for metric, value in vars(languages[a]).items()]
        rows += [("shared", a, b, quality.shared[a, b]) for a, b in itertools.combinations(languages, 2)]
        yield from (dict(zip(FERTILITY_COLUMNS, (name, *r), strict=True)) for r in rows if r[-1] is not None)


def fertility_blocks(qualities: Mapping[str, TokenizerQuality], text: str) -> list[Block]:
    caption = f"Pieces per word, each word encoded alone, and words kept whole, on {text}."
    caption += only_first(MOST_SERIES, len(qualities), "arms")
    if any(own.unknown >= MANY_UNKNOWN for each in qualities.values() for own in each.languages.values()):
        caption += " A cross marks many unknown tokens. Fertility is then low because words are lost."
    drawn = dict(itertools.islice(qualities.items(), MOST_SERIES))
    return [Figure("fertility", caption, partial(_fertility_figure, drawn)), fertility_table(qualities)]


def _fertility_figure(qualities: Mapping[str, TokenizerQuality]) -> "matplotlib.figure.Figure":
    codes = sorted({code for quality in qualities.values() for code in quality.languages})
    is_wide = 12 <= len(codes) <= MOST_NAMED
    figure, axes = panels(2, 1 if is_wide else 2, (8.4 if is_wide else 4.2, 2.8))
    width = 0.8 / len(qualities)
    colours = {arm: look["color"] for arm, look in arm_looks(qualities).items()}
    titles = {"fertility": "Fertility", "unbroken": "Unbroken words"}
    for axis, (measure, title) in zip(axes, titles.items(), strict=True):
        for index, (arm, quality) in enumerate(qualities.items()):
            values, colour = [getattr(own, measure) for own in quality.languages.values()], colours[arm]
            are_lost = np.array([own.unknown >= MANY_UNKNOWN for own in quality.languages.values()])
            if len(codes) > MOST_NAMED:
                places = np.argsort(np.argsort(values)) + 1.0
                axis.plot(sorted(places), sorted(values), color=colour)
            else:
                places = np.array([codes.index(c) - 0.4 + width * (index + 0.5) for c in quality.languages])
                axis.bar(places, values, width, color=colour)
            if are_lost.any():
                axis.plot(places[are_lost], np.array(values)[are_lost], "kx", clip_on=False)
        if len(codes) > MOST_NAMED:
            axis.set(title=title, xlabel="languages, in each arm's own order", ylim=(0, None))
        else:
            axis.set_title(title)
            axis.set_xticks(
                range(len(codes)), codes, rotation=90 * (len("".join(codes)) > (70 if is_wide else 33))
            )
    legend(figure, [(arm, {"color": colour, "linewidth": 6}) for arm, colour in colours.items()])
    return figure
