"""The `assay deploy` and `assay devnet` commands, which set up a network."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from assay.cli import terminal
from assay.cli.options import AsJson, Confirmations, Keystore, MaxFee, PasswordFile, RpcUrls, Yes, cores, read_job
from assay.util.amounts import parse_tokens, show_tokens
from assay.util.errors import InputError
from assay.util.home import home
from assay.util.text_files import printable
from assay.util.units import parse_duration, show_time

_MAX_NODES = 32


def register(app: typer.Typer) -> None:
    app.command()(deploy)
    commands = typer.Typer(rich_markup_mode=None)
    app.add_typer(commands, name="devnet")
    commands.callback(invoke_without_command=True)(devnet)
    for command in (fund, skip, post):
        commands.command()(command)


def deploy(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Write the deployment file here.")],
    rpc_urls: RpcUrls,
    token: Annotated[str | None, typer.Option(metavar="ADDRESS", help="An ERC-20. [default: a new one]")] = None,
    token_supply: Annotated[
        str | None, typer.Option(metavar="AMOUNT", help="Of a new token, all the deployer's. [default: 10^12]")
    ] = None,
    exit_delay: Annotated[str, typer.Option(metavar="DURATION", help="Before stake can be withdrawn.")] = "1d",
    min_period: Annotated[str, typer.Option(metavar="DURATION", help="The least window or clock of a job.")] = "10m",
    move_time: Annotated[str, typer.Option(metavar="DURATION", help="The least time for a dispute's move.")] = "5m",
    beacon: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A drand beacon's info, as JSON. [default: evmnet]")
    ] = None,
    beacon_relay: Annotated[
        list[str], typer.Option(metavar="URL", help="Serves the beacon. Repeat it for more. [default: public ones]")
    ] = [],  # noqa: B006
    beacon_lead: Annotated[str, typer.Option(metavar="DURATION", help="The least wait for a seed.")] = "2m",
    beacon_epoch: Annotated[str, typer.Option(metavar="DURATION", help="Between the rounds that are used.")] = "1m",
    keystore: Keystore = None,
    password_file: PasswordFile = None,
    max_fee: MaxFee = None,
    confirmations: Confirmations = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Put the contracts on a chain. Nobody can change them afterwards."""
    from assay.chain.beacon_options import choose_beacon
    from assay.chain.connect import check_urls, deployment_text, limits_of
    from assay.chain.deploy import DeployParameters, check_chain, deploy
    from assay.chain.deploy_progress import DeploymentFiles
    from assay.chain.keys import unlock_owner
    from assay.chain.toolchain.artifacts import compile_contracts
    from assay.chain.toolchain.install import provision
    from assay.util.addresses import parse_address
    from assay_protocol.chain import connect
    from assay_protocol.fees import Budget

    say, limits = terminal.progress(), limits_of(max_fee, confirmations)
    if token is not None and token_supply is not None:
        raise InputError("--token-supply is for a new token. Leave it out, or leave out --token")
    parameters = DeployParameters(
        DeployParameters.token_supply if token_supply is None else parse_tokens(token_supply),
        parse_duration(exit_delay),
        parse_duration(min_period),
        parse_duration(move_time),
        None if token is None else parse_address(token),
        beacon=choose_beacon(beacon, beacon_relay, parse_duration(beacon_lead), parse_duration(beacon_epoch)),
    )
    check_urls(rpc_urls)
    terminal.check_can_confirm(yes, "spend gas on contracts that nobody can change")
    files = DeploymentFiles(out)
    web3, deployer = connect(*rpc_urls), unlock_owner(keystore, password_file)
    artifacts = compile_contracts(provision(say), say)
    quote = check_chain(web3, deployer, artifacts, parameters, limits, files)
    terminal.confirm(quote.says, yes)
    say("If this is cut short, run the same command again to finish it")
    limits = replace(limits, budget=Budget(quote.fees_wei))
    deployment = deploy(web3, deployer, artifacts, parameters, limits, say, files)
    files.finish(deployment_text(deployment))
    addresses = {name.lower(): each.address for name, each in deployment.contracts.items()}
    fields = {"deployment": str(out), "chain_id": deployment.chain_id, "first_block": deployment.first_block}
    terminal.print_fields(fields | addresses, as_json)


