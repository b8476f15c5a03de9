"""The [corpus] and [tokenizer] tables of a study."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from xlmindic.config.schema import (
    ANY_CASE,
    Count,
    Flag,
    Fraction,
    Invalid,
    LanguageCode,
    Many,
    Positive,
    between,
)

Format = Literal["lines", "blocks", "jsonl", "parquet", "leipzig", "wikiextractor"]


@dataclass(frozen=True)
class Source:
    """Files or a Hub data set. `path` and `subset` may hold {language}, {iso3} and {script}."""

    path: str | None = None
    """A file, a folder or a glob. It is local, or an fsspec URL."""
    hub: str | None = None
    """A Hub data set that is stored as Parquet, JSON Lines or text. It is streamed, and not saved."""
    subset: str | None = None
    """The subset of a Hub data set."""
    split: str = "train"
    """The split of a Hub data set."""
    revision: str | None = None
    """The revision of a Hub data set. Default: the newest, which the run then keeps."""
    format: Annotated[Format, ANY_CASE] | None = None
    """How the files are laid out. Default: told from each file's name and beginning."""
    field: str = "text"
    """The key or column that holds the text."""
    languages: Many[LanguageCode] = ()
    """The languages that this source serves. Default: all."""
    max_mb: Positive | None = None
    """The most to keep from this source, for each language."""

    def __post_init__(self) -> None:
        if bool(self.path) == bool(self.hub):
            raise Invalid("give either 'path' (files) or 'hub' (a data set's id).")
        if self.path and (self.subset or self.revision or self.split != "train"):
            raise Invalid("'subset', 'split' and 'revision' go with 'hub', not with 'path'.")


@dataclass(frozen=True)
class CorpusConfig:
    sources: Many[Source] = (Source(hub="HuggingFaceFW/fineweb-2", subset="{iso3}_{script}"),)
    """Where the text comes from. Default: FineWeb-2."""
    max_mb: dict[LanguageCode, Positive] = field(default_factory=dict)
    """The most to keep of a language, as in `{ as = 0.5 }`."""
    held_out: Annotated[float, between(0, 1, exclusive=True)] = 0.02
    """The share of each language's documents that nothing is trained on."""
    filter_script: Flag = True
    """Whether to drop a document that is not mostly in its language's script."""
    filter_duplicates: Flag = True
    """Whether to drop a repeat of a document."""
    min_characters: Count = 1
    """Shorter documents are dropped."""
    max_characters: Count | None = None
    """Longer documents are dropped."""
    exclude: Many[str] = ()
    """Paths and globs of evaluation files. A document that shares eight words in a row with them is
    dropped."""
    max_bad_records: Fraction = 0.01
    """The share of a source's records that may be unreadable before the run stops."""

    def __post_init__(self) -> None:
        if self.max_characters and self.max_characters < self.min_characters:
            raise Invalid("max_characters is below min_characters, so no document could be kept.")


@dataclass(frozen=True)
class TokenizerConfig:
    vocab_size: Annotated[int, between(16, 1_000_000)] = 32_000
    """The number of pieces, of which five are special. If the text cannot fill it, the error names the most
    that it can."""
    temperature: Positive = 2.0
    """A language's share of the sample goes as its characters to the power 1 / temperature."""
    sample_characters: Annotated[int, between(1000, 10**18)] = 20_000_000
    """The sample's size. A language with less text than its share is repeated."""
    character_coverage: Annotated[float, between(0.98, 1)] = 0.99995
    """The rarest characters, past this share of the sample, become unknown."""
