"""`gti simulate`."""

import math
import os
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from gti_framework.base.arrays import Matrix, to_readonly_array
from gti_framework.base.errors import ConfigError
from gti_framework.cli.destinations import check_no_overwrite
from gti_framework.cli.flags import parse_literal
from gti_framework.io.atomic import check_writable
from gti_framework.io.tables.raw_table import MAX_NODES
from gti_framework.io.write import write_table
from gti_framework.study import generators, signals
from gti_framework.study.sampling import SampledData, SamplingDesign

if TYPE_CHECKING:
    import pandas as pd

DIRECTED_FAMILIES = ("dag", "cyclic")
POSITIVE = click.FloatRange(0, 1e6, min_open=True)
DEFAULT = {name: field.default for name, field in SamplingDesign.model_fields.items()}


@click.command("simulate", context_settings={"show_default": True})
@click.option("-o", "--output", metavar="FILE", help="A .csv or .tsv file. [default: standard output]")
@click.option("--truth", metavar="FILE", help="Also write the true edges: source, target, weight.")
@click.option("--graph", type=click.Choice(list(generators.FAMILIES)), help="[default: undirected]")
@click.option("--nodes", type=click.IntRange(2, MAX_NODES), help="[default: 20, or one for each name]")
@click.option("--names", metavar="A,B,...", help="[default: x1, x2, ...]")
@click.option("--edges", type=click.IntRange(0), help="[default: one for each node]")
@click.option(
    "--weights", type=(POSITIVE, POSITIVE), metavar="LOW HIGH", help="Magnitudes; signs are random."
)
@click.option("--samples", "--n-samples", type=click.IntRange(1), default=1000, help="The number of rows.")
@click.option(
    "--spread", type=click.FloatRange(1, 1e12), default=1.0, help="Max/min ratio of the noise variances."
)
@click.option(
    "--distribution",
    type=click.Choice(list(generators.DISTRIBUTIONS)),
    default="gaussian",
    help="The noise distribution.",
)
@click.option("--lags", type=int, default=0, help="Draw a time series of this lag order.")
@click.option("--lagged-edges", type=int, help="Cross-lagged edge count. [default: one for each node]")
@click.option("--groups", type=int, help="Draw --samples rows for each of this many groups.")
@click.option(
    "--variation", default=DEFAULT["variation"], help="Relative standard deviation of group weights."
)
@click.option("--differing", default=0, help="The edges that differ between the two halves of the groups.")
@click.option("--difference", default=DEFAULT["difference"], help="By how much those edges differ.")
@click.option("--sets", metavar="FILE", help="Also write the half that each group is in: group, set.")
@click.option("--interventions", default=0, help="In this many groups, remove the edges into one node.")
@click.option("--targets", metavar="FILE", help="Also write those nodes: group, target.")
@click.option("--coefficients", metavar="H0,H1,...", help="Draw x = h(S)e in place of x = Sx + e.")
@click.option(
    "--filter",
    "filter_name",
    type=click.Choice(signals.FILTER_NAMES),
    help="Draw these graph signals, by default on a rewired ring with two positive edges per node.",
)
@click.option(
    "--measurement-noise",
    type=click.FloatRange(0, 1e6),
    default=0.0,
    help="With --filter: the variance of added noise, as a fraction of the mean variance.",
)
@click.option("--decimals", type=click.IntRange(0, 17), help="Round the samples.")
@click.option("--seed", type=click.IntRange(0), default=0)
def command(
    output: str | None,
    truth: str | None,
    graph: str | None,
    nodes: int | None,
    names: str | None,
    edges: int | None,
    weights: tuple[float, float] | None,
    samples: int,
    spread: float,
    coefficients: str | None,
    filter_name: str | None,
    measurement_noise: float,
    decimals: int | None,
    seed: int,
    sets: str | None,
    targets: str | None,
    **keys: Any,
) -> None:
    """Draw a random graph S, and samples of x = Sx + e: independent rows, a time series, or groups."""
    import pandas as pd

    _check_destinations({"-o": output, "--truth": truth, "--sets": sets, "--targets": targets})
    experiment = SamplingDesign.parse(keys, "option of simulate")
    labels = _parse_node_names(nodes, names)
    if not (math.isfinite(spread) and (weights is None or weights[0] <= weights[1])):
        raise ConfigError("--spread must be finite, and --weights LOW HIGH requires LOW <= HIGH")
    if filter_name or coefficients is not None:
        flag = "--filter" if filter_name else "--coefficients"
        if graph in DIRECTED_FAMILIES:
            raise ConfigError(f"{flag} needs an undirected graph")
        if not experiment.has_independent_rows:
            raise ConfigError(f"{flag} cannot be combined with --lags or --groups")
    if filter_name and (coefficients is not None or spread > 1):
        raise ConfigError("--filter cannot be combined with --coefficients or --spread")
    if math.isnan(measurement_noise) or (measurement_noise and not filter_name):
        raise ConfigError("--measurement-noise must be a number, and needs --filter")
    if (sets and not experiment.groups) or (targets and not experiment.interventions):
        raise ConfigError("--sets needs --groups, and --targets needs --interventions")
    if experiment.groups and "group" in labels:
        raise ConfigError("with --groups, the name 'group' is reserved for the label column")

    rng, count = np.random.default_rng(seed), len(labels)
    mixing = None
    if filter_name:
        shift = signals.draw_adjacency(rng, filter_name, graph or signals.GRAPH_FAMILY, count, edges, weights)
        mixing = signals.draw_filter_mixing(rng, shift, filter_name, measurement_noise)
    else:
        edges = min(count, math.comb(count, 2)) if edges is None else edges
        shift = experiment.draw_shift(rng, graph or "undirected", count, edges, weights)
        noise = generators.spread_variances(rng, count, spread)
        if coefficients is not None:
            h = to_readonly_array(np.atleast_1d(parse_literal(coefficients)), "--coefficients", ndim=1)
            mixing = generators.polynomial_filter(shift, h) * np.sqrt(noise)
    if mixing is None:
        try:
            outcome = experiment.draw_samples(rng, rng, shift, noise, samples, graph in DIRECTED_FAMILIES)
        except np.linalg.LinAlgError:
            raise ConfigError("this graph makes I − S singular; take another --seed or --weights") from None
    else:
        rows = generators.white_noise(rng, (samples, count), experiment.distribution) @ mixing.T
        outcome = SampledData({"": rows}, np.zeros((0, count, count)), 0 * shift, {}, {})
    table = pd.DataFrame(np.vstack(list(outcome.tables.values())), columns=labels)
    if experiment.groups:
        table.insert(0, "group", np.repeat(list(outcome.tables), samples))

    write_table(table if decimals is None else table.round(decimals), output)
    if truth is not None:
        write_table(_build_truth_table(labels, shift, outcome, graph in DIRECTED_FAMILIES), truth)
    if sets is not None:
        write_table(pd.DataFrame(outcome.sets.items(), columns=["group", "set"]), sets)
    if targets is not None:
        pairs = [(group, labels[node]) for group, (node,) in outcome.targets.items()]
        write_table(pd.DataFrame(pairs, columns=["group", "target"]), targets)


