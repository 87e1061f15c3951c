"""Version 3 keystores, as Foundry and geth read and write them."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eth_account import Account
from eth_account.signers.local import LocalAccount
from eth_utils.address import to_checksum_address
from pydantic import TypeAdapter

from assay.errors import InputError
from assay.passwords import BYTE_ORDER_MARK
from assay.private_files import read_private, write_private
from assay_protocol.statements import Address

STRONG = 1 << 18
"""scrypt's cost for a password that a person chose: 256 MiB, as in geth."""
LIGHT = 1 << 4
"""Enough for a random 256-bit password, which no amount of guessing finds."""

# Four times STRONG's memory and work, which is 1 GiB. The file names these, so it could name any amount.
_MAX_SCRYPT_BLOCKS = 4 * STRONG * 8
_MAX_PBKDF2_ROUNDS = 10**7
# It bounds nesting, which `json` does not.
_JSON_OBJECT = TypeAdapter(dict[str, Any])


class MalformedKeystoreError(InputError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path}: this is not a version 3 keystore. `assay key new` or `cast wallet new` makes one")


@dataclass(frozen=True)
class Keystore:
    path: Path
    fields: dict[str, Any]

    @property
    def address(self) -> Address | None:
        """Foundry leaves it out."""
        found = re.fullmatch("(?:0x)?([0-9a-fA-F]{40})", str(self.fields.get("address")))
        return Address(to_checksum_address(found[1])) if found else None

    def unlock(self, password: str, password_file: Path | None = None) -> LocalAccount:
        try:
            account: LocalAccount = Account.from_key(Account.decrypt(self.fields, password))
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            if "MAC mismatch" not in str(error):
                raise MalformedKeystoreError(self.path) from None
            place = f"{password_file}: " if password_file else ""
            remedy = "Save it with no byte-order mark" if password.startswith(BYTE_ORDER_MARK) else "Correct it"
            raise InputError(f"{place}this is not the password of {self.path}. {remedy}") from None
        # The MAC covers neither the address nor the cipher's IV.
        if self.address not in (None, Address(account.address)):
            raise InputError(f"{self.path}: its key is not that of its address, so it is damaged. Restore a backup")
        return account


def load_keystore(path: Path) -> Keystore:
    if re.fullmatch("(0x)?[0-9a-fA-F]{64}", str(path)) and not path.exists():
        remedy = "Put it in a keystore with `cast wallet import --interactive`, and clear your shell's history"
        raise InputError(f"that looks like a private key, and none is ever taken as an argument. {remedy}")
    data = read_private(path)
    try:
        fields = _lowered(_JSON_OBJECT.validate_json(data.decode(json.detect_encoding(data))))
        crypto = fields["crypto"] = _lowered(fields["crypto"])
        crypto["kdfparams"] = _lowered(crypto["kdfparams"])
        if fields["version"] != 3 or crypto["cipher"] != "aes-128-ctr":
            raise MalformedKeystoreError(path)
        if not _is_affordable(crypto["kdf"], crypto["kdfparams"]):
            limits = f"scrypt's n * r * p to {_MAX_SCRYPT_BLOCKS}, PBKDF2's c to {_MAX_PBKDF2_ROUNDS}"
            raise InputError(f"{path}: its key derivation is over the limit ({limits}). Encrypt the key again")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise MalformedKeystoreError(path) from None
    return Keystore(path, fields)


def save_keystore(path: Path, account: LocalAccount, password: str, cost: int) -> None:
    write_private(path, json.dumps(Account.encrypt(account.key, password, "scrypt", cost)) + "\n")


def _lowered(fields: dict[str, Any]) -> dict[str, Any]:
    """Some wallets write `Crypto`. The decoder ignores case, so the limits must too."""
    return {key.lower(): value for key, value in fields.items()}


def _is_affordable(kdf: str, parameters: dict[str, Any]) -> bool:
    costs = [parameters[name] for name in {"scrypt": "nrp", "pbkdf2": "c"}[kdf]]
    if parameters["dklen"] not in range(32, 65) or not all(type(each) is int and each > 0 for each in costs):
        raise ValueError("bad parameters")
    if kdf == "scrypt":
        n, r, p = costs
        return bool(n * r * p <= _MAX_SCRYPT_BLOCKS and r * p <= 1024)
    if parameters["prf"] != "hmac-sha256":
        raise ValueError("bad function")
    return bool(costs[0] <= _MAX_PBKDF2_ROUNDS)
