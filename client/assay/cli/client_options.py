"""Gives a command the network's options, and the SDK's client that they describe."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from assay.cli import terminal
from assay.cli.options import Confirmations, Keystore, MaxFee, PasswordFile, RpcUrls, TokenPrice

CHAIN = ("rpc_urls", "deployment")
KEY = ("keystore", "password_file")
READING = (*CHAIN, "ipfs", "allow_private")
OWNING = (*READING, *KEY, "token_price")
SIGNING = (*OWNING, "max_fee", "confirmations")
SERVING = ("listen", "announce")


def _network_options(
    rpc_urls: RpcUrls = [],  # noqa: B006
    deployment: Annotated[
        Path | None, typer.Option(envvar="ASSAY_DEPLOYMENT", metavar="FILE", help="[default: a running devnet's]")
    ] = None,
    keystore: Keystore = None,
    password_file: PasswordFile = None,
    ipfs: Annotated[
        str | None, typer.Option(envvar="ASSAY_IPFS", metavar="MULTIADDR", help="Your kubo's API. [default: embedded]")
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="IP:PORT", help="Serve the data here. It is remembered.")
    ] = None,
    announce: Annotated[str | None, typer.Option(metavar="IP[:PORT]", help="Where others find that port.")] = None,
    allow_private: Annotated[
        bool, typer.Option("--allow-private", envvar="ASSAY_ALLOW_PRIVATE", help="Dial peers in private ranges.")
    ] = False,
    token_price: TokenPrice = None,
    max_fee: MaxFee = None,
    confirmations: Confirmations = None,
) -> None:
    """Only its parameters are used."""


def connected(command: Callable[..., None], *names: str) -> Callable[..., None]:
    """Gives a command these of the network's options, in place of its first parameter, which gets the client."""
    _, *own = inspect.signature(command).parameters.values()
    shared = [each for name, each in inspect.signature(_network_options).parameters.items() if name in names]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        from assay.client import Client

        with Client(**{name: arguments.pop(name) for name in names}, say=terminal.note) as client:
            command(client, **arguments)

    run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    return run


def posting(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that posts a job, and serves its data."""
    return connected(command, *SIGNING, *SERVING)


def signing(command: Callable[..., None]) -> Callable[..., None]:
    return connected(command, *SIGNING)


def reading(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that needs the chain alone."""
    return connected(command, *CHAIN)
