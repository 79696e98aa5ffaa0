"""Workloads on real data, and the reader of their ground-truth files."""

import json
import os
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from gti_framework.base.arrays import Matrix, to_readonly_array
from gti_framework.base.errors import InputError
from gti_framework.base.names import format_names
from gti_framework.data.base import FilterMatrix
from gti_framework.data.preparation import Preparation
from gti_framework.data.samples import Samples
from gti_framework.io.inputs import prepare_data
from gti_framework.io.labels import read_targets
from gti_framework.io.nesting import parse_with_depth_limit
from gti_framework.io.read import is_text, read, read_rows
from gti_framework.io.values import read_array, read_edges
from gti_framework.study.generators import sem_filter
from gti_framework.study.sampling import MAX_LAGS
from gti_framework.study.simulated import build_sem_case, simulate_observations
from gti_framework.study.workload import (
    Case,
    SampleSizes,
    Workload,
    as_list,
    create_random_streams,
    reject_data_settings,
)

# The workload keys whose values are paths.
FILE_KEYS = ("samples", "truth", "targets", "network", "matrix", "contacts", "stations")
# The optional columns of an edge list, after source and target.
EDGE_VALUE_COLUMNS = {"weight", "lag"}

# An edge in Tetrad's text format, such as "3. raf --> mek".
TETRAD_EDGE_PATTERN = re.compile(r"^\s*(?:\d+\.\s+)?(.+?)\s+--[->]\s+(.+?)\s*$", re.MULTILINE)


class TableWorkload(Workload):
    """Files of `samples` with a `truth` file. Without `groups`, several files are centred and stacked.

    `groups` is the name of a column of group labels, or True if each file is one group.
    """

    samples: Annotated[tuple[Path, ...], BeforeValidator(as_list), Field(min_length=1)]
    truth: Path
    directed: bool = True
    rows: PositiveInt | None = None
    prepare: dict[str, Any] = Field(default={})
    groups: str | Literal[True] | None = None
    targets: Path | None = None

    @field_validator("prepare")
    @classmethod
    def _check_preprocessing(cls, steps: dict[str, Any]) -> dict[str, Any]:
        reject_data_settings(steps, "prepare")
        Preparation.parse(steps, "step of prepare")
        return steps

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        if self.groups and (self.groups is True) != (len(self.samples) > 1):
            raise ValueError("groups names a column of one file, or is true for several files")
        if self.groups and self.rows:
            raise ValueError("rows cannot be combined with groups")
        if self.targets and not self.groups:
            raise ValueError("targets need groups")
        return self

    def generate_case(self, n_samples: None, seed: int) -> Case:
        if not self.groups:
            table = self._stack_tables()
            return self._build_case(table, table.columns)
        files = list(self.samples) if self.groups is True else self.samples[0]
        steps: dict[str, Any] = self.prepare | ({} if self.groups is True else {"groups": self.groups})
        targets = self.targets and read_targets(self.targets)
        return self._build_case(
            files, prepare_data(files, Preparation(**steps)).nodes, preprocessing=steps, targets=targets
        )

    def _build_case(self, data: Any, nodes: Iterable[Hashable], **case_fields: Any) -> Case:
        truth, weighted = read_truth(self.truth, [str(node) for node in nodes])
        shift = truth[0] if self.directed else np.where(truth[0] != 0, truth[0], truth[0].T)
        return Case(data, shift, self.directed, weighted and shift.any(), lagged=truth[1:], **case_fields)

    def _stack_tables(self) -> pd.DataFrame:
        tables = [self._read_table(path) for path in self.samples]
        for path, table in zip(self.samples, tables, strict=True):
            if set(table.columns) != set(tables[0].columns):
                raise InputError(f"{path} does not have the columns of {self.samples[0]}")
        if len(tables) > 1:
            tables = [table - table.mean() for table in tables]
        return pd.concat(tables, ignore_index=True)

    def _read_table(self, path: Path) -> pd.DataFrame:
        samples = prepare_data(path, Preparation(**self.prepare))
        assert isinstance(samples, Samples)
        return pd.DataFrame(samples.values[: self.rows], columns=list(samples.nodes))


