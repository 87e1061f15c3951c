"""The command line, run in this process, as starting another takes seconds."""

import io
import json
import logging
import os
import signal
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

from assay.chain.keys import Keyring
from assay.chain.keystore import LIGHT
from assay.cli import main
from assay.util.secret_files import write_private

PASSWORD = "correct horse battery"


@dataclass
class Done:
    status: int
    out: str
    err: str
    logs: str
    """Of every logger, at every level."""


class Keyboard(io.StringIO):
    def isatty(self):
        return True


class User:
    """One home, with a password file beside it and no terminal unless something is `typed`."""

    def __init__(self, folder, **environment):
        self.home, self.password_file, self.history = folder / "home", folder / "password", []
        self.keyring = Keyring(self.home)
        write_private(self.password_file, f"{PASSWORD}\n")
        given = {"ASSAY_HOME": self.home, "ETH_PASSWORD": self.password_file, **environment}
        self.variables = {name: str(value) for name, value in given.items()}

    @property
    def environment(self):
        inherited = {k: v for k, v in os.environ.items() if k == "ASSAY_TOOLS" or not k.startswith(("ASSAY_", "ETH_"))}
        return inherited | self.variables

    def with_keys(self):
        """As `assay key new` makes them, but quick to unlock."""
        self.owner, self.worker = self.keyring.new_owner(PASSWORD, LIGHT), self.keyring.new_worker()
        return self

    def run(self, *arguments, typed=None):
        out, err, logs, root = io.StringIO(), io.StringIO(), io.StringIO(), logging.getLogger()
        with ExitStack() as stack:
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                stack.callback(signal.signal, number, signal.getsignal(number))
            stack.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
            root.addHandler(handler := logging.StreamHandler(logs))
            stack.callback(root.removeHandler, handler)
            stack.callback(root.setLevel, root.level)
            root.setLevel(logging.DEBUG)
            stack.enter_context(mock.patch.dict(os.environ, self.environment, clear=True))
            stdin = io.StringIO() if typed is None else Keyboard(typed)
            stack.enter_context(mock.patch.multiple(sys, argv=["assay", *map(str, arguments)], stdin=stdin))
            stack.enter_context(redirect_stdout(out))
            stack.enter_context(redirect_stderr(err))
            try:
                status = main() or 0
            except SystemExit as ending:
                status = ending.code or 0
        self.history.append(done := Done(status, out.getvalue(), err.getvalue(), logs.getvalue()))
        return done

    def report(self, *arguments):
        done = self.run(*arguments, "--json")
        assert done.status == 0, done.err
        return json.loads(done.out)

    def refusal(self, *arguments):
        """Bad input exits 2, with no result, and with a message that ends in a remedy."""
        done = self.run(*arguments)
        assert (done.status, done.out) == (2, ""), done.err
        message = done.err.splitlines()[-1]
        assert message.startswith("error: ")
        assert ". " in message
        return message

    def has_shown(self, secret):
        return any(secret.lower() in (each.out + each.err + each.logs).lower() for each in self.history)
