"""The commands that run a node (solve, verify, whistleblow) and that manage one (status, drain, doctor)."""

import math
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from assay.cli import terminal
from assay.cli.options import (
    AsJson,
    Backend,
    BackendName,
    Confirmations,
    DeploymentFile,
    Devices,
    MaxFee,
    PasswordFile,
    RpcUrls,
    Threads,
    cores,
)
from assay.cli.terminal import row
from assay.util.errors import InputError
from assay.util.home import data_dir
from assay.util.text_files import printable

_DAEMONS = {
    "solve": "Lease tasks, train them, and defend the claims, until stopped.",
    "verify": "Take seats in jobs, audit their claims, and challenge false ones, until stopped.",
    "whistleblow": "Check claims and attestations with no stake and no draw, for the bounties, until stopped.",
}
_WAIT_S = 2


class LogStyle(StrEnum):
    JSON = "json"
    TEXT = "text"


def _finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("give a number")
    return value


def _option(name: str, metavar: str, text: str, **limits: Any) -> Any:
    """An option that an environment variable can also set, so that a systemd unit needs only an EnvironmentFile."""
    variable = "ASSAY_" + name.removeprefix("--").upper().replace("-", "_")
    return typer.Option(name, envvar=variable, metavar=metavar, help=text, **limits)


def _seconds(name: str, text: str, most: float = 86400) -> Any:
    return _option(name, "SECONDS", text, min=0.05, max=most, callback=_finite)


Owner = Annotated[str | None, _option("--owner", "ADDRESS", "Whose stake it is. [default: this home's owner]")]
OwnIpfs = Annotated[str | None, _option("--ipfs", "MULTIADDR", "The API of your own kubo. [default: embedded]")]
Refuse = Annotated[Path | None, _option("--refuse", "FILE", "Jobs and builders to take no work from.", readable=False)]


def register(app: typer.Typer) -> None:
    for name, summary in _DAEMONS.items():
        app.command(name, help=summary)(daemon)
    for command in (status, drain, doctor):
        app.command()(command)


def daemon(
    context: typer.Context,
    rpc_urls: RpcUrls,
    deployment: DeploymentFile,
    token_price: Annotated[str, _option("--token-price", "COINS", "One token's worth in the gas coin.")],
    min_price: Annotated[str, _option("--min-price", "TOKENS", "The least to take for a unit of work.")] = "0",
    share_value: Annotated[
        list[str], _option("--share-value", "[JOB=]TOKENS", "Take pay in shares, at this worth. JOB may be a builder.")
    ] = [],  # noqa: B006
    max_fee: MaxFee = None,
    confirmations: Confirmations = None,
    keystore: Annotated[
        Path | None, typer.Option(envvar="ETH_KEYSTORE", metavar="FILE", help="[default: this home's key]")
    ] = None,
    password_file: PasswordFile = None,
    owner: Owner = None,
    backend: Backend = BackendName.AUTO,
    threads: Threads = None,
    devices: Devices = 1,
    max_memory: Annotated[str | None, _option("--max-memory", "SIZE", "[default: three quarters of it]")] = None,
    max_disk: Annotated[str | None, _option("--max-disk", "SIZE", "[default: half of it]")] = None,
    bandwidth: Annotated[
        float | None,
        _option("--bandwidth", "MBIT", "The link's slower way. [default: measured]", min=1, max=1e6, callback=_finite),
    ] = None,
    away: Annotated[
        float, _option("--away", "HOURS", "The longest that this machine may be off.", min=0, max=168, callback=_finite)
    ] = 0,
    sample: Annotated[
        float, _option("--sample", "PART", "Of claims, for a whistleblower to replay.", min=0, max=1, callback=_finite)
    ] = 1,
    stage: Annotated[
        int | None, _option("--stage", "N", "Of pipelines, the only one for a solver to take.", min=1, max=1 << 16)
    ] = None,
    refuse: Refuse = None,
    private: Annotated[
        bool, typer.Option("--private", envvar="ASSAY_PRIVATE", help="Work in any private job that admits you.")
    ] = False,
    private_from: Annotated[
        list[str], _option("--private-from", "ADDRESS", "The same, for this builder alone. Repeat it for more.")
    ] = [],  # noqa: B006
    listen: Annotated[str | None, _option("--listen", "IP:PORT", "For IPFS. Gossip takes the next port.")] = None,
    announce: Annotated[str | None, _option("--announce", "IP[:PORT]", "Where others find that port.")] = None,
    allow_private: Annotated[
        bool, typer.Option("--allow-private", envvar="ASSAY_ALLOW_PRIVATE", help="Dial peers in private ranges.")
    ] = False,
    ipfs: OwnIpfs = None,
    beacon_relay: Annotated[
        list[str], _option("--beacon-relay", "URL", "A further drand relay. Repeat it for more.")
    ] = [],  # noqa: B006
    listed_relays: Annotated[
        bool, typer.Option(envvar="ASSAY_LISTED_RELAYS", help="Ask the deployment file's relays too.")
    ] = True,
    gossip: Annotated[bool, typer.Option(envvar="ASSAY_GOSSIP", help="It only makes things quicker.")] = True,
    metrics_port: Annotated[int, _option("--metrics-port", "PORT", "On loopback; 0 picks.", min=0, max=65535)] = 0,
    log_format: Annotated[
        LogStyle | None, _option("--log-format", "json|text", "[default: text on a terminal]")
    ] = None,
    poll: Annotated[float, _seconds("--poll", "Between reads of the chain. Four times this when idle.", 10)] = 0.5,
    fetch_patience: Annotated[float, _seconds("--fetch-patience", "For data to start arriving.", 120)] = 20,
    stall_after: Annotated[float, _seconds("--stall-after", "Overdue by this, a run shows as stalled.")] = 120,
    collect_after: Annotated[float, _seconds("--collect-after", "How long unneeded data stays.")] = 600,
) -> None:
    from assay.operator.launch import ROLES, Options, run_node

    if sample != 1 and context.info_name != "whistleblow":
        raise InputError("--sample is for `assay whistleblow`. Leave it out")
    if share_value and context.info_name != "solve":
        raise InputError("--share-value is for `assay solve`, as audits and bounties are paid in tokens. Leave it out")
    if stage and context.info_name != "solve":
        raise InputError("--stage is for `assay solve`, as an audit may be of any stage. Leave it out")
    style = log_format or (LogStyle.TEXT if sys.stderr.isatty() else LogStyle.JSON)
    resolved: dict[str, Any] = {"deployment": deployment, "keystore": keystore, "password_file": password_file}
    resolved |= {"rpc_urls": rpc_urls, "backend": backend.value, "threads": threads or cores()}
    resolved |= {"log_format": style.value, "refuse": refuse}
    run_node(ROLES[context.info_name or ""], Options(**context.params | resolved))


