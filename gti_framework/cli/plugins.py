"""`gti plugins`."""

import inspect

import click

from gti_framework.core.components import Availability
from gti_framework.core.registry import RegistryEntry, get_registry


@click.command("plugins")
def command() -> None:
    """List the installed components, with the reason and the remedy for each that is unavailable."""
    registry = get_registry()
    width = max((len(name) for entries in registry.entries.values() for name in entries), default=0)
    for kind, entries in registry.entries.items():
        click.echo(f"{kind.capitalize()}s")
        for name, entry in entries.items():
            click.echo(f"  {name:{width}}  {_format_status(entry)}")
    if registry.failures:
        click.echo("Faulty plugins")
    for fault in registry.failures:
        click.echo(f"  {fault.plugin} (from {fault.distribution}): {fault.reason}")


def _format_status(entry: RegistryEntry) -> str:
    try:
        availability = entry.component.availability()
    except Exception as error:
        availability = Availability(False, f"its check failed with {type(error).__name__}: {error}")
    if availability:
        text = "usable    " + inspect.cleandoc(entry.component.__doc__ or "").partition("\n")[0]
    else:
        text = "unusable  " + " ".join(
            "; ".join(filter(None, [availability.reason, availability.remedy])).split()
        )
    return text.rstrip() + ("" if entry.is_built_in else f" (from {entry.distribution})")
