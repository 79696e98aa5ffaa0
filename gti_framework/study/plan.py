"""Parsing of a study's TOML file into its grid of runs."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from itertools import product, starmap
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from gti_framework.base.credentials import remove_credentials
from gti_framework.base.errors import ConfigError, make_unknown_name_error
from gti_framework.base.options import Options
from gti_framework.core.registry import get_registry
from gti_framework.core.settings import Settings
from gti_framework.io.config import gather_settings, load_referenced_files, read_toml
from gti_framework.study import datasets, simulated
from gti_framework.study.keys import collect_versions, hash_value, hash_workload
from gti_framework.study.sweeps import expand_sweeps, format_swept_value, is_implicit_sweep
from gti_framework.study.workload import Names, Workload, reject_data_settings

PRESET_DIRECTORY = Path(__file__).with_name("presets")
WORKLOAD_KINDS: dict[str, type[Workload]] = {
    "sem": simulated.SEMWorkload,
    "series": simulated.SeriesWorkload,
    "polynomial": simulated.PolynomialWorkload,
    "filter": simulated.FilterWorkload,
    "model": simulated.ModelWorkload,
    "best-dag": simulated.BestDAGWorkload,
    "table": datasets.TableWorkload,
    "network": datasets.GaussianNetwork,
    "contacts": datasets.Contacts,
    "molene": datasets.Molene,
}
# The component kinds that have a column in the results table.
COMPONENT_KINDS = ("estimator", "relaxation", "backend")


class RunFilter(Options):
    """A subset of a study with workload overrides: the `[quick]` table, or the arguments of `run_study`."""

    workloads: Names | None = None
    methods: Names | None = None
    seeds: Annotated[int | None, Field(ge=1)] = None
    first_seed: Annotated[int | None, Field(ge=0)] = None
    set: dict[str, Any] = Field(default={})


class StudyFile(Options):
    """The top level of a study's TOML file."""

    title: str = "Study"
    description: str = ""
    seeds: Annotated[int, Field(ge=1)] = 10
    first_seed: Annotated[int, Field(ge=0)] = 0
    timeout: Annotated[float, Field(gt=0, le=1e6)] | None = None
    measure: tuple[Literal["gap", "cost", "margin", "ranking"], ...] = ()
    shared: dict[str, Any] = Field(default={})
    workloads: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    methods: dict[str, dict[str, Any]] = Field(default={"default": {}}, min_length=1)
    quick: dict[str, Any] = Field(default={"seeds": 1})


@dataclass(frozen=True)
class Method:
    """The `keywords` of `gti.fit`, and whether the model receives the true noise and intervention targets."""

    label: str
    keywords: Mapping[str, Any]
    known_noise: bool
    known_targets: bool
    digest: str
    swept: Mapping[str, Any]


@dataclass(frozen=True)
class Run:
    """One method applied to one case. `key` hashes every input that can change its metrics."""

    workload_name: str
    workload: Workload
    workload_digest: str
    n_samples: float | None
    seed: int
    method: Method
    timeout: float | None
    measure: tuple[str, ...]
    swept: Mapping[str, Any]

    @property
    def case_key(self) -> str:
        return f"{self.workload_digest} {self.n_samples and float(self.n_samples)} {self.seed}"

    @property
    def key(self) -> str:
        return hash_value([self.case_key, self.method.digest, self.timeout, self.measure])

    def make_timeout_row(self) -> dict[str, Any]:
        return {"status": "timeout", "reason": f"not finished after {self.timeout:g} s"}

    def get_labels(self) -> dict[str, Any]:
        """Return the columns that identify this run in the results table."""
        components = {
            axis: self.method.keywords.get(axis, Settings.model_fields[axis].default)
            for axis in COMPONENT_KINDS
        }
        case_labels = {"workload": self.workload_name, "n_samples": self.n_samples, "seed": self.seed}
        return case_labels | {"method": self.method.label} | components | {**self.swept, **self.method.swept}


