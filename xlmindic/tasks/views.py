"""A task's text in Latin letters: views of its test sets, and drawn copies of what it learns from."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

from xlmindic.config.evaluation import DRAWN_VIEWS, TaskConfig
from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.files import as_path, is_file, is_folder
from xlmindic.core.languages import MULTIPLE, find_language
from xlmindic.core.progress import say
from xlmindic.data.tables import split_suffix
from xlmindic.romanised.model import RomanisationModel
from xlmindic.stats.views import View
from xlmindic.tasks.files import Files, find_files
from xlmindic.tasks.kinds import all_kinds
from xlmindic.tasks.labels import check_names
from xlmindic.tasks.read import SplitFile
from xlmindic.tasks.task import VIEW_MARK, Example, Task


def find_view_files(source: str) -> Files:
    """A folder is laid out as a task is. A single file is in the task's only language, or has a column."""
    if is_file(path := as_path(source)):
        return {MULTIPLE: {"test": path}}
    if not is_folder(path):
        raise XlmindicError(
            f"views: '{source}' is not a file or a folder of test sets. {suggest(source, DRAWN_VIEWS)}"
        )
    return {code: {"test": own["test"]} for code, own in find_files(path, "").items() if "test" in own}


def with_views(
    task: Task,
    find: Callable[[str], Files] = find_view_files,
    load: Callable[[str], RomanisationModel] = RomanisationModel.load,
) -> Task:
    if not task.config.views:
        return task
    models, splits, views = by_language(task.config.views_from, load), dict(task.splits), dict[str, View]()
    for source in task.config.views:
        found = list(_drawn(task, source, models) if source in DRAWN_VIEWS else _given(task, source, find))
        if not found:
            raise XlmindicError(
                f"task '{task.name}': the view {source} has none of its languages that are not in Latin "
                f"letters already ({', '.join(task.languages())}). Check it, or remove it from 'views'."
            )
        for view, examples in found:
            code = f"{view.language}{VIEW_MARK}{view.name}{'-drawn' * view.is_drawn}"
            if views.setdefault(code, view) is not view:
                raise XlmindicError(f"task '{task.name}' has two views called {view.name}. Rename one.")
            splits[code] = {"test": examples}
    return dataclasses.replace(task, splits=splits, views=views)


def by_language(
    folders: Sequence[str], load: Callable[[str], RomanisationModel] = RomanisationModel.load
) -> dict[str, RomanisationModel]:
    models: dict[str, RomanisationModel] = {}
    for folder, model in ((folder, load(folder)) for folder in dict.fromkeys(folders)):
        if models.setdefault(model.language, model) is not model:
            raise XlmindicError(f"{folder} is a second romanisation of {model.language}. Name one for each.")
    return models


def _romanised(
    task: Task, model: RomanisationModel | str, examples: Sequence[Example], seed: str, share: float = 1
) -> list[Example]:
    """By a model, or by the rules of a language. Each example has a typist of its own."""
    from xlmindic.romanised.draw import Speller  # it loads numba

    speller = Speller(model) if isinstance(model, str) else Speller(model.language, model)
    return [task.kind.respelled(each, speller.typist(f"{seed} {each.text}", share)) for each in examples]


def _drawn(
    task: Task, name: str, models: Mapping[str, RomanisationModel]
) -> Iterator[tuple[View, list[Example]]]:
    codes = [code for code in task.languages() if find_language(code).script != "Latn"]
    if models and (left := [code for code in codes if code not in models]):
        say(f"{task.name}: views_from has no romanisation of {', '.join(left)}, so no {name} view.")
    for code in (code for code in codes if code in models or not models):
        examples = _romanised(
            task, models.get(code, code), task.splits[code]["test"], name, DRAWN_VIEWS[name]
        )
        yield View(task.name, name, code, is_drawn=True), examples


def _given(task: Task, source: str, find: Callable[[str], Files]) -> Iterator[tuple[View, list[Example]]]:
    name, own = split_suffix(as_path(source).resolve().name)[0], {_in_latin(c): c for c in task.languages()}
    kinds = [kind for kind in all_kinds() if kind.name == task.kind.name]
    columns = {key: getattr(task.config, key) for key in ("text_column", "pair_column", "label_column")}
    config = TaskConfig(skip_bad_rows=task.config.skip_bad_rows, kind=kinds[0].name, **columns)  # type: ignore[arg-type]
    for code, files in find(source).items():
        stated = _in_latin(code) if code != MULTIPLE else code if len(own) > 1 else next(iter(own))
        file = SplitFile(files["test"], config, kinds, stated, wanted=own)
        for note in (f"{file.layout}", *file.notes):
            say(f"{task.name}: {file.path}: {note}.")
        for latin, examples in file.by_language.items():
            test = task.splits[language := own[latin]]["test"]
            examples = task.kind.like(examples, test)
            is_paired = task.kind.are_same_examples(examples, test)
            if task.kind.has_labels and language not in task.withheld:
                known = task.labels(list(task.splits), ("train", "dev", "test"))
                check_names(f"{file.path}", {label for each in examples for label in each.labels}, known)
            if not is_paired:
                say(f"{task.name}: {file.path} has other examples than the test set, or another order.")
            yield View(task.name, name, language, False, is_paired), examples


def _in_latin(code: str) -> str:
    return find_language(f"{code.partition('_')[0]}_Latn").code


def with_drawn_copies(task: Task, models: Mapping[str, RomanisationModel], draws: int) -> Task:
    """Of its train split, and one of dev, so that the model is chosen on both forms."""
    if not task.kind.is_fine_tuned:
        return task
    if not (codes := [code for fit in task.fits for code in fit.train if code in models]):
        raise XlmindicError(
            f"task '{task.name}' trains on no language of romanised.romanisation ({', '.join(models)}), so "
            "the remedy fine_tune would do nothing. Add a romanisation, or remove the remedy."
        )
    splits = {code: dict(own) for code, own in task.splits.items()}
    for code, (split, count) in ((code, each) for code in codes for each in (("train", draws), ("dev", 1))):
        examples = splits[code][split]
        copies = (_romanised(task, models[code], examples, f"copy {n}") for n in range(count))
        splits[code][split] = [*examples, *(each for copy in copies for each in copy)]
    return dataclasses.replace(task, splits=splits)
