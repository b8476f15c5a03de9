"""Score a model that is already fine-tuned, as it is."""

import json
import re
from collections.abc import Sequence

from upath import UPath

from xlmindic.core.files import write_text
from xlmindic.core.progress import say, track
from xlmindic.models.pretrained import Pretrained
from xlmindic.stats.scores import Score
from xlmindic.tasks.columns import class_name
from xlmindic.tasks.finetune import predict_examples
from xlmindic.tasks.kinds import TrainedKind
from xlmindic.tasks.labels import check_names, label_remarks
from xlmindic.tasks.task import Task, protocol_name
from xlmindic.tasks.unseen import ScoredSet, Seen

_UNNAMED = re.compile(r"LABEL_(\d+)")  # as transformers calls a class that was given no name


def matched_labels(task: Task, labels: Sequence[str]) -> list[str]:
    """The head's labels, as the task spells them."""
    if not task.kind.has_labels:
        return list(labels)
    scored = [code for code in task.languages() if code not in task.withheld]
    tested = task.labels(scored, ["test"])
    spelt = {class_name(label): label for label in tested}
    if all(map(_UNNAMED.fullmatch, labels)) and all(map(str.isdecimal, tested)):
        labels = [label.removeprefix("LABEL_") for label in labels]
    matched = [spelt.get(class_name(label), label) for label in labels]
    check_names(f"task '{task.name}'", tested, matched)
    for code in scored:
        for remark in label_remarks(code, task.splits[code]["test"], set(matched)):
            say(f"{task.name}: {remark}")
    return matched


def score_head(
    model: Pretrained,
    labels: Sequence[str],
    max_length: int,
    pooling: str,
    task: Task,
    seen: Seen,
    folder: UPath,
) -> list[Score]:
    """The model's weights hold the head. Its predictions go in `folder`."""
    kind, labels, scores, lines = task.kind, matched_labels(task, labels), list[Score](), list[str]()
    assert issubclass(kind, TrainedKind)
    overlaps = {code: count for fit in task.fits for code, count in task.overlap(fit).items()}
    how = {"protocol": protocol_name(None, (), is_fine_tuned=False), "precision": "float32"}
    with track(f"{model.name} on {task.name}", len(task.languages()), "test sets") as advance:
        for code in task.languages():
            examples, is_scored = task.splits[code]["test"], code not in task.withheld
            predicted, are_cut = predict_examples(model, kind, labels, max_length, examples, pooling)
            for index, (example, guess) in enumerate(zip(examples, predicted, strict=True)):
                row = {"label": kind.truth(example) if is_scored else None, "prediction": kind.shown(guess)}
                lines.append(json.dumps({"language": code, "index": index, **row}, ensure_ascii=False) + "\n")
            advance()
            if not is_scored:
                continue
            scored, chance = ScoredSet(task, code, seen), kind.chance(examples)
            facts = {"examples": len(examples), "truncated": sum(are_cut), "overlap": overlaps[code]}
            facts |= how | {"classes_predicted": scored.classes_predicted(predicted)}  # type: ignore[arg-type]
            for metric, counts in scored.counts(predicted).items():
                cell = ("", task.name, code, metric, model.pretrain_seed, None)
                whole = Score(*cell, counts.value(), chance=chance[metric], **facts)  # type: ignore[arg-type]
                scores.append(scored.rescored(whole, counts))
    write_text(folder / "predictions.jsonl", "".join(lines))
    return scores
