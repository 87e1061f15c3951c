"""Puts the contracts on a chain. Nobody has any power over them afterwards, the deployer included."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

import rlp
from eth_account.signers.local import LocalAccount
from eth_utils.crypto import keccak
from web3 import Web3

from assay.chain.balances import coins_of, require_funds
from assay.chain.deploy_progress import DeploymentFiles, Progress
from assay.chain.erc20 import OWN_TOKEN, read_metadata, read_supply
from assay.chain.probes import probe
from assay.chain.toolchain.artifacts import Artifact
from assay.util.amounts import show_tokens
from assay.util.errors import InputError
from assay_protocol.beacon import EVMNET, Schedule
from assay_protocol.blocking_sender import BlockingSender
from assay_protocol.claims import Address
from assay_protocol.deployment import ContractName, Deployed, Deployment, KnownContract, code_hash
from assay_protocol.errors import ChainError, RefusalError
from assay_protocol.fees import FeeLimits, Fees
from assay_protocol.pending_transactions import SignedTransaction, UnsignedTransaction, gas_limit
from assay_protocol.rpc import Rpc, bytes_of, quantity


@dataclass(frozen=True)
class DeployParameters:
    token_supply: int = 10**18 * 10**12
    exit_delay_s: int = 24 * 3600
    min_period_s: int = 600
    move_time_s: int = 300
    token: Address | None = None
    """An ERC-20 to use, in place of a new one."""
    beacon: Schedule = EVMNET
    seating_time_s: int = 600

    def __post_init__(self) -> None:
        if not 0 < self.token_supply < 1 << 128:
            raise InputError("the vault counts tokens in 128 bits. Give a supply above 0, and below 3.4e20 tokens")


class _Creation(NamedTuple):
    name: ContractName
    address: Address
    data: str
    nonce: int


class DeployQuote(NamedTuple):
    says: list[str]
    fees_wei: int


def check_chain(
    web3: Web3,
    deployer: LocalAccount,
    artifacts: Mapping[ContractName, Artifact],
    parameters: DeployParameters,
    limits: FeeLimits,
    files: DeploymentFiles | None = None,
) -> DeployQuote:
    """Says what deploying would do. Refuses a chain that cannot run the contracts, or a deployer who cannot pay."""
    rpc = Rpc(web3)
    place = f"chain {rpc.ask(quantity, 'eth_chainId')}"
    probe(rpc, place)
    _, creations = _plan(rpc, deployer, artifacts, parameters, files)
    mined, estimates = rpc.nonce(deployer.address, "latest"), []
    left = [each for each in creations if each.nonce >= mined]
    for name, _, data, _ in left:
        try:
            # With no sender, so that an empty account is told what it lacks.
            estimates.append(rpc.ask(quantity, "eth_estimateGas", {"data": data}))
        except RefusalError as error:
            raise InputError(f"{place} would not take {name}: {error}. Use another chain") from error
    # Each offers more gas than it needs, and the excess comes back.
    largest, data_bytes = max(estimates, default=0), sum(len(each.data) // 2 for each in left)
    cost = Fees(rpc).most_wei(sum(estimates) - largest + gas_limit(rpc, largest), limits, data_bytes)
    require_funds(deployer.address, ("of the gas coin", coins_of(rpc, deployer.address), cost))
    earlier = f", beside the {len(creations) - len(left)} from the last run" if len(left) < len(creations) else ""
    says = [
        f"put {len(left)} contracts on {place}{earlier}, for about {sum(estimates):,} gas",
        _check_token(rpc, parameters.token)
        if parameters.token
        else f"give {show_tokens(parameters.token_supply)} new {OWN_TOKEN.symbol} to {deployer.address}",
        f"take every seed from the drand beacon {parameters.beacon.chain_hash}",
        f"pay up to {show_tokens(cost)} of the gas coin in fees, from {deployer.address}",
    ]
    return DeployQuote(says, cost)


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
    files: DeploymentFiles | None = None,
) -> Deployment:
    """The deployer receives the whole supply of the token, if that is new. With `files`, it can be resumed."""
    rpc, contracts = Rpc(web3), dict[KnownContract, Deployed]()
    if token := parameters.token:
        code = rpc.ask(bytes_of, "eth_getCode", token, "latest")
        contracts["Token"] = Deployed(address=token, code_hash=code_hash(code), abi=artifacts["Token"].abi)
    chain_id = rpc.ask(quantity, "eth_chainId")
    progress, creations = _plan(rpc, deployer, artifacts, parameters, files)
    for creation in creations:
        name, address = creation.name, creation.address
        block = _create(rpc, deployer, chain_id, creation, limits, progress, files)
        # By number, as a back end that lags would find no code in its latest block. An old block's state may be gone.
        code = rpc.ask(bytes_of, "eth_getCode", address, hex(max(block, rpc.block().number)))
        contracts[name] = Deployed(address=address, code_hash=code_hash(code), abi=artifacts[name].abi)
        say(f"{name} is at {address}")
    symbol, decimals = read_metadata(rpc, token)
    return Deployment(
        chain_id=chain_id,
        first_block=progress.first_block,
        symbol=symbol,
        decimals=decimals,
        beacon_schedule=parameters.beacon,
        seating_time_s=parameters.seating_time_s,
        contracts=contracts,
    )


def _plan(
    rpc: Rpc,
    deployer: LocalAccount,
    artifacts: Mapping[ContractName, Artifact],
    parameters: DeployParameters,
    files: DeploymentFiles | None,
) -> tuple[Progress, list[_Creation]]:
    """Goes on from an earlier run's record, if there is one."""
    earlier = files.load() if files else None
    nonce = earlier.first_nonce if earlier else rpc.nonce(deployer.address, "pending")
    creations = list(_creations(rpc, deployer, artifacts, parameters, nonce))
    digest = hashlib.sha256(repr((rpc.ask(quantity, "eth_chainId"), creations)).encode()).hexdigest()
    if files is None or earlier is None:
        return Progress(digest=digest, first_nonce=nonce, first_block=rpc.block().number + 1), creations
    if digest != earlier.digest:
        raise InputError(
            f"{files.record} records a deployment that was begun with another chain, key, release or options. Run it "
            "as before to finish it, or delete that file to begin afresh"
        )
    mined = rpc.nonce(deployer.address, "latest")
    for name, _, _, nonce in creations:
        hashes = (keccak(hexstr=raw) for raw in earlier.signed.get(name, ()))
        if nonce < mined and not any(each and each.succeeded for each in map(rpc.receipt, hashes)):
            raise InputError(
                f"transaction {nonce} of {deployer.address} was to make {name}, and the endpoint shows that it did "
                f"not. The contracts name each other by their nonces, so delete {files.record} to begin afresh"
            )
    return earlier, creations


