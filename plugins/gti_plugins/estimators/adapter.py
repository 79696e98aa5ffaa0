"""The base class of estimators that wrap other packages."""

from abc import ABC
from typing import ClassVar

import numpy as np

import gti_framework as gti


class Adapter(gti.Estimator, ABC):
    """An estimator that takes `Samples` and does not support measured inputs."""

    accepts: ClassVar[tuple[type, ...]] = (gti.Samples,)

    def refusal(self, task: gti.Data | gti.Problem) -> str | None:
        if isinstance(task, gti.Samples) and task.inputs is not None:
            return "it does not support measured inputs"
        return super().refusal(task)

    def copy_tall_rows(self, data: gti.Samples) -> np.ndarray:
        """Return a copy of `data.values`, shape (T, N). Raise `InputError` unless T > N."""
        if len(data.values) <= len(data.nodes):
            raise gti.InputError(f"{self.name} needs more samples than the {len(data.nodes)} nodes")
        return np.array(data.values)
