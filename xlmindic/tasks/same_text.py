"""A task with its long texts cut where every arm can still read them, so that no arm reads more."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from xlmindic.core.checksums import fingerprint
from xlmindic.tasks.room import Reader, Room
from xlmindic.tasks.task import Example, Task


@dataclasses.dataclass
class SameText:
    """`find_readers` gives each arm's tokenizer and limit. It is called late, as they must be trained."""

    find_readers: Callable[[], Sequence[Reader]]
    _cut: dict[str, Task] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def _readers(self) -> Sequence[Reader]:
        return self.find_readers()

    def __call__(self, task: Task, max_length: int) -> Task:
        """Where all read alike, each cuts for itself, at a token."""
        readers = [each._replace(max_length=min(each.max_length, max_length)) for each in self._readers]
        distinct = {(fingerprint(each.tokenizer.identity), each.max_length, each.prompt) for each in readers}
        if task.kind.reads_in_windows or (len(distinct) < 2 and not task.longest):
            return task
        if (
            key := fingerprint([task.name, task.kind.name, task.fits, task.data, max_length])
        ) not in self._cut:
            self._cut[key] = _shortened(task, readers)
        return self._cut[key].with_fields(config=task.config, method=task.method, same_text=None)


def _shortened(task: Task, readers: Sequence[Reader]) -> Task:
    splits = {
        code: {split: _each_shortened(task, examples, readers) for split, examples in own.items()}
        for code, own in task.splits.items()
    }
    cut = {
        (split, code): [
            before != after for before, after in zip(task.splits[code][split], examples, strict=True)
        ]
        for code, own in splits.items()
        for split, examples in own.items()
    }
    return dataclasses.replace(task, splits=splits, cut=cut) if any(map(any, cut.values())) else task


def _each_shortened(task: Task, examples: list[Example], readers: Sequence[Reader]) -> list[Example]:
    """Most texts are far too short to be cut, which their whole lengths tell quickly."""
    kind = task.kind
    texts = [" ".join(kind.texts(example)) for example in examples]
    long: set[int] = set()
    for reader in readers:
        _, ends = reader.tokenizer.encode_flat(texts)
        long.update(np.flatnonzero(np.diff(ends, prepend=0) > reader.room(is_pair=True)).tolist())
    common = Room(readers, [texts[at] for at in long])
    return [kind.shortened(each, common) if at in long else each for at, each in enumerate(examples)]
