"""The lines of a few corpus files, for work that is too small to need them cleaned and stored."""

from collections.abc import Iterator, Sequence

from xlmindic.config.corpus import CorpusConfig, Source
from xlmindic.core import progress
from xlmindic.core.errors import XlmindicError
from xlmindic.core.languages import Language
from xlmindic.corpus.documents import BadRecord, Position, parse_documents, read_chunks
from xlmindic.corpus.inputs import find_feed


def read_lines(paths: Sequence[str], language: Language) -> Iterator[str]:
    records, bad = 0, list[BadRecord]()
    for feed in [find_feed(Source(path=path), language, None) for path in paths]:
        for reading in feed.readings():
            progress.say(f"{language.code}: {reading}")
        for chunk in read_chunks(feed.files, None, feed.source.field, Position()):
            documents = list(parse_documents(chunk))
            records += len(documents)
            bad += (each for each in documents if isinstance(each, BadRecord))
            if len(bad) > CorpusConfig.max_bad_records * records:
                raise XlmindicError(f"{bad[0]} {len(bad):,} of {records:,} records cannot be read.")
            yield from (line for each in documents if isinstance(each, str) for line in each.splitlines())
    if bad:
        progress.warn(f"left out {len(bad):,} of {records:,} records. The first is {bad[0]}")
