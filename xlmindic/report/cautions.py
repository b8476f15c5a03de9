"""Cautions as a report shows them: merged by subject, each with a letter that marks what it bears on."""

import string
from collections.abc import Collection, Iterable

from xlmindic.core.groups import group_by
from xlmindic.core.words import some_of
from xlmindic.report.page import Fold, Paragraph
from xlmindic.stats.cautions import Caution

_OTHER = "Other cautions"


class Cautions:
    def __init__(self, warnings: Iterable[Paragraph], arms: Collection[str]):
        found = (each.text if isinstance(each.text, Caution) else Caution(each.text) for each in warnings)
        groups, self._arms = group_by(found, lambda each: each.subject or _OTHER), arms
        self._groups = dict(sorted(groups.items(), key=lambda group: not self._overturn(group[1])))
        marked = [name for name, own in self._groups.items() if any(c.arms or c.places for c in own)]
        self._letters = dict(zip(marked, string.ascii_lowercase, strict=False))

    def _overturn(self, cautions: Iterable[Caution]) -> bool:
        """Who won means little between arms of which none has learnt."""
        return {arm for each in cautions if each.is_grave for arm in each.arms} >= {*self._arms}

    def marks(self, arm: str, place: tuple[str, str] | None = None) -> str:
        """Of one score, or with no place, of the arm as a whole."""

        def bears_on(caution: Caution) -> bool:
            is_there = place in caution.places if place else not caution.places and bool(caution.arms)
            return is_there and arm in (caution.arms or [arm])

        return "".join(mark for name, mark in self._letters.items() if any(map(bears_on, self._groups[name])))

    def folds(self, overturning: bool) -> list[Fold]:
        found = list[Fold]()
        for subject, own in self._groups.items():
            if overturning != self._overturn(own):
                continue
            arms = list(dict.fromkeys(arm for each in own for arm in each.arms))
            whose = ["every arm"] if len(arms) == len(self._arms) > 1 else arms
            title = f"({self._letters[subject]}) {subject}" if subject in self._letters else subject
            title += ", where marked" * (not overturning and any(each.places for each in own))
            title += f": {some_of(whose, 4)}." if whose else "."
            title += " So the comparison may mean little." * (
                overturning and not found and len(self._arms) > 1
            )
            texts = [Paragraph(text, "warning") for text in dict.fromkeys(own)]
            found.append(Fold(title, texts, "warning" if overturning else "note"))
        return found
