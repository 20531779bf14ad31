"""The wavesearch command.

Each command is a plain function. It imports heavy libraries inside its body, so that --help stays
quick. Exit codes: 0 success, 1 a negative result, 2 invalid input, 3 an unexpected error.
"""

import importlib.metadata
import io
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from wavesearch.errors import InputError, is_out_of_memory
from wavesearch.streams import reserve_stdout

EXIT_INVALID_INPUT = 2
EXIT_UNEXPECTED_ERROR = 3

type Command = Callable[..., None]


def get_commands() -> dict[str, Command]:
    """Return each command by name. A script that runs one command imports no other."""
    from wavesearch.cli import (
        bench,
        build,
        compare,
        demo,
        evaluate,
        export,
        gif,
        release,
        route,
        serve,
        train,
        walkers,
    )

    return {
        "demo": demo.demo,
        "build": build.build,
        "route": route.route,
        "train": train.train,
        "eval": evaluate.evaluate,
        "gif": gif.gif,
        "compare": compare.compare,
        "export": export.export,
        "bench": bench.bench,
        "walkers": walkers.walkers,
        "serve": serve.serve,
        "push": release.push,
        "bundle": release.bundle,
        "reproduce": release.reproduce,
    }


def main(arguments: list[str] | None = None) -> None:
    """Run the command line `arguments`, or else `sys.argv`, and exit."""
    app = _create_app(get_commands())
    app.callback()(_parse_global_options)
    _run_app(app, arguments)


def run_command(command: Command, arguments: list[str] | None = None) -> None:
    """Run `command` as a script of its own, and exit."""
    _run_app(_create_app({command.__name__: command}), arguments)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"wavesearch {importlib.metadata.version('wavesearch')}")
        raise typer.Exit


def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Train small neural networks to search real maps, and watch and score them."""


def _create_app(commands: dict[str, Command]) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, command in commands.items():
        app.command(name, cls=getattr(command, "typer_class", None))(command)
    return app


def _run_app(app: typer.Typer, arguments: list[str] | None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # cp1252 has no "≥", for example
    try:
        with reserve_stdout():
            app(arguments)
    except (InputError, OSError) as error:
        _exit_with_error(str(error), EXIT_INVALID_INPUT)
    except Exception as error:
        if is_out_of_memory(error):
            cause = str(error).partition("\n")[0] or type(error).__name__
            _exit_with_error(
                "This needs more memory than there is. Choose a smaller map, window, batch or "
                f"model. ({cause})",
                EXIT_INVALID_INPUT,
            )
        traceback.print_exc()
        _exit_with_error(
            "This is a bug. Report it with the traceback above.", EXIT_UNEXPECTED_ERROR
        )


def _exit_with_error(message: str, exit_code: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(exit_code)
