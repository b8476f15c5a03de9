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
    hub: str | None = None
    subset: str | None = None
    split: str = "train"
    revision: str | None = None
    format: Annotated[Format, ANY_CASE] | None = None  # by default, from each file's name and beginning
    field: str = "text"
    languages: Many[LanguageCode] = ()  # by default, all of the study's
    max_mb: Positive | None = None  # for each language

    def __post_init__(self) -> None:
        if bool(self.path) == bool(self.hub):
            raise Invalid("give either 'path' (files) or 'hub' (a data set's id).")
        if self.path and (self.subset or self.revision or self.split != "train"):
            raise Invalid("'subset', 'split' and 'revision' go with 'hub', not with 'path'.")


@dataclass(frozen=True)
class CorpusConfig:
    sources: Many[Source] = (Source(hub="HuggingFaceFW/fineweb-2", subset="{iso3}_{script}"),)
    max_mb: dict[LanguageCode, Positive] = field(default_factory=dict)
    held_out: Annotated[float, between(0, 1, exclusive=True)] = 0.02
    filter_script: Flag = True
    filter_duplicates: Flag = True
    min_characters: Count = 1
    max_characters: Count | None = None
    exclude: Many[str] = ()  # evaluation files
    max_bad_records: Fraction = 0.01

    def __post_init__(self) -> None:
        if self.max_characters and self.max_characters < self.min_characters:
            raise Invalid("max_characters is below min_characters, so no document could be kept.")


@dataclass(frozen=True)
class TokenizerConfig:
    vocab_size: Annotated[int, between(16, 1_000_000)] = 32_000
    temperature: Positive = 2.0
    sample_characters: Annotated[int, between(1_000, 10**18)] = 20_000_000
    character_coverage: Annotated[float, between(0.98, 1)] = 0.99995
