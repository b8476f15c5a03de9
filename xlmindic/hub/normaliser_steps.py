"""Our text pipeline as tokenizer.json normaliser steps, which replace one pattern at a time.

A table's rules all look at the same input, but each step sees what the last one left. So the steps first put
a private-use marker after each character that a rule fits, and only then replace anything.

Replaced text takes the offsets of the match's last character. So a step matches one character and looks
around it, except at the end of a word, where it takes in what follows so that the word's span is whole.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from xlmindic.core.groups import group_by
from xlmindic.text.pipeline import Pipeline
from xlmindic.text.steps import Compose, DropBeside, InAddresses, Rewrite, Rule, Step

Json = dict[str, Any]

# Markers come from Unicode's last private-use plane. Text that has one gets another unknown character.
_KEY_END, _BEGUN, _DONE, _GONE, _FIRST_RULE = map(chr, range(0x10F000, 0x10F005))
TEXT_START = "\U0010efff"
_ANY_MARKER, _UNKNOWN = r"[\x{10f000}-\x{10fffc}]", "\U0010fffd"
_NOT_FIRST = f"(?<=[^\\s{TEXT_START}].)"  # the character just matched does not begin a word
_IN_WORD = r"[^\x00-\x20]"
# Beyond this many entries a tokenizer would take too long over each sentence.
_MOST_ENTRIES = 4_000
# From this many letters on, a marker of their own saves steps.
_FEWEST_WITH_SUFFIX = 5


def why_not_compiled(pipeline: Pipeline) -> str | None:
    for scheme in pipeline.schemes:
        if not scheme.tables:
            return f"the scheme {scheme.name} calls a library"
        if not scheme.source:
            continue
        [table] = scheme.tables
        if table.rules and any(len(key) > 1 for key in table.letters):
            return f"the table {scheme.name} has both rules and keys of several characters"
        if sum(1 for _ in table.entries()) > _MOST_ENTRIES:
            return f"the table {scheme.name} has over {_MOST_ENTRIES:,} entries"
    return None


def normaliser_steps(pipeline: Pipeline, start: str = "") -> list[Json]:
    """No step of a pipeline that cannot be compiled. `start`, if given, goes before each text."""
    steps = [] if why_not_compiled(pipeline) else pipeline.steps() or []
    # Prepended now, while the text's first character is still there to give it offset 0.
    prepend = [{"type": "Prepend", "prepend": start}] if start else []
    compiled = (json for step in steps for json in _compile(step))
    return [replace(f"{_ANY_MARKER}|{TEXT_START}", _UNKNOWN), *prepend, *compiled]


def replace(pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _compile(step: Step) -> Iterable[Json]:
    if isinstance(step, Compose):
        return [{"type": "NFC"}]
    if isinstance(step, DropBeside):
        dropped, beside = _one_of(step.dropped), _one_of(step.neighbours)
        rest_of_run = f"(?<={beside}.){dropped}*|(?<!{dropped}.){dropped}*(?={beside})"
        return [replace(f"{_starting_with(sorted(step.dropped))}(?:{rest_of_run})", "")]
    if isinstance(step, InAddresses):
        # A search goes on where the last match ended, or else begins at a word that is an address.
        start = rf"(?:\G(?!\A)|(?<!{_IN_WORD})(?={_IN_WORD}*?(?:://|@|\.[a-z][a-z])))"
        return [
            replace(rf"{start}{_IN_WORD}*?\K{_literal(key)}", to) for key, to in sorted(step.letters.items())
        ]
    return _long_keys(step.letters) if any(len(key) > 1 for key in step.letters) else _single_letters(step)


def _long_keys(letters: Mapping[str, str]) -> Iterator[Json]:
    """One step cuts the text into keys from left to right, as the engine does. Then each is replaced."""
    keys, end = sorted(letters, key=len, reverse=True), _literal(_KEY_END)
    word_ends = rf"(?![\p{{L}}\p{{M}}]|{_one_of(key[0] for key in keys)})"
    yield replace(f"(?:{'|'.join(map(_literal, keys))})\\K", _KEY_END)
    for _, same_length in itertools.groupby(keys, len):
        patterns, rests = defaultdict(list), set()
        for key in same_length:
            rest = _literal(key[1:]) + end
            patterns[letters[key]].append(rf"{_literal(key[0])}(?:{_NOT_FIRST}{rest}{word_ends}|(?={rest}))")
            rests.add(rest)
        yield from (replace("|".join(group), output + _BEGUN) for output, group in patterns.items())
        yield replace(f"{_literal(_BEGUN)}(?:{'|'.join(sorted(rests))})?", _DONE)
    yield replace(_literal(_DONE), "")


def _single_letters(table: Rewrite) -> Iterator[Json]:
    rules, plain = list(table.rules), dict(table.letters)
    keys = {key for key, _ in table.entries()}
    # Where an output is also a key, only a marker tells the letters that are still to be replaced.
    feeds_itself = any(keys.intersection(output) for _, output in table.entries())
    if feeds_itself:
        rules, plain = [*rules, Rule(plain)], {}
    markers = map(chr, itertools.count(ord(_FIRST_RULE)))
    suffixes, overrides = {}, {}
    for rule in rules:
        for suffix, letters in _by_suffix(rule.letters, plain).items():
            marker = next(markers)
            yield replace(_place_after(letters, rule), marker)
            if suffix is None:
                overrides[marker] = letters
            else:
                suffixes[marker] = suffix
    silent = [marker for marker, suffix in suffixes.items() if not suffix]
    if silent:
        yield replace(_starting_with(silent), "")
    yield from _replacements(plain, overrides)
    yield from (replace(_literal(marker), suffix) for marker, suffix in suffixes.items() if suffix)


def _by_suffix(letters: Mapping[str, str], plain: Mapping[str, str]) -> dict[str | None, dict[str, str]]:
    """A rule's entries by what they add to the plain output, as `ka` adds `a`. The rest are under None."""
    added = defaultdict(list)
    for key, output in letters.items():
        if key in plain and output.startswith(plain[key]):
            added[output.removeprefix(plain[key])].append(key)
    common = {suffix: keys for suffix, keys in added.items() if len(keys) >= _FEWEST_WITH_SUFFIX}
    suffixes = {key: suffix for suffix, keys in common.items() for key in keys}
    groups: dict[str | None, dict[str, str]] = defaultdict(dict)
    for key, output in letters.items():
        groups[suffixes.get(key)][key] = output
    return groups


