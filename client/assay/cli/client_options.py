"""Adds the chain's options to a command, and builds the client or the signer that they describe."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from assay.cli import terminal
from assay.cli.options import Confirmations, DeploymentFile, Keystore, MaxFee, PasswordFile, RpcUrls, TokenPrice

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
    """Declares the options of commands that use the SDK's client. It is never called."""


def _signer_options(
    rpc_urls: RpcUrls,
    deployment: DeploymentFile,
    keystore: Keystore = None,
    password_file: PasswordFile = None,
    max_fee: MaxFee = None,
    confirmations: Confirmations = None,
) -> None:
    """Declares the options of commands that use a `Signer`. It is never called."""


def connected(command: Callable[..., None], *names: str) -> Callable[..., None]:
    """Gives a command the named network options. Its first parameter gets a client that is made from them."""

    def run(**arguments: Any) -> None:
        from assay.client import Client

        with Client(**{name: arguments.pop(name) for name in names}, say=terminal.note) as client:
            command(client, **arguments)

    options = inspect.signature(_network_options).parameters
    return _with_options(run, command, [each for name, each in options.items() if name in names])


def with_signer(command: Callable[..., None], *, finds_devnet: bool = False) -> Callable[..., None]:
    """Gives a command the options for signing as the owner.

    Its first parameter gets a function that opens the signer, so that it can refuse bad input before a password prompt.
    """
    names = inspect.signature(_signer_options).parameters
    declared = inspect.signature(_network_options if finds_devnet else _signer_options).parameters
    options = {name: declared[name] for name in names}

    def run(**arguments: Any) -> None:
        from assay.cli.signer import Signer

        opener = Signer.of_builder if finds_devnet else Signer.of_owner
        command(functools.partial(opener, **{name: arguments.pop(name) for name in options}), **arguments)

    return _with_options(run, command, [*options.values()])


def _with_options(
    run: Callable[..., None], command: Callable[..., None], options: list[inspect.Parameter]
) -> Callable[..., None]:
    """Makes typer see `run` as `command`, with `options` in place of its first parameter."""
    _, *own = inspect.signature(command).parameters.values()
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *options)]
    functools.update_wrapper(run, command)
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def posting(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that posts a job, and serves its data."""
    return connected(command, *SIGNING, *SERVING)


def signing(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that sends transactions."""
    return connected(command, *SIGNING)


def reading(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that needs the chain alone."""
    return connected(command, *CHAIN)