def devnet(
    context: typer.Context,
    block_time: Annotated[float, typer.Option(metavar="SECONDS", help="Between empty blocks.")] = 2.0,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The chain's. [default: as last time]")] = None,
    solvers: Annotated[int, typer.Option(min=0, max=_MAX_NODES, help="How many of its own to run.")] = 0,
    verifiers: Annotated[int, typer.Option(min=0, max=_MAX_NODES, help="How many of its own to run.")] = 1,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Run a private chain and IPFS node, which are kept across restarts."""
    if context.invoked_subcommand:
        return
    if not 0.05 <= block_time <= 3600:
        raise InputError("--block-time is in seconds. Give from 0.05 to 3600")
    from assay.chain.devnet_dir import DevnetDir
    from assay.devnet.run import DevnetNodes, start

    say, folder = terminal.progress(), DevnetDir(home() / "devnet")
    nodes = DevnetNodes(solvers, verifiers, threads=max(cores() // max(solvers + verifiers, 1), 1))
    with start(folder, port, nodes, say) as running:
        say(f"The devnet is up. In another shell, run: {folder.source_command}")
        if as_json:
            terminal.print_fields({"env_file": str(folder.env), "env": running.environment}, as_json)
        else:
            print(printable(folder.env.read_text()), end="")
        print(end="", flush=True)
        running.serve(block_time)


def fund(
    address: Annotated[str | None, typer.Argument(metavar="[ADDRESS]", help="[default: this home's owner]")] = None,
    tokens: Annotated[str, typer.Option(metavar="AMOUNT", help="How many to give.")] = "1000000",
    gas: Annotated[str, typer.Option(metavar="AMOUNT", help="How much of the gas coin to give.")] = "100",
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Give an account tokens and gas money."""
    from assay.chain.balances import coins_of, tokens_of
    from assay.chain.keys import identity
    from assay.devnet.control import Devnet
    from assay.util.addresses import parse_address

    to, amounts = (
        identity().owner if address is None else parse_address(address),
        (parse_tokens(tokens), parse_tokens(gas)),
    )
    network = Devnet.find()
    network.fund(to, *amounts)
    held = {"wallet": show_tokens(tokens_of(network.chain, to)), "gas": show_tokens(coins_of(network.chain.rpc, to))}
    terminal.print_fields({"address": to, **held}, as_json, {"wallet": network.chain.deployment.symbol})


def skip(
    duration: Annotated[str, typer.Argument(metavar="DURATION", help="Such as 90s, 1h or 2d.")],
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Move the chain's clock on. A job's windows are two hours, and an exit takes a day."""
    from assay.devnet.control import Devnet

    seconds = parse_duration(duration)
    head = Devnet.find().skip(seconds)
    terminal.print_fields({"block": head.number, "time": show_time(head.time)}, as_json)


def post(
    job: Annotated[
        Path | None, typer.Argument(metavar="[JOB_FILE]", help="A job file, in place of the sample.")
    ] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Post a job, paid for by the devnet, so that nodes have work."""
    from assay.devnet.control import Devnet

    say, loaded, network = terminal.progress(), read_job(job) if job else None, Devnet.find()
    say("Loading PyTorch")
    from assay.devnet.post_job import post_job

    symbols = dict.fromkeys(("escrow", "verifier_stake"), network.chain.deployment.symbol)
    terminal.print_fields(post_job(network, loaded, say), as_json, symbols)


def default_to_devnet(arguments: list[str]) -> None:
    """Sets the devnet's environment variables, if no network is named and this home's devnet is running."""
    is_named = any(map(os.environ.get, ("ETH_RPC_URL", "ASSAY_DEPLOYMENT")))
    if is_named or any(each.startswith(("--rpc-url", "--deployment", "--help")) for each in arguments):
        return
    from assay.chain.devnet_dir import DevnetDir

    folder = DevnetDir(home() / "devnet")
    if folder.is_running and folder.env.exists() and (record := folder.read()):
        os.environ.update(folder.variables(record) | dict(os.environ))
