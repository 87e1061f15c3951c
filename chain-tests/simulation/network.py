"""An anvil whose every block follows from the calls made to it, so that a seed's draws come out the same each time."""

import json
import socket
import subprocess
from contextlib import contextmanager, suppress

from eth_account import Account
from web3 import Web3
from web3.providers import BaseProvider

from assay.chain.deploy import DeployParameters, deploy
from assay.chain.toolchain.artifacts import compile_contracts
from assay.chain.toolchain.install import ToolError, provision
from assay.devnet.beacon import local_schedule
from assay.devnet.local_network import Localnet
from assay_node.processes import supervised
from assay_protocol.chain import Chain, Receipt, request
from assay_protocol.polling import attempts

BLOCK_S = 2
GAS_PRICE_WEI = 10**6

# A reverted call takes a place in the history too, and a reorganisation must reach back past a run of those.
_FLAGS = (
    "--host 127.0.0.1 --port 0 --accounts 0 --hardfork osaka --enable-tx-gas-limit --threads 1 --prune-history 256"
    " --timestamp 1700000000 --block-base-fee-per-gas 0 --gas-price 0 --disable-min-priority-fee --auto-impersonate"
)
_TIMEOUT_S = 60
_MAX_GAS = 1 << 24


class _Pipe(BaseProvider):
    """A call takes a tenth of the time that it does over HTTP."""

    def __init__(self, connection):
        super().__init__()
        self._connection, self._replies = connection, connection.makefile("rb")

    def make_request(self, method, params):
        self._connection.sendall(json.dumps({"jsonrpc": "2.0", "id": 0, "method": method, "params": params}).encode())
        return json.loads(self._replies.readline())


class UnsignedChain(Chain):
    """Mines each call at once, with no signature. One that reverts leaves no block, as if its estimate had failed."""

    def send(self, account, call, seen=None):
        fields = {**self.encode(call), "from": account.address, "gas": hex(_MAX_GAS), "gasPrice": hex(GAS_PRICE_WEI)}
        fields["value"] = hex(call.prepaid_gas * GAS_PRICE_WEI)
        fields["data"] += seen.pin_for(call).hex() if seen else ""
        sent = self.request("eth_sendTransaction", fields)
        self.request("evm_mine")
        found = self.request("eth_getTransactionReceipt", sent)
        if found["status"] == "0x1":
            block, gas = int(found["blockNumber"], 16), int(found["gasUsed"], 16)
            return Receipt(bytes.fromhex(found["transactionHash"][2:]), block, gas, True, None)
        self.request("anvil_rollback", 1)
        refusal = self.web3.provider.make_request("eth_call", [fields, "pending"]).get("error", {})
        raise self.refusal(call, bytes.fromhex(refusal.get("data", "0x")[2:]))

    def coin_of(self, address):
        return int(self.request("eth_getBalance", address, "latest"), 16)

    def time_of(self, event):
        return self.request("eth_getTransactionReceipt", f"0x{event.transaction.hex()}")["blockTimestamp"]


@contextmanager
def repeatable_network(folder):
    """A Localnet with no kubo."""
    tools, path = provision(), folder / "ipc"
    artifacts = compile_contracts(tools)
    command = [tools.anvil, *_FLAGS.split(), "--ipc", path, "--cache-path", folder, "--quiet"]
    with supervised(command, stdout=subprocess.DEVNULL) as process, socket.socket(socket.AF_UNIX) as connection:
        _connect(connection, path, process)
        web3, treasury = Web3(_Pipe(connection), middleware=[]), Account.from_key(b"\1" * 32)
        request(web3, "anvil_setBlockTimestampInterval", BLOCK_S)
        request(web3, "anvil_setBalance", treasury.address, hex(10**21))
        parameters = DeployParameters(beacon=local_schedule())
        chain = UnsignedChain(web3, deploy(web3, treasury, artifacts, parameters))
        # Left to mine by itself, anvil now and then overlooks a transaction that follows a rollback.
        chain.request("evm_setAutomine", False)
        yield Localnet(str(path), "", chain, treasury, {"anvil": process})


def _connect(connection, path, process):
    for _ in attempts(_TIMEOUT_S, interval_s=0.02):
        if process.poll() is not None:
            break
        with suppress(FileNotFoundError, ConnectionRefusedError):
            connection.connect(str(path))
            connection.settimeout(_TIMEOUT_S)
            return
    raise ToolError("anvil did not start")
