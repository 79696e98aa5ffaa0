"""`gti study`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gti_framework.cli.flags import build_parallel_flags, parse_literal
from gti_framework.cli.process import report_compilation
from gti_framework.cli.progress import show_progress

if TYPE_CHECKING:
    import pandas as pd

# These columns appear only in summary.csv and the report.
HIDDEN_COLUMNS = [
    "mean_nse",
    "oracle_nse",
    "score",
    "gap",
    "bound_gap",
    "solver_seconds",
    "cpu_seconds",
    "brier",
    "ranking_seconds",
]
HEADINGS = {
    "n_samples": "T",
    "nse_over_oracle": "/oracle",
    "within_10x": "<10x",
    "arrow_f1": "arrows",
    "lagged_f1": "lagged",
    "skeleton_errors": "skel.err",
}
MAX_REASONS = 10


def _convert_overrides(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"{malformed[0]!r} is not KEY=VALUE")
    return {key.strip(): parse_literal(text) for key, _, text in (pair.partition("=") for pair in pairs)}


@click.command("study", params=[*build_parallel_flags()])
@click.argument("study", metavar="FILE_OR_PRESET", required=False)
@click.option("-o", "--output", metavar="DIR", help="Output directory; an unfinished study resumes.")
@click.option("--quick", is_flag=True, help="Run the study's reduced configuration.")
@click.option(
    "-w", "--workload", "workloads", multiple=True, metavar="NAME", help="Only these; * matches all."
)
@click.option("-m", "--method", "methods", multiple=True, metavar="NAME", help="Only these; * matches all.")
@click.option("--seeds", type=int, help="The number of seeds for every workload.")
@click.option("--first-seed", type=int, help="The first of the seeds.")
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_convert_overrides,
    help="Set in every workload.",
)
@click.option("--data", type=click.Path(exists=True, file_okay=False), help="The data directory.")
@click.option("--fresh", is_flag=True, help="Repeat the runs that are already saved.")
@click.option("--show", is_flag=True, help="Print the study's TOML, to copy and change, and run nothing.")
def command(study: str | None, output: str | None, show: bool, **choices: Any) -> None:
    """Compare methods on data with a known graph. Without an argument, list the presets."""
    from gti_framework.io.config import read_toml
    from gti_framework.study.plan import list_presets, locate_study_file

    if study is None:
        for name in list_presets():
            click.echo(f"{name:17}{read_toml(locate_study_file(name))['title']}")
    elif show:
        read_toml(path := locate_study_file(study))
        click.echo(path.read_bytes(), nl=False)
    elif output is None:
        raise click.UsageError("an output directory is required: -o DIR")
    else:
        from gti_framework.study.runner import run_study

        given = {name: value for name, value in choices.items() if value != ()}
        with report_compilation(), show_progress() as progress:
            table = run_study(study, output, progress=progress, **given)
        _print_outcome(table, Path(output))


def _print_outcome(table: pd.DataFrame, output_directory: Path) -> None:
    from gti_framework.study.directory import REPORT_FILE, TABLE_FILE
    from gti_framework.study.summary import format_cell, summarize_table
    from gti_framework.study.table import SCORED_STATUSES

    summary = summarize_table(table).drop(columns=HIDDEN_COLUMNS, errors="ignore")
    columns = [
        [HEADINGS.get(name, name), *(format_cell(name, cell) for cell in summary[name])] for name in summary
    ]
    padded = []
    for column in columns:
        pad = str.ljust if column[0] in ("workload", "method") else str.rjust
        width = max(map(len, column))
        padded.append([pad(cell, width) for cell in column])
    for cells in zip(*padded, strict=True):
        click.echo("  ".join(cells).rstrip())

    failed = table[~table["status"].isin(SCORED_STATUSES)]
    reasons = failed.groupby(["status", "reason"], sort=False).size()
    for (status, reason), count in reasons.head(MAX_REASONS).items():
        click.echo(f"{count} {status}: {reason}", err=True)
    click.echo(f"{len(table) - len(failed)} of {len(table)} runs were scored.", err=True)
    click.echo(f"See {output_directory / REPORT_FILE} and {output_directory / TABLE_FILE}.", err=True)