class GaussianNetwork(Workload):
    """Samples from the Gaussian Bayesian network in the file `network`, in pgmpy's JSON format."""

    network: Path
    n_samples: SampleSizes = (2000,)

    def generate_case(self, n_samples: float, seed: int) -> Case:
        try:
            nodes = parse_with_depth_limit(json.loads, self.network.read_text("utf-8-sig"))["cpds"]
            node_indices = {name: index for index, name in enumerate(nodes)}
            shift = np.zeros((len(nodes), len(nodes)))
            for child, node in nodes.items():
                for parent in node["parents"]:
                    (shift[node_indices[child], node_indices[parent]],) = node["coefficients"][parent]
            noise = np.array([node["variance"][0] for node in nodes.values()], dtype=float)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{self.network} is not a Gaussian network in JSON: {error!r}") from None
        data = simulate_observations(
            create_random_streams(seed, n_samples)[1],
            sem_filter(shift, noise),
            np.zeros(len(noise)),
            n_samples,
        )
        return build_sem_case(data, shift, noise, directed=True)


class Contacts(Workload):
    """A `matrix` of couplings between N protein residues, scored on its `top` × N strongest pairs."""

    matrix: Path
    contacts: Path
    cutoff: PositiveFloat = 8.0
    separation: PositiveInt = 5
    top: PositiveFloat = 1.0
    normalise: bool = False

    def generate_case(self, n_samples: None, seed: int) -> Case:
        observed = FilterMatrix(read_array(self.matrix)).matrix
        pairs = to_readonly_array(read(self.contacts), os.fspath(self.contacts))
        n = len(observed)
        positions = pairs[:, :2]
        if pairs.shape[1] < 2 or not np.isin(positions, np.arange(1, n + 1)).all():
            raise InputError(f"the first two columns of {self.contacts} must be positions from 1 to {n}")
        first, second = positions.T.astype(int) - 1
        truth = np.zeros((n, n))
        truth[first, second] = pairs[:, -1] < self.cutoff if pairs.shape[1] > 2 else 1
        eligible = np.abs(np.subtract.outer(np.arange(n), np.arange(n))) >= self.separation
        if not eligible.any():
            raise InputError(f"separation={self.separation} excludes every pair of the {n} residues")
        return Case(
            FilterMatrix(observed / np.abs(observed).max() if self.normalise else observed),
            np.maximum(truth, truth.T),
            weighted=False,
            ranking=(eligible, max(round(self.top * n), 1)),
        )


class Molene(Workload):
    """Hourly temperatures in Brittany, from Girault's MATLAB file. The Delaunay graph serves as the truth."""

    stations: Path

    def generate_case(self, n_samples: None, seed: int) -> Case:
        from scipy.io import loadmat
        from scipy.spatial import Delaunay

        graph = loadmat(self.stations, simplify_cells=True)["gsp_molene_graphs"][1]
        triangles = Delaunay(graph["coords"]).simplices
        truth = np.zeros((len(graph["coords"]),) * 2)
        truth[triangles, np.roll(triangles, 1, axis=1)] = 1
        return Case(graph["data"][0].T, np.maximum(truth, truth.T), weighted=False)


def _read_numeric_columns(path: Path) -> dict[str, Matrix]:
    # `read` rejects a file without numeric columns.
    if is_text(path) and EDGE_VALUE_COLUMNS.isdisjoint(read_rows(path)[0]):
        return {}
    table = read(path, header=True)
    return {
        name: to_readonly_array(table[name], f"the column {name} of {path}")
        for name in EDGE_VALUE_COLUMNS & set(table)
    }


def read_truth(path: Path, nodes: list[str]) -> tuple[Matrix, bool]:
    """Read the true graph on `nodes` from `cause --> effect` lines or an edge list.

    Return an array of shape (1 + L, N, N), the shift operator followed by a matrix for each lag, and whether
    the file has weights.
    """
    edges, columns = TETRAD_EDGE_PATTERN.findall(path.read_text("utf-8-sig")), {}
    if not edges and (edges := [tuple(map(str, edge[:2])) for edge in read_edges(path)]):
        columns = _read_numeric_columns(path)
    if not edges:
        raise InputError(f"{path} lists no edges")
    node_indices = {name: index for index, name in enumerate(nodes)}
    if unknown_nodes := sorted({name for edge in edges for name in edge} - node_indices.keys()):
        raise InputError(f"{path} names nodes that the data lack: {format_names(unknown_nodes)}")
    sources, targets = np.array([[node_indices[name] for name in edge] for edge in edges]).T
    lags = columns.get("lag", np.zeros(len(edges)))
    if not np.isin(lags, range(MAX_LAGS + 1)).all():
        raise InputError(f"the column lag of {path} must hold whole numbers from 0 to {MAX_LAGS}")
    truth = np.zeros((int(lags.max()) + 1, len(nodes), len(nodes)))
    truth[lags.astype(int), targets, sources] = columns.get("weight", 1)
    return truth, "weight" in columns
