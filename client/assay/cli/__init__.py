"""The command line: a thin layer over the library. Heavy imports wait until their command runs."""

import io
import logging
import signal
import sys
from typing import Annotated

import typer

from assay.cli import (
    backing,
    bench,
    bonus,
    crowd,
    infer,
    job_local,
    keys,
    lanes,
    networks,
    nodes,
    shares,
    stake,
)
from assay.util.errors import InputError
from assay.util.memory import is_out_of_memory
from assay.util.text_files import printable
from assay.util.warning_log import collecting
from assay_engine.errors import AssayError
from assay_node.signals import exit_on_termination

# The other commands that need a chain find a running devnet through the SDK's client.
_WITHOUT_CLIENT = ("key", "stake", "withdraw", "solve", "verify", "whistleblow", "status", "doctor")
_OUT_OF_MEMORY = (
    "this machine ran out of memory. Free some, or choose a smaller model. A job needs less with "
    "training.recompute = true, or with a lower batch_size or data.sequence_length"
)

app = typer.Typer(
    help="Bit-exact neural-network training among strangers, refereed by a contract.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"assay {version('assay')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", is_eager=True, callback=_show_version)
    ] = False,
) -> None:
    if context.invoked_subcommand in _WITHOUT_CLIENT:
        networks.default_to_devnet(sys.argv[1:])


for _group in (job_local, infer, shares, crowd, lanes, keys, stake, backing, bonus, nodes, networks, bench):
    _group.register(app)


def main() -> None:
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name from a file may have letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    exit_on_termination()
    # A shell starts background jobs with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with collecting([]):
            app(prog_name="assay")
    except Exception as error:
        if not isinstance(error, InputError) and is_out_of_memory(error):
            error = InputError(_OUT_OF_MEMORY)
        if not isinstance(error, AssayError | OSError):
            raise
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
