"""Reads and writes version 3 keystores, as Foundry and geth do."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from eth_account import Account
from eth_account.signers.local import LocalAccount
from eth_utils.address import to_checksum_address
from pydantic import BaseModel, Field, ValidationError

from assay.chain.passwords import BYTE_ORDER_MARK
from assay.util.errors import InputError
from assay.util.secret_files import read_private, write_private
from assay.util.validation import JSON_OBJECT, first_fault
from assay_protocol.claims import Address

STRONG = 1 << 18
"""scrypt's cost for a password that a person chose: 256 MiB, as in geth."""
LIGHT = 1 << 4
"""Enough for a random 256-bit password, which no amount of guessing finds."""

# Four times STRONG's memory and work, which is 1 GiB. The file names these, so it could name any amount.
_MAX_SCRYPT_BLOCKS = 4 * STRONG * 8
_MAX_PBKDF2_ROUNDS = 10**7
_Hex = Annotated[str, Field(pattern="^(0x)?([0-9a-fA-F]{2})+$")]
_Count = Annotated[int, Field(strict=True, gt=0)]


class MalformedKeystoreError(InputError):
    def __init__(self, path: Path, cause: str) -> None:
        remedy = "Restore a backup, or make one with `assay key new` or `cast wallet new`"
        super().__init__(f"{path}: this is not a version 3 keystore ({cause}). {remedy}")
        self.cause = cause


class _Derivation(BaseModel):
    salt: _Hex
    dklen: Annotated[_Count, Field(ge=32, le=64)]


class _Scrypt(_Derivation):
    n: _Count
    r: _Count
    p: _Count

    @property
    def is_affordable(self) -> bool:
        return self.n * self.r * self.p <= _MAX_SCRYPT_BLOCKS and self.r * self.p <= 1024


class _Pbkdf2(_Derivation):
    c: _Count
    prf: Literal["hmac-sha256"]

    @property
    def is_affordable(self) -> bool:
        return self.c <= _MAX_PBKDF2_ROUNDS


class _CipherParameters(BaseModel):
    iv: _Hex


class _Crypto(BaseModel):
    cipher: Literal["aes-128-ctr"]
    cipherparams: _CipherParameters
    ciphertext: _Hex
    kdf: Literal["scrypt", "pbkdf2"]
    kdfparams: dict[str, Any]
    mac: _Hex


class _File(BaseModel):
    version: Literal[3]
    crypto: _Crypto


@dataclass(frozen=True)
class Keystore:
    path: Path
    fields: dict[str, Any]

    @property
    def address(self) -> Address | None:
        """The address that the file names, if any. Foundry leaves it out."""
        found = re.fullmatch("(?:0x)?([0-9a-fA-F]{40})", str(self.fields.get("address")))
        return Address(to_checksum_address(found[1])) if found else None

    def unlock(self, password: str, password_file: Path | None = None) -> LocalAccount:
        try:
            # Early geth left out a key's leading zeros.
            account: LocalAccount = Account.from_key(bytes(Account.decrypt(self.fields, password)).rjust(32, b"\0"))
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            if "MAC mismatch" not in str(error):
                raise MalformedKeystoreError(self.path, "its kdfparams, iv or ciphertext cannot be used") from None
            place = f"{password_file}: " if password_file else ""
            remedy = "Save it with no byte-order mark" if password.startswith(BYTE_ORDER_MARK) else "Correct it"
            remedy = remedy if password else "It is empty, so give the password"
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
        fields = _lowered(JSON_OBJECT.validate_json(data.decode(json.detect_encoding(data))))
        crypto = _File.model_validate(fields).crypto
        derivation = (_Scrypt if crypto.kdf == "scrypt" else _Pbkdf2).model_validate(crypto.kdfparams)
    except UnicodeDecodeError:
        raise MalformedKeystoreError(path, "it is not text") from None
    except ValidationError as error:
        raise MalformedKeystoreError(path, first_fault(error)) from None
    if not derivation.is_affordable:
        limits = f"scrypt's n * r * p to {_MAX_SCRYPT_BLOCKS}, PBKDF2's c to {_MAX_PBKDF2_ROUNDS}"
        raise InputError(f"{path}: its key derivation is over the limit ({limits}). Encrypt the key again")
    return Keystore(path, fields)


def save_keystore(path: Path, account: LocalAccount, password: str, cost: int) -> None:
    write_private(path, json.dumps(Account.encrypt(account.key, password, "scrypt", cost)) + "\n")


def _lowered(fields: dict[str, Any]) -> dict[str, Any]:
    """Some wallets write `Crypto`. The decoder ignores case, so the limits must too."""
    return {key.lower(): _lowered(value) if isinstance(value, dict) else value for key, value in fields.items()}
