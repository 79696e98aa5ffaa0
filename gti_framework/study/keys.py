"""Cache keys of runs: hashes of every input that can change a run's metrics."""

import hashlib
import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gti_framework.core.components import Backend, Estimator, Relaxation
from gti_framework.core.registry import DISTRIBUTION, get_registry
from gti_framework.core.settings import Settings
from gti_framework.models.base import Model
from gti_framework.study.sampling import SamplingDesign
from gti_framework.study.workload import Workload

# These workload fields are hashed only when set explicitly, so that the keys of saved runs remain valid.
OPTIONAL_KEYS = ("radius", "edges_per_node", "targets", *SamplingDesign.model_fields)
# The names under which format version 1 hashes these classes.
STORED_CLASS_NAMES = {"TableWorkload": "Table"}


def collect_versions(settings: Settings) -> dict[str, str]:
    """Validate the components in `settings`; return the versions of their packages and of this one."""
    registry, distributions = get_registry(), {DISTRIBUTION}
    skipped_names = {"auto", "none"} | {fault.plugin for fault in registry.failures}
    for interface in (Estimator, Model, Relaxation, Backend):
        if (name := getattr(settings, interface.kind)) not in skipped_names:
            component = registry.find_component(interface, name)
            # A model's options may be completed by the workload.
            if interface is not Model:
                component(**settings.options.get(name, {}))
            distributions.add(registry.entries[interface.kind][name].distribution)
    return {distribution: version(distribution) for distribution in distributions}


def hash_workload(workload: Workload) -> str:
    """Hash the fields of `workload` that define its data. Files are hashed by content, not by path."""
    parameters = {key: value for key, value in workload if key not in ("seeds", "methods", "n_samples")}
    explicit_keys = workload.changed()
    parameters = {
        key: value for key, value in parameters.items() if key not in OPTIONAL_KEYS or key in explicit_keys
    }
    model_versions = [
        version(get_registry().entries["model"][name].distribution) for name in workload.list_model_names()
    ]
    class_name = type(workload).__name__
    return hash_value([STORED_CLASS_NAMES.get(class_name, class_name), parameters, *model_versions])


def hash_value(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=_serialize_contents)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _serialize_contents(value: Any) -> Any:
    if hasattr(value, "to_csv"):
        return value.to_csv()
    if not (isinstance(value, Path) and value.is_file() and os.access(value, os.R_OK)):
        return str(value)
    with value.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
