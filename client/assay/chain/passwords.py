"""Reads passwords from a file or the terminal, and never from an argument."""

import getpass
import re
import sys
from pathlib import Path

from assay.util.errors import InputError
from assay.util.secret_files import read_private

# What Foundry trims. Python counts four more control characters as white space.
_KEPT = re.compile(r"(.*[\S\x1c-\x1f])?", re.DOTALL)
BYTE_ORDER_MARK = "\ufeff"


def read_password(path: Path) -> str:
    """As Foundry reads it: UTF-8, less the white space at its end."""
    # Foundry's variable is a path, but people do put the password itself there. So this message does not repeat it.
    if not _exists(path):
        raise InputError("--password-file or ETH_PASSWORD names no file. Give the path of a file with the password")
    try:
        text = read_private(path).decode()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path}: this is not UTF-8 text. Save the password as UTF-8")
    return _trimmed(text)


def password_for(keystore: Path, password_file: Path | None) -> str:
    return read_password(password_file) if password_file else _ask(f"Password for {keystore}: ")


def new_password(password_file: Path | None) -> str:
    """Gets a password for a new key. It must work both when typed and when saved in a file."""
    password = read_password(password_file) if password_file else _ask("A password for the owner's key: ")
    if not password_file and _ask("The same again: ") != password:
        raise InputError("the passwords differ, so no key was made. Try again")
    place = f"{password_file}: " if password_file else ""
    if not password:
        raise InputError(f"{place}the password is empty. Choose one")
    if password != _trimmed(password) or re.search(f"[\r\n{BYTE_ORDER_MARK}]", password):
        raise InputError(f"{place}a password is one line, with no byte-order mark and no space at its end. Correct it")
    return password


def _trimmed(text: str) -> str:
    found = _KEPT.match(text)
    assert found, "the pattern matches the empty string"
    return found[0]


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return False


def _ask(prompt: str) -> str:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("there is no terminal to ask for the password on. Give --password-file, or set ETH_PASSWORD")
    return getpass.getpass(prompt)
