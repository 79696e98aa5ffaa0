"""`gti fit`."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import gti_framework as gti
from gti_framework.base.errors import ConfigError
from gti_framework.base.parallel import ParallelOptions
from gti_framework.cli import compare, figure
from gti_framework.cli.destinations import check_no_overwrite
from gti_framework.cli.flags import (
    FILES_READ,
    build_flag,
    build_parallel_flags,
    merge_nested,
    parse_component_options,
)
from gti_framework.cli.process import report_compilation, use_default_sigint_handler
from gti_framework.cli.progress import show_progress
from gti_framework.core.registry import get_registry
from gti_framework.core.settings import Settings
from gti_framework.data.base import Data
from gti_framework.data.preparation import Preparation
from gti_framework.io.config import load_referenced_files, read_toml
from gti_framework.io.inputs import ValidatedInput
from gti_framework.io.read import is_path
from gti_framework.io.readers.streams import STANDARD_INPUT
from gti_framework.io.tables.read_options import ReadOptions
from gti_framework.io.write import FORMATS, check_destination, write_result, write_table
from gti_framework.plot import plot_result
from gti_framework.results.comparison import format_comparison
from gti_framework.results.ranking import validate_fdr

MODELS: tuple[type[gti.Model], ...] = (gti.SEM, gti.GraphFilter, gti.PolynomialModel)
# If several models have an option with the same name, the first supplies its flag.
DIRECTED_OPTIONS = ("directed", "acyclic", "interventions", "tiers")
MODEL_FIELDS = {
    name: next(other.Options.model_fields[name] for other in MODELS if name in other.Options.model_fields)
    for model in MODELS
    for name in model.Options.model_fields
}
METHOD_FIELDS = [name for name in Settings.model_fields if name not in (*Preparation.model_fields, "options")]
PREPROCESSING_FIELDS = [name for name in Preparation.model_fields if name not in ReadOptions.model_fields]

# Each key needs one of its flags.
REQUIRED_FLAGS = {
    "case_dropping": ("bootstrap",),
    "step": ("window",),
    "paired": ("compare",),
} | dict.fromkeys(ParallelOptions.model_fields, ("bootstrap", "compare"))

SECTIONS: dict[str, list[click.Option]] = {
    "Output": [
        click.Option(
            ["-o", "--output"],
            metavar="FILE",
            help="Default: standard output. The suffix selects the format.",
        ),
        click.Option(
            ["--format"], type=click.Choice(FORMATS), metavar="NAME", help=f"One of {', '.join(FORMATS)}."
        ),
        click.Option(["-q", "--quiet"], is_flag=True, help="Print no summary."),
    ],
    "Figure": figure.OPTIONS,
    "Model": [build_flag(name, field) for name, field in MODEL_FIELDS.items()],
    "Data": [build_flag(name, Settings.model_fields[name]) for name in PREPROCESSING_FIELDS],
    "Reading": [build_flag(name, field) for name, field in ReadOptions.model_fields.items()],
    "Method": [
        *(build_flag(name, Settings.model_fields[name]) for name in METHOD_FIELDS),
        click.Option(["--no-refine"], is_flag=True, default=None, help="Run the published estimator only."),
        click.Option(
            ["--option"], multiple=True, metavar="PART.KEY=VALUE", help="An option of any component."
        ),
        click.Option(["--config"], metavar="FILE", help="Settings in TOML; flags override them."),
    ],
    "Uncertainty and change": [
        click.Option(
            ["--rank"], is_flag=True, default=None, help="List every candidate edge by probability."
        ),
        click.Option(
            ["--fdr"], type=float, metavar="RATE", help="Rank, and cut at this false discovery rate."
        ),
        click.Option(["--bootstrap"], type=int, metavar="N", help="Also fit N resamples of the rows."),
        click.Option(
            ["--case-dropping"],
            is_flag=True,
            default=None,
            help="With --bootstrap: the stability of centrality.",
        ),
        click.Option(
            ["--centrality"],
            is_flag=True,
            default=None,
            help="List the nodes' centrality indices, not the edges.",
        ),
        click.Option(["--window"], type=int, metavar="ROWS", help="Fit a graph to each window of rows."),
        click.Option(
            ["--step"], type=int, metavar="ROWS", help="Rows between window starts; default: --window."
        ),
        click.Option(
            ["--compare"],
            metavar="[FILE]",
            is_flag=False,
            flag_value="",
            help="Test which edges differ between two samples, or between the two sets of groups in FILE.",
        ),
        click.Option(
            ["--paired"], is_flag=True, default=None, help="The two samples' rows are the same cases."
        ),
        *build_parallel_flags(),
    ],
}


class _SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in SECTIONS.items():
            records = filter(None, (option.get_help_record(ctx) for option in options))
            with formatter.section(title):
                formatter.write_dl([(names.partition(" / ")[0], text) for names, text in records])


@click.command(
    "fit",
    cls=_SectionedCommand,
    params=[
        click.Argument(["files"], nargs=-1, required=True, metavar="FILE..."),
        *(option for options in SECTIONS.values() for option in options),
    ],
)
def command(
    files: tuple[str, ...],
    output: str | None,
    format: str | None,
    plot: str | None,
    quiet: bool,
    **flags: Any,
) -> None:
    """Find the graph behind FILE, a table with a row for each sample and a column for each node.

    FILE is delimited text, - for standard input, or an Excel, Parquet, Feather, Stata, SPSS, SAS, R, NumPy,
    MATLAB, HDF5, AnnData or Matrix Market file. Several files are groups, such as subjects, that share a
    graph. The edges go to standard output and a summary to standard error.
    Each switch has an opposite, such as --no-refine.
    """
    given_flags = {name: value for name, value in flags.items() if value is not None}
    if given_flags.pop("no_refine", False):
        given_flags["refine"] = False
    for dependent, needed in REQUIRED_FLAGS.items():
        if dependent in given_flags and given_flags.keys().isdisjoint(needed):
            raise ConfigError(f"--{dependent.replace('_', '-')} needs --{' or --'.join(needed)}")
    ranking_flag = "fdr" if "fdr" in given_flags else "rank"
    modes = [name for name in ("bootstrap", "window", "compare", ranking_flag) if name in given_flags]
    if len(modes) > 1:
        raise ConfigError(f"choose either --{modes[0]} or --{modes[1]}")
    output = None if output == STANDARD_INPUT else output
    check_destination(output, format)
    plot_options = figure.parse_plot_flags(plot, given_flags)

    file_settings = read_toml(given_flags["config"]) if "config" in given_flags else {}
    base_directory = Path(given_flags.get("config", "")).parent
    flag_settings = _convert_flags_to_settings(given_flags, file_settings)
    sources = [
        *files,
        *map(given_flags.get, ("config", "compare", *figure.FILE_FLAGS)),
        *_collect_paths(flag_settings, Path()),
        *_collect_paths(file_settings, base_directory),
    ]
    sources += click.get_current_context().meta.get(FILES_READ, [])
    check_no_overwrite({"-o": output, "--plot": plot}, sources)
    settings = merge_nested(
        load_referenced_files(file_settings, base_directory), load_referenced_files(flag_settings)
    )
    parsed_settings = Settings.parse(settings, "setting")
    if "compare" in given_flags:
        _check_table_mode("compare", "tests", output, format, parsed_settings)
        files, labels = compare.resolve_inputs(files, given_flags["compare"], parsed_settings)
    if "centrality" in given_flags:
        if other_flags := sorted(given_flags.keys() & {"window", "compare", ranking_flag}):
            raise ConfigError(f"choose either --centrality or --{other_flags[0]}")
        _check_table_mode("centrality", "nodes", output, format, parsed_settings)
    if ranking_flag in given_flags:
        _check_table_mode(ranking_flag, "ranked edges", output, format, parsed_settings)
        validate_fdr(given_flags.get("fdr"))

    def validate_input(data: Data) -> None:
        if "window" not in given_flags:
            figure.validate_plot_options(
                plot_options, data, parsed_settings, has_comparison="compare" in given_flags
            )

    data = ValidatedInput(files if len(files) > 1 else files[0], validate_input)
    parallel_keywords = {name: given_flags.get(name) for name in ParallelOptions.model_fields}
    # Workers need KeyboardInterrupt, to be shut down and to have their temporary files removed.
    has_workers = "bootstrap" in given_flags or "workers" in given_flags
    result: gti.Result | gti.Bootstrap | gti.Windows
    table, comparison_lines = None, []
    with (
        nullcontext() if has_workers else use_default_sigint_handler(),
        report_compilation(),
        show_progress() as progress,
    ):
        if "compare" in given_flags:
            result, table = compare.run_comparison(
                data, labels, "paired" in given_flags, parsed_settings, parallel_keywords, progress
            )
            comparison_lines = format_comparison(result, table)
        else:
            result = _run_fit(data, settings | {"progress": progress}, parallel_keywords, given_flags)
    if table is not None:
        write_table(table, output)
    elif ranking_flag in given_flags and isinstance(result, gti.Result):
        write_table(result.rank_edges(given_flags.get("fdr")), output)
    elif "centrality" in given_flags and not isinstance(result, gti.Windows):
        write_table(result.compute_centrality().reset_index(), output)
    else:
        write_result(result, output, format)
    with warnings.catch_warnings(record=True) as caught:
        if plot is not None:
            plot_result(result, plot, replace(plot_options, differences=table, lenient=True))
    if not quiet:
        click.echo(
            "\n".join([result.summary(), *(f"Note: {w.message}" for w in caught), *comparison_lines]),
            err=True,
        )


def _check_table_mode(
    flag: str, content: str, output: str | None, format: str | None, settings: Settings
) -> None:
    """Validate the output and `refine` for a `flag` that writes a table of `content`, not the graph."""
    if (implied := check_destination(output)) not in ("csv", "tsv") or format not in (None, implied):
        raise ConfigError(f"--{flag} writes a table of {content}: end -o in .csv or .tsv, and omit --format")
    if not settings.refine:
        raise ConfigError(f"--{flag} cannot be combined with --no-refine")


def _convert_flags_to_settings(given_flags: dict[str, Any], file_settings: dict[str, Any]) -> dict[str, Any]:
    """Convert flags to settings. Model flags become options of the selected model."""
    flag_settings = {name: value for name, value in given_flags.items() if name in Settings.model_fields}
    options = parse_component_options(given_flags["option"])
    if model_flags := {name: value for name, value in given_flags.items() if name in MODEL_FIELDS}:
        name = (file_settings | flag_settings).get("model")
        if name in (None, "auto"):
            name = max(MODELS, key=lambda model: len(model_flags.keys() & model.Options.model_fields)).name
            # Measurement noise on an undirected graph belongs to the filter.
            merged = merge_nested(file_settings, {"options": merge_nested(options, {"sem": model_flags})})
            sem_options = merged["options"]["sem"]
            if "measurement_noise" in model_flags and not any(map(sem_options.get, DIRECTED_OPTIONS)):
                name = gti.GraphFilter.name
            # Under "auto", the options of the SEM either apply to every model or select the SEM.
            if name != gti.SEM.name:
                flag_settings["model"] = name
        if unsupported_flags := sorted(
            model_flags.keys() - get_registry().find_component(gti.Model, str(name)).Options.model_fields
        ):
            raise ConfigError(
                f"--{unsupported_flags[0].replace('_', '-')} is no option of the model {name!r}"
            )
        options = merge_nested(options, {str(name): model_flags})
    return flag_settings | {"options": options} if options else flag_settings


def _collect_paths(settings: dict[str, Any], base_directory: Path) -> list[Path]:
    """Return every string or path in the nested `settings`, as a candidate input file."""
    paths = [base_directory / value for value in settings.values() if is_path(value)]
    return paths + [
        path
        for value in settings.values()
        if isinstance(value, dict)
        for path in _collect_paths(value, base_directory)
    ]


def _run_fit(
    data: ValidatedInput,
    keywords: dict[str, Any],
    parallel_keywords: dict[str, Any],
    given_flags: dict[str, Any],
) -> gti.Result | gti.Bootstrap | gti.Windows:
    if "bootstrap" in given_flags:
        case_dropping = "case_dropping" in given_flags
        return gti.bootstrap(
            data, given_flags["bootstrap"], case_dropping=case_dropping, **parallel_keywords, **keywords
        )
    if "window" in given_flags:
        return gti.fit_windows(data, given_flags["window"], given_flags.get("step"), **keywords)
    return gti.fit(data, **keywords)