def _create(
    rpc: Rpc,
    deployer: LocalAccount,
    chain_id: int,
    creation: _Creation,
    limits: FeeLimits,
    progress: Progress,
    files: DeploymentFiles | None,
) -> int:
    """Returns the block that has the contract. Its nonce is fixed, so no number of runs can make it twice."""
    signed = progress.signed.setdefault(creation.name, [])

    def record(transaction: SignedTransaction) -> None:
        if files and transaction.raw not in signed:
            signed.append(transaction.raw)
            files.save(progress)

    # An earlier run's fees are no part of this run's quote.
    is_mined = rpc.nonce(deployer.address, "latest") > creation.nonce
    limits, unsigned = (
        replace(limits, budget=None) if is_mined else limits,
        UnsignedTransaction({"data": creation.data}),
    )
    receipt, _ = BlockingSender(rpc, deployer, chain_id, unsigned, limits, creation.nonce, signed, record).wait()
    if not receipt.succeeded or receipt.created != creation.address:
        raise ChainError(f"{creation.name} was not deployed at {creation.address}, as its transaction failed")
    return receipt.block


def _creations(
    rpc: Rpc,
    deployer: LocalAccount,
    artifacts: Mapping[ContractName, Artifact],
    parameters: DeployParameters,
    nonce: int,
) -> Iterator[_Creation]:
    given: dict[ContractName, Address] = {"Token": parameters.token} if parameters.token else {}
    names = [name for name in get_args(ContractName) if name not in given]
    # The contracts name each other for good, so their addresses are worked out before any exists.
    at = given | {name: _created_by(deployer, nonce + offset) for offset, name in enumerate(names)}
    vault, market, audits, beacon = at["Vault"], at["Market"], at["Audits"], parameters.beacon
    decimals = read_metadata(rpc, parameters.token).decimals
    peers = audits, at["Disputes"], at["Availability"], at["Keeping"]
    shared = (vault, *peers), parameters.min_period_s
    # `check_chain` tries each before any exists, so no constructor may call another contract.
    arguments: dict[ContractName, tuple[object, ...]] = {
        "Token": (deployer.address, parameters.token_supply),
        "Referee": (),
        "Beacon": (bytes.fromhex(beacon.public_key), beacon.genesis, beacon.period, beacon.epoch, beacon.lead),
        "Vault": (at["Token"], decimals, parameters.exit_delay_s, market, *peers),
        "Market": (*shared, at["Jobs"], at["Settlement"]),
        "Audits": (vault, market, at["Disputes"], at["Beacon"], parameters.seating_time_s),
        "Disputes": (vault, market, audits, parameters.move_time_s),
        "Availability": (vault, market, audits),
        "Keeping": (vault, market, audits, at["Beacon"]),
        "Jobs": shared,
        "Settlement": shared,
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
    for offset, name in enumerate(names):
        factory = rpc.web3.eth.contract(abi=artifacts[name].abi, bytecode=artifacts[name].creation_code)
        yield _Creation(name, at[name], factory.constructor(*arguments[name]).data_in_transaction, nonce + offset)


def _created_by(deployer: LocalAccount, nonce: int) -> Address:
    return Address(Web3.to_checksum_address(keccak(rlp.encode([bytes.fromhex(deployer.address[2:]), nonce]))[12:]))
