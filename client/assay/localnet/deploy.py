"""Puts the contracts on a chain. Nobody has any power over them afterwards, the deployer included."""

from collections.abc import Mapping
from dataclasses import dataclass

import rlp
from eth_account.signers.local import LocalAccount
from eth_utils.crypto import keccak
from web3 import Web3

from assay.localnet.artifacts import Artifact
from assay_protocol.chain import request, transact
from assay_protocol.deployment import ContractName, Deployed, Deployment, code_hash
from assay_protocol.errors import ChainError
from assay_protocol.statements import Address


@dataclass(frozen=True)
class Parameters:
    token_supply: int = 10**18 * 10**12
    exit_delay_s: int = 24 * 3600
    min_period_s: int = 600
    move_time_s: int = 300


def deploy(
    web3: Web3, deployer: LocalAccount, artifacts: Mapping[ContractName, Artifact], parameters: Parameters
) -> Deployment:
    """The deployer receives the whole supply of a new token."""
    names: list[ContractName] = ["Token", "Referee", "Vault", "Market", "Audits", "Disputes", "Hearings", "Directory"]
    first_block, nonce = web3.eth.block_number + 1, web3.eth.get_transaction_count(deployer.address, "pending")
    # The contracts name each other for good, so their addresses are worked out before any exists.
    addresses = [_created_by(deployer, nonce + offset) for offset in range(len(names))]
    token, _, vault, market, audits, disputes, hearings, _ = addresses
    arguments: list[tuple[object, ...]] = [
        (deployer.address, parameters.token_supply),
        (),
        (token, parameters.exit_delay_s, market, audits, disputes, hearings),
        (vault, audits, disputes, hearings, parameters.min_period_s),
        (vault, market, disputes, hearings),
        (vault, market, audits, parameters.move_time_s),
        (vault, market, audits),
        (vault,),
    ]
    contracts, chain_id = {}, web3.eth.chain_id
    for name, address, values in zip(names, addresses, arguments, strict=True):
        factory = web3.eth.contract(abi=artifacts[name].abi, bytecode=artifacts[name].creation_code)
        receipt = transact(web3, deployer, chain_id, {"data": factory.constructor(*values).data_in_transaction})
        if not receipt.succeeded or receipt.created != address:
            raise ChainError(f"{name} was not deployed at {address}. Send nothing else from the deployer, and retry")
        code = request(web3, "eth_getCode", address, "latest")
        contracts[name] = Deployed(address=address, code_hash=code_hash(code), abi=artifacts[name].abi)
    return Deployment(chain_id=chain_id, first_block=first_block, contracts=contracts)


def _created_by(deployer: LocalAccount, nonce: int) -> Address:
    return Address(Web3.to_checksum_address(keccak(rlp.encode([bytes.fromhex(deployer.address[2:]), nonce]))[12:]))
