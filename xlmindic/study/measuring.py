"""The evaluate and geometry stages, for one pretrained model."""

from xlmindic.geometry.measure import geometry_folder, measure_once
from xlmindic.geometry.result import is_saved
from xlmindic.store.models import load_model
from xlmindic.study.inputs import ArmInputs
from xlmindic.tasks.evaluate import Share, evaluate, evaluate_share, is_evaluated
from xlmindic.tasks.task import Task


def fine_tune(arm: ArmInputs, seed: int, task: Task, share: Share | None = None) -> None:
    model, folder = load_model(arm.folders[seed]), arm.folders[seed].task(task.name)
    if share:
        evaluate_share(model, task, folder, arm.name, share)
    else:
        evaluate(model, task, folder, arm.name)


def is_fine_tuned(arm: ArmInputs, seed: int, task: Task) -> bool:
    return is_evaluated(load_model(arm.folders[seed]), task, arm.folders[seed].task(task.name))


def measure(arm: ArmInputs, seed: int) -> None:
    assert arm.parallel and arm.config.geometry
    measure_once(load_model(arm.folders[seed]), arm.parallel, arm.config.geometry, arm.folders[seed].geometry)


def is_measured(arm: ArmInputs, seed: int) -> bool:
    assert arm.parallel and arm.config.geometry
    folder = arm.folders[seed]
    return is_saved(
        geometry_folder(folder.geometry, load_model(folder).identity, arm.parallel, arm.config.geometry)
    )
