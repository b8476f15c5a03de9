"""The normaliser and then any schemes: all that happens to text before a tokenizer sees it."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from xlmindic.config.training import transliterating
from xlmindic.core.errors import XlmindicError
from xlmindic.text.libraries import LIBRARIES, Convert
from xlmindic.text.normaliser import NORMALISER_VERSION, NORMALISER_VERSIONS, normaliser, normaliser_steps
from xlmindic.text.schemes import Scheme, find_scheme
from xlmindic.text.scripts import script_counts
from xlmindic.text.steps import Step
from xlmindic.text.streams import recut

_RECORD_VERSION = 1


class Pipeline:
    """`schemes` are names or paths of table files, applied in order. With none, text is only normalised."""

    def __init__(self, schemes: Sequence[str] = (), normaliser: int = NORMALISER_VERSION) -> None:
        if normaliser not in NORMALISER_VERSIONS:
            raise XlmindicError(
                f"the normaliser has versions 1 to {NORMALISER_VERSION}, and no {normaliser!r}. "
                "Choose one of those, or upgrade xlmindic."
            )
        names = [schemes] if isinstance(schemes, str) else schemes
        self.normaliser = normaliser
        self.schemes = tuple(find_scheme(name, normaliser) for name in transliterating(names))

    def __call__(self, text: str) -> str:
        return self.convert(text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash(self.schemes)

    def __getstate__(self) -> dict[str, Any]:
        return {"schemes": self.schemes, "normaliser": self.normaliser}

    @functools.cached_property
    def convert(self) -> Convert:
        return _converter(self.schemes, self.normaliser)

    def recut(self, pieces: Iterable[str]) -> Iterator[str]:
        """Text in pieces that can be converted one by one: whole words, or whole lines for a library."""
        return recut(pieces, "line" if self.steps() is None else "word")

    def steps(self) -> list[Step] | None:
        """The whole pipeline as data, or None when a scheme calls a library."""
        return _steps(self.schemes, self.normaliser)

    def written_scripts(self, least_fraction: float = 0) -> set[str]:
        """The scripts that make up more than this share of some scheme's outputs. A library writes Latin."""
        found = set()
        for tables in (scheme.tables for scheme in self.schemes):
            counts = (
                script_counts("".join(output for _, output in tables[-1].entries()))
                if tables
                else {"Latn": 1}
            )
            found |= {name for name, count in counts.items() if count > least_fraction * sum(counts.values())}
        return found

    def record(self) -> dict[str, Any]:
        """JSON from which `from_record` makes the same pipeline, on any machine and in any later release."""
        schemes = [scheme.record() for scheme in self.schemes]
        return {"version": _RECORD_VERSION, "normaliser": self.normaliser, "schemes": schemes}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Pipeline":
        if record["version"] != _RECORD_VERSION or record["normaliser"] not in NORMALISER_VERSIONS:
            raise XlmindicError("this text pipeline was made by a later release. Upgrade xlmindic.")
        pipeline = cls((), record["normaliser"])
        pipeline.schemes = tuple(Scheme.from_record(each, pipeline.normaliser) for each in record["schemes"])
        return pipeline


def _steps(schemes: Sequence[Scheme], version: int) -> list[Step] | None:
    steps = list(normaliser_steps(version))
    for scheme in schemes:
        if (own := scheme.steps()) is None:
            return None
        steps += own
    return steps


@functools.lru_cache(maxsize=16)
def _converter(schemes: tuple[Scheme, ...], version: int) -> Convert:
    from xlmindic.text.engine import compile_steps

    if not schemes:
        return normaliser(version)
    if steps := _steps(schemes, version):
        return compile_steps(steps)
    before, last = _converter(schemes[:-1], version), schemes[-1]
    then = compile_steps(own) if (own := last.steps()) else LIBRARIES[last.name]
    return lambda text: then(before(text))
