"""Random text that is dense in what rules look at."""

import random

from xlmindic.text.normaliser import normaliser_steps
from xlmindic.text.schemes import find_scheme
from xlmindic.text.steps import Rewrite

# The NFC of the tokenizers library is Unicode 9's, so it does not reorder these marks.
NEWER_MARKS = set("\u09fe\u0c3c\u0d3b\u0d3c") | set(map(chr, [*range(0x897, 0x8A0), *range(0x8CA, 0x8D4)]))
_INTERNAL = {"\ufdd0", "\ufdd1"}  # noncharacters, which no text holds
_ALWAYS = [" ", " ", "\n", "\u200c", "\u200d", "\u200d", "a", "h", ":", ".", "👩", "\u0984"]


def hard_words(scheme, count, seed=0):
    """Each is a few fragments: a rule's whole context, a normaliser's key, or any one letter."""
    draw, tables = random.Random(seed), find_scheme(scheme).tables
    keys = [sorted(table.letters.keys() - _INTERNAL) for table in tables if table.letters]
    rules = [rule for table in tables for rule in table.rules]
    odd = sorted(key for step in normaliser_steps(2) if isinstance(step, Rewrite) for key in step.letters)
    contexts = [list(map(sorted, [*r.preceded_by, r.letters, *r.followed_by])) for r in rules]

    def fragment():
        kind = draw.random()
        if kind < 0.4 and contexts:
            return "".join(draw.choice(members) for members in draw.choice(contexts) if draw.random() < 0.9)
        return draw.choice(draw.choice(keys) if kind < 0.75 else odd if kind < 0.85 else _ALWAYS)

    return ["".join(fragment() for _ in range(draw.randint(1, 6))) for _ in range(count)]