def _build_truth_table(
    labels: list[str], shift: Matrix, outcome: SampledData, directed: bool
) -> pd.DataFrame:
    import pandas as pd

    from gti_framework.results.views import build_edge_table, sort_edge_indices

    tables = []
    for lag, weights in enumerate([shift, *outcome.lagged]):
        indices = sort_edge_indices(weights, directed or lag > 0, weights)
        difference = 0.0 if lag else outcome.difference[indices]
        tables.append(
            build_edge_table(labels, indices, lag=lag, weight=weights[indices], difference=difference)
        )
    unused = {"lag": not len(outcome.lagged), "difference": not outcome.difference.any()}
    return pd.concat(tables).drop(columns=[name for name in unused if unused[name]])


def _check_destinations(paths: dict[str, str | None]) -> None:
    check_no_overwrite(paths)
    for path in paths.values():
        if path is None:
            continue
        check_writable(path)
        if os.path.splitext(path)[1].lower() not in ("", ".csv", ".tsv", ".txt"):
            raise ConfigError(f"cannot write {path}: end its name in .csv or .tsv")


def _parse_node_names(nodes: int | None, names: str | None) -> list[str]:
    if names is None:
        return [f"x{node + 1}" for node in range(nodes or 20)]
    labels = [name.strip() for name in names.split(",")]
    if not 2 <= len(set(labels) - {""}) == len(labels) == (nodes or len(labels)):
        raise ConfigError(f"--names needs {nodes or 'at least 2'} different names")
    return labels