def _place_after(letters: Collection[str], rule: Rule) -> str:
    """The empty place after each letter that the rule fits and that has no marker yet."""
    behind = f"(?<={_behind(rule.preceded_by)})"
    if rule.not_preceded_by:
        behind += f"(?<!{_behind([rule.not_preceded_by, *rule.preceded_by])})"
    ahead = f"{_ANY_MARKER}?".join(map(_one_of, rule.followed_by))
    if rule.not_followed_by:
        ahead += f"(?!{_ANY_MARKER}?{_one_of(rule.not_followed_by)})"
    return rf"{_starting_with(letters)}{behind}(?!{_ANY_MARKER})(?={ahead})\K"


def _behind(neighbours: Iterable[frozenset[str]]) -> str:
    """A look-behind cannot hold `?`, so it lists every way in which the neighbours may be marked."""
    spellings = [(_one_of(members), _one_of(members) + _ANY_MARKER) for members in neighbours]
    return "|".join("".join(parts) + "." for parts in itertools.product(*spellings))


def _replacements(plain: Mapping[str, str], overrides: Mapping[str, Mapping[str, str]]) -> Iterator[Json]:
    """One step for each output. What is dropped goes last, so that a word's span can take it in."""
    not_overridden = f"(?!{_one_of(overrides)})" if overrides else ""
    patterns = defaultdict(list)
    for ending, letters in [(not_overridden, plain), *((_literal(m), own) for m, own in overrides.items())]:
        for output, keys in group_by(letters, letters.__getitem__).items():
            patterns[output].append(_starting_with(keys) + ending)
    gone, dropped = _literal(_GONE), patterns.pop("", None)
    tail = rf"(?:{_NOT_FIRST}{gone}+(?![\p{{L}}\p{{M}}{gone}]))?" if dropped else ""
    if dropped:
        yield replace("|".join(dropped), _GONE)
    yield from (replace(f"(?:{'|'.join(group)}){tail}", output) for output, group in patterns.items())
    if dropped:
        yield replace(gone, "")


def _literal(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def _starting_with(characters: Collection[str]) -> str:
    """The regex library skips ahead to a few alternatives, but tries a class at every position."""
    return f"(?:{'|'.join(map(_literal, characters))})" if len(characters) <= 32 else _one_of(characters)


def _one_of(characters: Iterable[str]) -> str:
    ranges = []
    for _, run in itertools.groupby(enumerate(sorted(set(characters))), lambda pair: ord(pair[1]) - pair[0]):
        first, *rest = (_literal(character) for _, character in run)
        ranges.append(f"{first}-{rest[-1]}" if rest else first)
    return f"[{''.join(ranges)}]"
