"""What a network is for. Each task has a file: labels in, predictions out, and their metrics."""

from cnnrs.tasks.borders import BorderedMasks
from cnnrs.tasks.classes import Classes
from cnnrs.tasks.images import Images
from cnnrs.tasks.masks import Masks
from cnnrs.tasks.tags import Tags
from cnnrs.tasks.task import Task
from cnnrs.tasks.values import Values

TASKS: dict[str, type[Task]] = {task.name: task for task in (Classes, Tags, Masks, Values)}

__all__ = ["TASKS", "BorderedMasks", "Classes", "Images", "Masks", "Tags", "Task", "Values"]