def status(rpc_urls: RpcUrls, deployment: DeploymentFile, owner: Owner = None, as_json: AsJson = False) -> None:
    """Show work, earnings, stake at risk, the next deadline, and when it is safe to power off."""
    from assay.chain import connect, keys
    from assay.operator.status import read_status, status_lines
    from assay.util.addresses import parse_address
    from assay_protocol.errors import ChainError

    report = data_dir().report()
    address = parse_address(owner) if owner else report.owner if report else keys.identity().staker
    try:
        chain = connect.open_chain(rpc_urls, deployment)
        connect.require_current(chain.deployment)
        found = read_status(data_dir(), report, address, chain)
    except ChainError:
        if report is None or report.owner != address or not report.block:
            raise
        found = read_status(data_dir(), report, address, None)
    if as_json:
        terminal.print_json(found)
    else:
        for label, text in status_lines(found):
            print(row(label, printable(text)))


def drain(
    wait: Annotated[bool, typer.Option("--wait", help="Return only when it is safe to power off.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Take work again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Have this home's node finish its work and take no more, even after a restart."""

    if wait and cancel:
        raise InputError("--wait and --cancel do not go together. Choose one")
    node = data_dir()
    node.set_draining(not cancel)

    def is_drained() -> bool:
        return bool((report := node.report()) and report.is_drained)

    while wait and node.is_occupied and not is_drained():
        time.sleep(_WAIT_S)
    if not node.is_occupied:
        absence = f"no node is running from {node.folder.parent}"
        if wait:
            raise InputError(f"{absence}. `assay status` says whether one should be")
        terminal.note(f"warning: {absence}, so this is for the next one there")
    if as_json:
        terminal.print_json({"is_draining": not cancel, "is_drained": wait or is_drained()})
    elif wait:
        print("It is safe to power off")
    else:
        print("It will take work again" if cancel else "It will take no new work. `assay status` says when it may stop")


def doctor(
    rpc_urls: RpcUrls = [],  # noqa: B006
    deployment: Annotated[Path | None, typer.Option(envvar="ASSAY_DEPLOYMENT", metavar="FILE")] = None,
    ipfs: OwnIpfs = None,
    backend: Backend = BackendName.AUTO,
    threads: Threads = None,
    devices: Devices = 1,
    refuse: Refuse = None,
    as_json: AsJson = False,
) -> None:
    """Check this machine, its keys and its endpoints, and say how to mend what fails."""
    from assay.operator.doctor import Doctor, DoctorReport

    checker = Doctor(data_dir(), rpc_urls, deployment, ipfs, backend.value, threads or cores(), devices, refuse)
    checks = []
    for check in checker.checks():
        checks.append(check)
        if not as_json:
            print(f"{'ok' if check.passed else 'FAILED':7} {check.name:11} {printable(check.detail)}")
    report = DoctorReport(all(each.passed for each in checks), checks)
    if as_json:
        terminal.print_json(report)
    raise typer.Exit(0 if report.passed else 1)
