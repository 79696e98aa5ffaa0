"""The `gti` command. Subcommands are imported lazily, to keep start-up fast."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from gti_framework.base.errors import GTIError, SolverError, make_unknown_name_error
from gti_framework.base.text import escape_unprintable

# Each subcommand is the attribute `command` of the module with its name.
COMMANDS = {
    "fit": "Find the graph behind the data in a file.",
    "apply": "Impute, forecast or check new rows with a saved result.",
    "simulate": "Draw samples from a random graph.",
    "plugins": "List the estimators, models, relaxations and backends.",
    "study": "Compare methods on data with a known graph.",
}
EXIT_FAILURE, EXIT_USAGE_ERROR, EXIT_INTERRUPTED = 1, 2, 130


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            return importlib.import_module(f"{__name__}.{cmd_name}").command
        if ctx.resilient_parsing or cmd_name.startswith("-"):
            return None
        raise make_unknown_name_error("command", cmd_name, COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="gti-framework")
def gti() -> None:
    """Find the hidden graph behind data measured on its nodes, by covariance matching."""


class _ClosedStream(io.TextIOBase):
    """Replaces `sys.stdout` when file descriptor 1 is closed."""

    def write(self, text: str) -> int:
        raise GTIError("standard output is closed; name a file with -o")


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run `gti` and exit. A usage or input error is one line on standard error, and exit status 2."""
    # Garbage collection of the libraries' long-lived objects would take a third of a small fit's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    sys.stdout = sys.stdout or _ClosedStream()
    for stream in (sys.stdout, sys.stderr):
        _reconfigure_stream(stream, errors="backslashreplace")
    if not sys.stdout.isatty():
        _reconfigure_stream(sys.stdout, encoding="utf-8")
    try:
        status = gti.main(arguments, "gti", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = EXIT_USAGE_ERROR
    except click.ClickException as error:
        status = _report_error(error.format_message(), EXIT_USAGE_ERROR)
    except GTIError as error:
        status = _report_error(
            str(error), EXIT_FAILURE if isinstance(error, SolverError) else EXIT_USAGE_ERROR
        )
    except MemoryError:
        status = _report_error("out of memory", EXIT_FAILURE)
    except click.Abort, KeyboardInterrupt:
        status = EXIT_INTERRUPTED
    except OSError as error:
        status = (
            EXIT_FAILURE
            if isinstance(error, BrokenPipeError)
            else _report_error(str(error), EXIT_USAGE_ERROR)
        )
        # Flushing the remaining buffer at exit would fail again, with a traceback.
        if sys.stdout is sys.__stdout__:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status or 0)


def _reconfigure_stream(stream: Any, **settings: str) -> None:
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(**settings)


def _report_error(message: str, status: int) -> int:
    click.echo(f"Error: {escape_unprintable(' '.join(message.splitlines()))}", err=True)
    return status
