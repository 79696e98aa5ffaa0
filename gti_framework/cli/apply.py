"""`gti apply`."""

from typing import Any

import click

import gti_framework as gti
from gti_framework.base.errors import ConfigError
from gti_framework.cli.destinations import check_no_overwrite
from gti_framework.cli.flags import build_flag
from gti_framework.io.read import open_table
from gti_framework.io.readers.streams import STANDARD_INPUT
from gti_framework.io.tables.read_options import ReadOptions
from gti_framework.io.write import check_destination, write_tables


@click.command(
    "apply",
    params=[
        click.Argument(["result_path"], metavar="RESULT"),
        click.Argument(["file"], metavar="FILE"),
        click.Option(["--impute"], is_flag=True, help="Fill the missing values. This is the default."),
        click.Option(["--anomalies"], is_flag=True, help="Replace each value by its p-value."),
        click.Option(["--forecast"], type=click.IntRange(1), metavar="ROWS", help="Predict the next rows."),
        click.Option(
            ["-o", "--output"], metavar="FILE", help="A .csv or .tsv file; default: standard output."
        ),
        *(build_flag(name, field) for name, field in ReadOptions.model_fields.items()),
    ],
)
def command(
    result_path: str,
    file: str,
    impute: bool,
    anomalies: bool,
    forecast: int | None,
    output: str | None,
    **flags: Any,
) -> None:
    """Apply the RESULT that `gti fit -o result.json` saved to the new rows in FILE.

    The columns of FILE are matched by name. Its other columns, such as dates, are copied to the output.
    """
    from gti_framework.prediction.frames import build_forecast_frame, iterate_frames

    if impute + anomalies + bool(forecast) > 1:
        raise ConfigError("choose one of --impute, --anomalies and --forecast")
    output = None if output == STANDARD_INPUT else output
    if check_destination(output) not in ("csv", "tsv"):
        raise ConfigError("apply writes a table: end -o in .csv or .tsv")
    check_no_overwrite({"-o": output}, [result_path, file])
    read_options = ReadOptions.parse(
        {name: value for name, value in flags.items() if value is not None}, "setting"
    )
    if isinstance(result := gti.load(result_path), gti.Windows):
        raise ConfigError(f"{result_path} holds a graph for each window; save one of them, and apply that")
    result = result.result if isinstance(result, gti.Bootstrap) else result
    matched = result._match_table(open_table(file, read_options).mask_sentinels(read_options.sentinel_values))
    if forecast:
        write_tables([build_forecast_frame(matched, forecast)], output)
    else:
        write_tables(iterate_frames("score_anomalies" if anomalies else "impute_missing", matched), output)
