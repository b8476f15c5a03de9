"""The evaluate and geometry stages. Each piece of work needs one host, so a pod's hosts share them out."""

from upath import UPath

from xlmindic.analysis.geometry import measure_geometry
from xlmindic.files import fingerprint
from xlmindic.readers.scores import Score
from xlmindic.study.inputs import ArmInputs
from xlmindic.study.stored import load_model
from xlmindic.tasks.evaluate import evaluate
from xlmindic.tasks.task import Task


def task_scores(arm: ArmInputs, seed: int, task: Task) -> list[Score]:
    """Fine-tunes the seeds that are not saved yet."""
    folder = arm.run.seed(arm.name, seed)
    return evaluate(load_model(folder), task, folder.task(task.name), arm.name)


def geometry_folder(arm: ArmInputs, seed: int) -> UPath:
    """Measures the model, unless that is saved already."""
    assert arm.parallel and arm.config.geometry
    folder = arm.run.seed(arm.name, seed)
    model = load_model(folder)
    result = (
        folder.path
        / "geometry"
        / fingerprint([model.identity, arm.parallel, arm.config.geometry.result_settings])
    )
    if not (result / "geometry.json").exists():
        measure_geometry(model, arm.parallel, arm.config.geometry).save(result)
    return result
