"""The `hlo2trt` command. Each command imports what it needs, so that all of them start fast."""

import typer

from service.cli import daemons

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(daemons.serve)
app.command()(daemons.worker)


def main() -> None:
    app()
