"""Puts the contracts on a chain. Nobody has any power over them afterwards, the deployer included."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO, get_args

import rlp
from eth_account.signers.local import LocalAccount
from eth_utils.crypto import keccak
from web3 import Web3

from assay.chain.balances import coins_of, max_gas_cost, require_funds
from assay.chain.erc20 import OWN_TOKEN, read_metadata, read_supply
from assay.chain.toolchain.artifacts import Artifact
from assay.util.amounts import show_tokens
from assay.util.errors import InputError
from assay_protocol.beacon import EVMNET, Schedule
from assay_protocol.chain import MAX_GAS, transact
from assay_protocol.claims import Address
from assay_protocol.deployment import ContractName, Deployed, Deployment, code_hash
from assay_protocol.errors import ChainError, RefusalError
from assay_protocol.fees import FeeLimits
from assay_protocol.rpc import Rpc, bytes_of, quantity

# Passes 42 through TSTORE, TLOAD and MCOPY, with PUSH0, and returns it. Code built for Prague uses all four.
_PROBE = "0x602a5f5d5f5c5f5260205f60205e60206020f3"


@dataclass(frozen=True)
class DeployParameters:
    token_supply: int = 10**18 * 10**12
    exit_delay_s: int = 24 * 3600
    min_period_s: int = 600
    move_time_s: int = 300
    token: Address | None = None
    """An ERC-20 to use, in place of a new one."""
    beacon: Schedule = EVMNET

    def __post_init__(self) -> None:
        if not 0 < self.token_supply < 1 << 128:
            raise InputError("the vault counts tokens in 128 bits. Give a supply above 0, and below 3.4e20 tokens")


class _Creation(NamedTuple):
    name: ContractName
    address: Address
    data: str


def check_chain(
    web3: Web3,
    deployer: LocalAccount,
    artifacts: Mapping[ContractName, Artifact],
    parameters: DeployParameters,
    limits: FeeLimits,
) -> list[str]:
    """Says what deploying would do. Refuses a chain that cannot run the contracts, or a deployer who cannot pay."""
    rpc = Rpc(web3)
    place = f"chain {rpc.ask(quantity, 'eth_chainId')}"
    try:
        has_opcodes = rpc.ask(bytes_of, "eth_call", {"data": _PROBE}, "latest") == (42).to_bytes(32)
    except RefusalError as error:
        has_opcodes, place = False, f"{place} ({error})"
    if not has_opcodes:
        raise InputError(f"{place} lacks transient storage, MCOPY or PUSH0. Use a chain with Prague's opcodes")
    if (room := rpc.ask(lambda head: quantity(head["gasLimit"]), "eth_getBlockByNumber", "latest", False)) < MAX_GAS:
        raise InputError(f"{place} has blocks of {room:,} gas, and a dispute's move may offer {MAX_GAS:,}. Use another")
    estimates = []
    for name, _, data in _creations(rpc, deployer, artifacts, parameters):
        try:
            # With no sender, so that an empty account is told what it lacks.
            estimates.append(rpc.ask(quantity, "eth_estimateGas", {"data": data}))
        except RefusalError as error:
            raise InputError(f"{place} would not take {name}: {error}. Use another chain") from error
    # The offer for each is half as much again as its estimate, and more. The excess comes back.
    cost = max_gas_cost(rpc, sum(estimates) + max(estimates) // 2 + 200_000, limits)
    require_funds(deployer.address, ("of the gas coin", coins_of(rpc, deployer.address), cost))
    return [
        f"put {len(estimates)} contracts on {place}, for about {sum(estimates):,} gas",
        _check_token(rpc, parameters.token)
        if parameters.token
        else f"give {show_tokens(parameters.token_supply)} new {OWN_TOKEN.symbol} to {deployer.address}",
        f"take every seed from the drand beacon {parameters.beacon.chain_hash}",
        f"pay up to {show_tokens(cost)} of the gas coin in fees, from {deployer.address}",
    ]


def _check_token(rpc: Rpc, token: Address) -> str:
    symbol, decimals = read_metadata(rpc, token)
    supply = f"{show_tokens(read_supply(rpc, token, decimals))} {symbol}"
    return f"hold all stakes and escrows in the token {token}, which has {decimals} decimals and a supply of {supply}"


def deploy(
    web3: Web3,
    deployer: LocalAccount,
    artifacts: Mapping[ContractName, Artifact],
    parameters: DeployParameters,
    limits: FeeLimits = FeeLimits(),
    say: Callable[[str], None] = lambda _: None,
) -> Deployment:
    """The deployer receives the whole supply of the token, if that is new."""
    rpc, contracts = Rpc(web3), dict[ContractName, Deployed]()
    if token := parameters.token:
        code = rpc.ask(bytes_of, "eth_getCode", token, "latest")
        contracts["Token"] = Deployed(address=token, code_hash=code_hash(code), abi=artifacts["Token"].abi)
    chain_id, first_block = rpc.ask(quantity, "eth_chainId"), rpc.block().number + 1
    for name, address, data in _creations(rpc, deployer, artifacts, parameters):
        receipt = transact(web3, deployer, chain_id, {"data": data}, limits=limits)
        if not receipt.succeeded or receipt.created != address:
            raise ChainError(f"{name} was not deployed at {address}. Send nothing else from the deployer, and retry")
        # By number, as a back end that lags would say that there is no code in its latest block.
        code = rpc.ask(bytes_of, "eth_getCode", address, hex(receipt.block))
        contracts[name] = Deployed(address=address, code_hash=code_hash(code), abi=artifacts[name].abi)
        say(f"{name} is at {address}")
    symbol, decimals = read_metadata(rpc, token)
    return Deployment(
        chain_id=chain_id,
        first_block=first_block,
        symbol=symbol,
        decimals=decimals,
        beacon_schedule=parameters.beacon,
        contracts=contracts,
    )


@contextmanager
def new_file(path: Path) -> Iterator[TextIO]:
    """Creates the file before any money is spent, so that there is sure to be somewhere to write the addresses."""
    try:
        file = path.open("x")
    except FileExistsError:
        raise InputError(f"{path} exists, and may be a deployment's only record. Give another --out") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give another --out") from error
    try:
        with file:
            yield file
    except BaseException:
        path.unlink()
        raise


def _creations(
    rpc: Rpc, deployer: LocalAccount, artifacts: Mapping[ContractName, Artifact], parameters: DeployParameters
) -> Iterator[_Creation]:
    given: dict[ContractName, Address] = {"Token": parameters.token} if parameters.token else {}
    names = [name for name in get_args(ContractName) if name not in given]
    nonce = rpc.nonce(deployer.address, "pending")
    # The contracts name each other for good, so their addresses are worked out before any exists.
    at = given | {name: _created_by(deployer, nonce + offset) for offset, name in enumerate(names)}
    vault, market, audits, beacon = at["Vault"], at["Market"], at["Audits"], parameters.beacon
    decimals = read_metadata(rpc, parameters.token).decimals
    peers = audits, at["Disputes"], at["Availability"], at["Keeping"]
    # `check_chain` tries each before any exists, so no constructor may call another contract.
    arguments: dict[ContractName, tuple[object, ...]] = {
        "Token": (deployer.address, parameters.token_supply),
        "Referee": (),
        "Beacon": (bytes.fromhex(beacon.public_key), beacon.genesis, beacon.period, beacon.epoch, beacon.lead),
        "Vault": (at["Token"], decimals, parameters.exit_delay_s, market, *peers),
        "Market": (vault, *peers, parameters.min_period_s),
        "Audits": (vault, market, at["Disputes"], at["Beacon"]),
        "Disputes": (vault, market, audits, parameters.move_time_s),
        "Availability": (vault, market, audits),
        "Keeping": (vault, market, audits, at["Beacon"]),
        "Directory": (vault,),
        "Admissions": (market,),
        "Federations": (vault, market, audits, at["Admissions"]),
        "Shares": (market, at["Token"], decimals),
        "Models": (at["Shares"], market),
        "Campaign": (at["Token"], vault, market, at["Models"]),
        "Campaigns": (at["Campaign"],),
        "Backings": (vault, at["Models"]),
        "Bonuses": (vault, market),
    }
    for name in names:
        factory = rpc.web3.eth.contract(abi=artifacts[name].abi, bytecode=artifacts[name].creation_code)
        yield _Creation(name, at[name], factory.constructor(*arguments[name]).data_in_transaction)


def _created_by(deployer: LocalAccount, nonce: int) -> Address:
    return Address(Web3.to_checksum_address(keccak(rlp.encode([bytes.fromhex(deployer.address[2:]), nonce]))[12:]))
