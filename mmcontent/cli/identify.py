"""The `identify` command."""

import typer

app = typer.Typer()
