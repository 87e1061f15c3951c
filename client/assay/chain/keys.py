"""Keeps a home's two keys. The owner's holds the stake. The worker's signs for a daemon, and cannot withdraw."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from eth_account import Account
from eth_account.signers.local import LocalAccount
from filelock import FileLock

from assay.chain.keystore import LIGHT, STRONG, MalformedKeystoreError, load_keystore, save_keystore
from assay.chain.passwords import password_for, read_password
from assay.util.addresses import parse_address
from assay.util.errors import InputError
from assay.util.home import home
from assay.util.secret_files import read_private, write_private
from assay_protocol.claims import Address


@dataclass(frozen=True)
class Identity:
    owner: Address
    worker: Address | None
    backing: Address | None = None

    @property
    def staker(self) -> Address:
        """Whose stake the worker uses: a sponsor's deal that this home has accepted, or else the owner's."""
        return self.backing or self.owner


def identity() -> Identity:
    return Keyring(home()).identity()


def unlock_owner(keystore: Path | None, password_file: Path | None) -> LocalAccount:
    path = keystore or Keyring(home()).owner_file
    if not keystore and not path.exists():
        remedy = "Give --keystore, restore it with `assay key import`, or make one with `assay key new`"
        raise InputError(f"{path}: this home has no owner's key. {remedy}")
    return load_keystore(path).unlock(password_for(path, password_file), password_file)


def unlock_worker() -> LocalAccount:
    return Keyring(home()).unlock_worker()


class Keyring:
    def __init__(self, home_folder: Path) -> None:
        self.folder = home_folder / "keys"
        self.owner_file, self.worker_file = self.folder / "owner.json", self.folder / "worker.json"
        self._worker_password = self.folder / "worker.password"
        # Stands in for the owner's key on a machine that never sees it.
        self._owner_note = self.folder / "owner.address"
        self._revoked_note = self.folder / "worker.revoked"
        self._backing_note = self.folder / "backing.address"

    @property
    def owner(self) -> Address | None:
        return _address_in(self.owner_file) if self.owner_file.exists() else _noted_in(self._owner_note)

    @property
    def backing(self) -> Address | None:
        return _noted_in(self._backing_note)

    def note_backing(self, deal: Address | None) -> None:
        if deal:
            write_private(self._backing_note, f"{deal}\n")
        else:
            self._backing_note.unlink(missing_ok=True)

    @property
    def worker(self) -> Address | None:
        return _address_in(self.worker_file) if self.worker_file.exists() else None

    @property
    def is_worker_revoked(self) -> bool:
        """Whether a command in this home revoked it. Such a key may be stolen, so it is never authorised unasked."""
        return self._revoked_note.exists() and self._revoked_note.read_text().strip() == self.worker

    def note_authority(self, worker: Address, is_allowed: bool) -> None:
        if worker == self.worker and is_allowed:
            self._revoked_note.unlink(missing_ok=True)
        elif worker == self.worker:
            write_private(self._revoked_note, f"{worker}\n")

    def identity(self) -> Identity:
        if (owner := self.owner) is None:
            remedy = "Make them with `assay key new`, restore one with `assay key import`, or check ASSAY_HOME"
            raise InputError(f"{self.folder}: this home has no keys that name an owner. {remedy}")
        return Identity(owner, self.worker, self.backing)

    def unlock_worker(self) -> LocalAccount:
        remedy = "Make one with `assay key new --worker`, and then run `assay key authorize`"
        if not self.worker_file.exists():
            remedy = remedy if self.owner else "Make keys with `assay key new`, or check ASSAY_HOME"
            raise InputError(f"{self.worker_file}: this home has no worker's key. {remedy}")
        if not self._worker_password.exists():
            raise InputError(f"{self._worker_password} is missing, so delete {self.worker_file}. {remedy}")
        return load_keystore(self.worker_file).unlock(read_password(self._worker_password), self._worker_password)

    def check_no_owner(self) -> None:
        if any(each.exists() for each in (self.owner_file, self._owner_note, self.worker_file)):
            remedy = "For a worker add --worker, for a lost owner use `assay key import`, or use another ASSAY_HOME"
            raise InputError(f"{self.folder} has keys already, and they are never overwritten. {remedy}")

    def new_owner(self, password: str, cost: int = STRONG) -> LocalAccount:
        account: LocalAccount = Account.create()
        with self._changing():
            self.check_no_owner()
            save_keystore(self.owner_file, account, password, cost)
        return account

    def adopt_owner(self, path: Path, password_file: Path | None) -> None:
        """Copies the file, with its address added. It replaces only a copy of the same key, which may be damaged."""
        keystore = load_keystore(path)
        address = Address(keystore.unlock(password_for(path, password_file), password_file).address)
        with self._changing():
            self._check_serves(address)
            write_private(self.owner_file, json.dumps(keystore.fields | {"address": address[2:]}) + "\n")

    def new_worker(self, owner: Address | None = None) -> LocalAccount:
        account: LocalAccount = Account.create()
        with self._changing():
            if owner:
                self._check_serves(owner)
            if self.is_worker_revoked:
                self._retire_worker()
            if self.worker_file.exists():
                remedy = "To replace it, first run `assay key revoke` here, or move that file away"
                raise InputError(f"{self.worker_file} exists, and keys are never overwritten. {remedy}")
            if self.owner is None:
                if owner is None:
                    raise InputError("this home has no owner's key. Name the worker's owner with --owner ADDRESS")
                write_private(self._owner_note, f"{owner}\n")
            if self._worker_password.exists():
                # It may open a key that was moved away.
                self._worker_password.rename(self.folder / f"retired-{secrets.token_hex(4)}.password")
            # The password comes first, so that a crash never leaves a key that nothing opens.
            password = secrets.token_hex(32)
            write_private(self._worker_password, f"{password}\n")
            save_keystore(self.worker_file, account, password, LIGHT)
        return account

    def _retire_worker(self) -> None:
        """The files are kept, as the key may still hold gas money."""
        name = f"retired-{self.worker}"
        for path in filter(Path.exists, (self.worker_file, self._worker_password)):
            path.rename(path.with_stem(name))

    def _check_serves(self, owner: Address) -> None:
        if self.owner not in (None, owner):
            raise InputError(f"{self.folder} belongs to the owner {self.owner}. For another, use another ASSAY_HOME")

    @contextmanager
    def _changing(self) -> Iterator[None]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock", mode=0o600):
            yield


def _noted_in(path: Path) -> Address | None:
    try:
        return parse_address(read_private(path).decode(errors="replace")) if path.exists() else None
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _address_in(path: Path) -> Address:
    remedy = "Move it out of that folder, and use `assay key import` for an owner or `assay key new --worker`"
    try:
        address = load_keystore(path).address
    except MalformedKeystoreError as error:
        raise InputError(f"{path} ({error.cause}): it is damaged. {remedy}") from None
    if address is None:
        raise InputError(f"{path}: it names no address. {remedy}")
    return address
