"""A study's dict, with data from memory wherever a file's has a path."""

from collections.abc import Mapping
from typing import Any

from xlmindic.config.corpus import CorpusConfig
from xlmindic.config.evaluation import TaskConfig
from xlmindic.config.schema import build, plain_table
from xlmindic.data.in_memory import is_in_memory, is_table, save_corpus, save_parallel


def with_data_saved(study: Mapping[str, Any], languages: Any = (), all_tasks: Any = None) -> dict[str, Any]:
    """With the path of its copy in place of each corpus, task and set of parallel sentences."""
    table = dict(study)
    languages, all_tasks = table.get("languages", languages), table.get("all_tasks", all_tasks)
    languages = [languages] if isinstance(languages, str) else list(languages)
    for key in ("arms", "sizes"):
        if _is_tables(table.get(key)):
            table[key] = {
                name: with_data_saved(own, languages, all_tasks) for name, own in table[key].items()
            }
    if "corpus" in table:
        table["corpus"] = _corpus(table["corpus"], languages)
    if isinstance(tasks := table.get("tasks"), Mapping):
        table["tasks"] = {name: task_keys(own, languages, all_tasks) for name, own in tasks.items()}
    if isinstance(geometry := table.get("geometry"), Mapping) and is_in_memory(geometry.get("data")):
        table["geometry"] = {**geometry, "data": save_parallel(geometry["data"])}
    return table


def _is_tables(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(each, Mapping) for each in value.values())


def _is_data(value: Any, config: type) -> bool:
    """As against a table of the config's keys, in which one may be misspelt."""
    if not isinstance(value, Mapping):
        return is_in_memory(value)
    has_keys = not value or value.keys() & config.__dataclass_fields__.keys()  # type: ignore[attr-defined]
    return not has_keys and all(
        is_table(each) or _is_list(each) or _is_tables(each) for each in value.values()
    )


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or is_in_memory(value)


def _corpus(corpus: Any, languages: list[str]) -> Any:
    keys = {"sources": corpus} if _is_data(corpus, CorpusConfig) or isinstance(corpus, list) else corpus
    if not isinstance(keys, Mapping) or "sources" not in keys:
        return corpus
    sources = keys["sources"]
    first = sources[0] if isinstance(sources, list | tuple) and sources else sources
    if not _is_list(sources) or (isinstance(first, Mapping) and first.keys() & {"path", "hub"}):
        return corpus
    return {**keys, "sources": [save_corpus(sources, languages)]}


def task_keys(task: Any, languages: list[str], all_tasks: Any = None) -> Any:
    """A task is its data, or else its keys, of which `path` may be data."""
    keys = {"path": task} if _is_data(task, TaskConfig) else task
    if not (isinstance(keys, Mapping) and is_in_memory(keys.get("path"))):
        return task
    from xlmindic.tasks.in_memory import save_task  # which loads JAX

    others = {key: value for key, value in keys.items() if key != "path"}
    others |= {"languages": languages} if len(languages) == 1 and not others.get("languages") else {}
    shared = all_tasks if isinstance(all_tasks, Mapping) else {}
    return others | {"path": save_task(keys["path"], build(TaskConfig, plain_table({**shared, **others})))}
