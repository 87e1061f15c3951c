"""Turns a builder's options and environment into a chain, a key and IPFS. A running devnet supplies defaults."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from pathlib import Path

from eth_account.signers.local import LocalAccount

from assay.chain.connect import open_chain
from assay.chain.ipfs_session import IpfsSettings
from assay.chain.keys import Keyring, unlock_owner
from assay.chain.keystore import load_keystore
from assay.chain.running_devnet import RunningDevnet
from assay.market import job_terms
from assay.util.amounts import TOKEN, parse_price
from assay.util.errors import InputError
from assay.util.home import home
from assay.util.warning_log import collecting
from assay_protocol.claims import Address

_VARIABLES = {
    "deployment": "ASSAY_DEPLOYMENT",
    "keystore": "ETH_KEYSTORE",
    "password_file": "ETH_PASSWORD",
    "ipfs": "ASSAY_IPFS",
    "token_price": "ASSAY_TOKEN_PRICE",
}


@dataclass(frozen=True, kw_only=True)
class ConnectionSettings:
    rpc_urls: list[str]
    deployment: str | Path | None = None
    account: LocalAccount | None = None
    keystore: str | Path | None = None
    password_file: str | Path | None = None
    ipfs: str | None = None
    listen: str | None = None
    announce: str | None = None
    allow_private: bool = False
    token_price: str | float | Decimal | None = None
    max_fee: float | None = None
    confirmations: int | None = None

    def with_environment(self) -> "ConnectionSettings":
        unset = (name for name in _VARIABLES if getattr(self, name) is None)
        return replace(
            self,
            rpc_urls=self.rpc_urls or os.environ.get("ETH_RPC_URL", "").replace(",", " ").split(),
            allow_private=self.allow_private
            or os.environ.get("ASSAY_ALLOW_PRIVATE", "").lower() in ("1", "true", "yes"),
            **{name: os.environ.get(_VARIABLES[name]) or None for name in unset},  # type: ignore[arg-type]
        )

    def names_a_network(self) -> bool:
        return bool(self.rpc_urls or self.deployment or _running_devnet())


class Connection:
    def __init__(self, settings: ConnectionSettings) -> None:
        self._settings, devnet = settings, _running_devnet()
        urls, deployment = settings.rpc_urls, settings.deployment
        if devnet and not urls and not deployment:
            urls, deployment = [devnet.record.rpc_url], devnet.folder.deployment
        if not urls or not deployment:
            raise InputError("no network is named. Give both --rpc-url and --deployment, or start `assay devnet`")
        self.warnings: list[str] = []
        """Warnings about the endpoints and the key's files."""
        with collecting(self.warnings):
            self.chain = open_chain(urls, Path(deployment), settings.max_fee, settings.confirmations)
        self._devnet = devnet if devnet and devnet.chain.deployment == self.chain.deployment else None
        self.folder = home() / "builder"
        self.journal = (
            self.folder / f"journal-{self.chain.deployment.chain_id}-{self.chain.deployment.address('Market')}"
        )

    @property
    def access(self) -> IpfsSettings:
        given = self._settings
        ipfs = given.ipfs or (self._devnet.record.ipfs_api if self._devnet and not given.listen else None)
        return IpfsSettings(ipfs, given.listen, given.announce, given.allow_private or self._devnet is not None)

    @property
    def token_price(self) -> Fraction | None:
        if self._settings.token_price is None:
            return Fraction(1) if self._devnet else None
        return Fraction(parse_price("--token-price", self._settings.token_price), TOKEN)

    @property
    def audit_settings(self) -> job_terms.AuditSettings:
        """A job on a devnet asks for no more verifiers than the devnet runs, unless its file says otherwise."""
        usual = job_terms.AuditSettings()
        if not self._devnet:
            return usual
        return replace(usual, verifiers=min(usual.verifiers, self._devnet.record.verifiers or 1))

    @cached_property
    def account(self) -> LocalAccount:
        given = self._settings
        if given.account:
            return given.account
        if self._devnet and not given.keystore and Keyring(home()).owner is None:
            return self._devnet.builder()
        with collecting(self.warnings):
            return unlock_owner(_path(given.keystore), _path(given.password_file))

    @property
    def owner(self) -> Address:
        """The key's address. It needs no password if the key's file states the address."""
        given = self._settings
        named = load_keystore(Path(given.keystore)).address if given.keystore else Keyring(home()).owner
        return named if named and not given.account else Address(self.account.address)


def _running_devnet() -> RunningDevnet | None:
    with suppress(InputError):
        return RunningDevnet.find()
    return None


def _path(name: str | Path | None) -> Path | None:
    return Path(name) if name else None
