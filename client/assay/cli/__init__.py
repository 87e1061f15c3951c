"""The command line: a thin layer over the library. Heavy imports wait until their command runs."""

import io
import logging
import signal
import sys

import typer

from assay import terminal
from assay.cli import backing, bench, bonus, crowd, infer, jobs, keys, lanes, networks, nodes, shares, stake
from assay.errors import InputError
from assay_engine.errors import AssayError
from assay_node.processes import exit_on_termination

app = typer.Typer(
    help="Bit-exact neural-network training among strangers, refereed by a contract.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _group in (jobs, infer, shares, crowd, lanes, keys, stake, backing, bonus, nodes, networks, bench):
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
        app(prog_name="assay")
    except (AssayError, OSError) as error:
        print(f"error: {terminal.printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