class StudyPlan:
    """The runs of a study. All settings are validated on construction, and the runs are generated lazily."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        run_filter: RunFilter,
        quick: bool = False,
        data: str | os.PathLike[str] | None = None,
    ) -> None:
        path = locate_study_file(source)
        self.file = StudyFile.parse(read_toml(path), "key of a study")
        quick_filter = RunFilter.parse(self.file.quick, "key of [quick]")
        base_filter = quick_filter if quick else RunFilter()
        seeds = run_filter.seeds or base_filter.seeds
        first_seed = next(
            n for n in (run_filter.first_seed, base_filter.first_seed, self.file.first_seed) if n is not None
        )
        directory = Path(data or ("." if path.parent == PRESET_DIRECTORY else path.parent))

        methods = {
            name: list(_expand_methods(name, table, directory)) for name, table in self.file.methods.items()
        }
        selected_methods = _match_names("method", run_filter.methods or base_filter.methods, methods)
        self.workloads: dict[str, Workload] = {}
        self.methods: dict[str, dict[str, Any]] = {}
        # Maps each workload name in the file to the names of its sweep variants.
        self.families: dict[str, list[str]] = {}
        self._grid = []
        for family in _match_names(
            "workload", run_filter.workloads or base_filter.workloads, self.file.workloads
        ):
            table = _resolve_paths(self.file.shared | self.file.workloads[family], directory)
            table = _apply_overrides(
                table, _resolve_paths(base_filter.set, directory) | _resolve_paths(run_filter.set, Path())
            )
            for name, workload, swept in _expand_workloads(family, table):
                method_names = [
                    key
                    for key in _match_names("method", workload.methods, methods)
                    if key in selected_methods
                ]
                self.workloads[name] = workload
                self.families.setdefault(family, []).append(name)
                self.methods |= {key: remove_credentials(self.file.methods[key]) for key in method_names}
                count = seeds or workload.seeds or self.file.seeds
                selected = [method for key in method_names for method in methods[key]]
                digest = hash_workload(workload)
                self._grid.append(
                    (name, workload, digest, range(first_seed, first_seed + count), selected, swept)
                )
        if not len(self):
            raise ConfigError("none of the chosen workloads uses any of the chosen methods")

    def __len__(self) -> int:
        return sum(
            len(workload.get_sample_sizes()) * len(seeds) * len(methods)
            for _, workload, _, seeds, methods, _ in self._grid
        )

    def __iter__(self) -> Iterator[Run]:
        for name, workload, digest, seeds, methods, swept in self._grid:
            for size, seed, method in product(workload.get_sample_sizes(), seeds, methods):
                yield Run(
                    name, workload, digest, size, seed, method, self.file.timeout, self.file.measure, swept
                )


def list_presets() -> list[str]:
    return sorted(path.stem for path in PRESET_DIRECTORY.glob("*.toml"))


def locate_study_file(source: str | os.PathLike[str]) -> Path:
    """Return the TOML file for `source`, which is a path or the name of a preset."""
    path = Path(source)
    if not path.is_file() and str(source) in list_presets():
        return PRESET_DIRECTORY / f"{source}.toml"
    if not path.is_file() and path.suffix != ".toml" and len(path.parts) < 2:
        raise make_unknown_name_error("preset", str(source), list_presets())
    return path


def _match_names(kind: str, patterns: Sequence[str] | None, names: Iterable[str]) -> list[str]:
    """Return the `names` that match any of the shell-style `patterns`, or all if there are no patterns."""
    selected = set()
    for pattern in patterns or ["*"]:
        if not (matches := [name for name in names if name == pattern or fnmatchcase(name, pattern)]):
            raise make_unknown_name_error(kind, pattern, names)
        selected.update(matches)
    return [name for name in names if name in selected]


def _resolve_paths(table: Mapping[str, Any], directory: Path) -> dict[str, Any]:
    """Return `table` with the paths under FILE_KEYS resolved relative to `directory`."""

    def resolve_path(value: Any) -> Any:
        if isinstance(value, list):
            return [resolve_path(item) for item in value]
        return (
            (directory / os.path.expanduser(value)).absolute()
            if isinstance(value, str | os.PathLike)
            else value
        )

    return {key: resolve_path(value) if key in datasets.FILE_KEYS else value for key, value in table.items()}


def _apply_overrides(table: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merge `changes` into `table`, replacing any sweep of the same key and either kind of edge count."""
    table = dict(table)
    if changes.keys() & (counts := {"edges", "edges_per_node"}):
        table = {key: value for key, value in table.items() if key not in counts}
    if isinstance(table.get("sweep"), dict):
        table["sweep"] = {key: value for key, value in table["sweep"].items() if key not in changes}
    return table | changes


def _expand_workloads(name: str, table: dict[str, Any]) -> Iterator[tuple[str, Workload, dict[str, Any]]]:
    """Yield (label, workload, sweep columns) for each combination of the swept values in `table`."""
    kind = str(table.pop("kind", "sem"))
    if kind not in WORKLOAD_KINDS:
        raise make_unknown_name_error("kind of workload", kind, WORKLOAD_KINDS)
    for variant, swept in expand_sweeps(
        table, partial(is_implicit_sweep, WORKLOAD_KINDS[kind]), f"the workload {name}"
    ):
        label = f"{name}: {', '.join(starmap(format_swept_value, swept.items()))}" if swept else name
        yield (
            label,
            WORKLOAD_KINDS[kind].parse(variant, f"key of the workload {name}"),
            _make_sweep_columns(swept),
        )


def _expand_methods(name: str, table: Mapping[str, Any], directory: Path) -> Iterator[Method]:
    """Yield a validated `Method` for each combination of the swept values in `table`."""
    for variant, swept in expand_sweeps(table, _is_method_sweep, f"the method {name}"):
        reject_data_settings(variant, f"the method {name}")
        keywords = load_referenced_files(variant, directory)
        known = {key: keywords.pop(key, False) for key in ("known_noise", "known_targets")}
        for key, value in known.items():
            if not isinstance(value, bool):
                raise ConfigError(f"{key} of the method {name} is true or false, not {value!r}")
        Settings.parse(keywords, f"key of the method {name}")
        key_fields = [keywords, known["known_noise"], collect_versions(gather_settings(**keywords))]
        digest = hash_value(key_fields + ["known_targets"] * known["known_targets"])
        components = " + ".join(swept.pop((axis,)) for axis in COMPONENT_KINDS if (axis,) in swept)
        varying = ", ".join(filter(None, [components, *starmap(format_swept_value, swept.items())]))
        label = f"{name}: {varying}" if varying else name
        yield Method(label, keywords, **known, digest=digest, swept=_make_sweep_columns(swept))


def _is_method_sweep(path: tuple[str, ...], values: list[Any]) -> bool:
    if path[0] != "options" or len(path) < 3:
        return is_implicit_sweep(Settings, path, values)
    components = [kind[path[1]].component for kind in get_registry().entries.values() if path[1] in kind]
    return any(is_implicit_sweep(component.Options, path[2:], values) for component in components)


def _make_sweep_columns(swept: Mapping[tuple[str, ...], Any]) -> dict[str, Any]:
    return {
        ".".join(("sweep", *path)): value if isinstance(value, int | float) else str(value)
        for path, value in swept.items()
    }
