"""Runs the local network on Hardhat's node, or under a rollup's rules. docs/chain.md says what each emulates."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import requests
from eth_account import Account
from eth_account.typed_transactions import TypedTransaction
from filelock import FileLock
from hexbytes import HexBytes

from assay.bench.faults.rpc_proxy import RpcProxy
from assay.chain.toolchain.artifacts import compile_contracts
from assay.devnet import local_network, servers
from assay_node.processes import supervised
from assay_protocol.chain import connect
from assay_protocol.polling import attempts
from assay_protocol.rpc import Rpc

HISTORY = "0x0000F90827F1C53a10cb7A02335B175320002935"
SEND = "eth_sendRawTransaction"

_HARDHAT_FILES = Path(__file__).parents[2] / "chain-tests" / "hardhat"
_anvil = servers.anvil


@contextmanager
def hardhat(tools, folder, network):
    """Runs Hardhat's node, which it installs beside the other tools on first use."""
    node_bin, home = tools.folder / "conda" / "bin", tools.folder / "hardhat"
    environment = {**os.environ, "PATH": f"{node_bin}{os.pathsep}{os.environ['PATH']}"}
    environment["HARDHAT_DISABLE_TELEMETRY"] = "true"
    with FileLock(tools.folder / "hardhat.lock"):
        shutil.copytree(_HARDHAT_FILES, home, dirs_exist_ok=True)
        pins, stamp = (home / "package-lock.json").read_text(), home / "installed"
        if not stamp.exists() or stamp.read_text() != pins:
            install = [node_bin / "node", node_bin / "npm", "ci", "--ignore-scripts"]
            subprocess.run(install, cwd=home, env=environment, check=True, timeout=900)
            stamp.write_text(pins)
    folder.mkdir(parents=True, exist_ok=True)
    command = [node_bin / "node", home / "node_modules" / ".bin" / "hardhat", "node", "--network", network]
    command, log = [*command, "--hostname", "127.0.0.1", "--port", "0"], folder / "log"
    with log.open("w") as out, supervised(command, cwd=home, env=environment, stdout=out, stderr=out) as process:
        for _ in attempts(120, 0.1):
            if (url := re.search(r"http://127\.0\.0\.1:\d+(?=/)", log.read_text())) or process.poll() is not None:
                break
        assert url, log.read_text()
        yield servers.Server(url[0], process)


class Rules:
    """A node behind a proxy, whose hooks apply the rules and answer the local network's requests to anvil."""

    @contextmanager
    def serving(self, tools, folder, _block_time_s=None):
        with self.node(tools, folder) as node, RpcProxy(node.address) as self.proxy:
            self.url, self.rpc = node.address, Rpc(connect(node.address, timeout_s=120))
            self.proxy.before, self.proxy.after = self.before, self.after
            self.start()
            yield servers.Server(self.proxy.url, node.process)

    @contextmanager
    def network(self, folder):
        with (
            mock.patch.object(servers, "anvil", self.serving),
            mock.patch.object(local_network, "compile_contracts", self.artifacts),
            local_network.localnet(folder) as network,
        ):
            yield network

    def artifacts(self, *arguments):
        return compile_contracts(*arguments)

    def start(self):
        pass

    def after(self, request, reply):
        return None


class Hardhat(Rules):
    def __init__(self, name):
        self.name = name

    def node(self, tools, folder):
        return hardhat(tools, folder, self.name)

    def before(self, request):
        if request["method"] == "anvil_setBalance":
            return {"result": self.rpc.request("hardhat_setBalance", *request["params"])}
        if request["method"] == "anvil_mine":
            self.mine(int(request["params"][0], 16))
            return {"result": None}
        return None

    def mine(self, blocks):
        # hardhat_mine skips the blocks' hashes.
        for _ in range(blocks):
            self.rpc.request("evm_mine")


class OpStack(Hardhat):
    """Hardhat's OP chain charges the fees. These rules give it a block for every slot of 2 s, and let it stop."""

    BLOCK_S = 2
    _L1_BLOCK = "0x4200000000000000000000000000000000000015"

    def __init__(self):
        super().__init__("op")

    def start(self):
        # The scalars of the L1 fee and of the operator's, each large enough to outweigh a call's gas.
        for slot, word in ((3, 10**7 << 96 | 10**7 << 64), (8, 10**9 << 64 | 10**14)):
            self.rpc.request("hardhat_setStorageAt", self._L1_BLOCK, hex(slot), f"0x{word:064x}")
        # Hardhat, unlike op-geth, asks these fees of a simulation's sender.
        self.rpc.request("hardhat_setBalance", f"0x{0:040x}", hex(10**24))
        self.mine(1)

    def before(self, request):
        if request["method"] == "evm_increaseTime":
            self.mine(int(request["params"][0], 16) // self.BLOCK_S)
            return {"result": None}
        return super().before(request)

    def after(self, request, reply):
        if request["method"] == SEND and "result" in reply:
            self.mine(1)

    def mine(self, blocks):
        first = self.rpc.block().time + self.BLOCK_S
        times = range(first, first + blocks * self.BLOCK_S, self.BLOCK_S)
        with requests.Session() as session:
            session.trust_env = False
            for time in times:
                reply = session.post(self.url, json={"jsonrpc": "2.0", "id": 0, "method": "evm_mine", "params": [time]})
                assert "error" not in reply.json(), reply.text

    @contextmanager
    def stopped(self, seconds):
        """What is sent meanwhile is acknowledged and lost. Then each slot that was missed gets an empty block."""
        self.proxy.drops_transactions, self.proxy.after = True, None
        yield
        self.mine(seconds // self.BLOCK_S)
        self.proxy.drops_transactions, self.proxy.after = False, self.after


class Arbitrum(Rules):
    """Anvil, with code in which NUMBER and BLOCKHASH are not the endpoint's, and with L1's fee charged as gas."""

    BASE_FEE_WEI, L1_GAS_A_BYTE = 10**7, 100
    _PUSH1, _PUSH32, _INVALID = 0x60, 0x7F, 0xFE
    # TIMESTAMP stands in for NUMBER. BLOBHASH, which is 0 here, stands in for BLOCKHASH of a block that L1 lacks.
    _SWAPS = ((0x43, 0x42), (0x40, 0x49))

    def __init__(self):
        self._sent = {}

    def node(self, tools, folder):
        return _anvil(tools, folder, flags=["--disable-min-priority-fee", "--no-mining"])

    def artifacts(self, *arguments):
        found = compile_contracts(*arguments)
        return {name: replace(each, creation_code=self._patched(each.creation_code)) for name, each in found.items()}

    def start(self):
        self.mine(1)

    def before(self, request):
        method, first = request["method"], next(iter(request.get("params", ())), None)
        if method == "eth_maxPriorityFeePerGas":
            return {"result": "0x0"}
        if method == "eth_call" and "to" not in first:
            first["data"] = f"0x{self._patched(first['data'])}"
        return None

    def after(self, request, reply):
        method, result = request["method"], reply.get("result")
        if method == "eth_estimateGas" and result:
            return {"result": hex(int(result, 16) + self._l1_gas(request["params"][0].get("data", "0x")))}
        if method == "eth_getBlockByNumber" and result:
            return {"result": result | {"gasLimit": hex(1 << 50)}}
        if method == SEND and result:
            self._sequence(result, request["params"][0])
        if method == "eth_getTransactionReceipt" and result:
            offered, l1_gas = self._sent[result["transactionHash"]]
            used = int(result["gasUsed"], 16) + l1_gas
            assert used <= offered, "the gas did not cover L1's fee"
            return {"result": result | {"gasUsed": hex(used), "gasUsedForL1": hex(l1_gas)}}
        return None

    def mine(self, blocks):
        """They all share a timestamp."""
        time = self.rpc.block().time + 1
        for _ in range(blocks):
            self.rpc.request("anvil_setNextBlockBaseFeePerGas", hex(self.BASE_FEE_WEI))
            self.rpc.request("evm_mine", time)

    def _sequence(self, name, raw):
        fields, sender = TypedTransaction.from_bytes(HexBytes(raw)).as_dict(), Account.recover_transaction(raw)
        self._sent[name] = fields["gas"], (l1_gas := self._l1_gas(fields["data"]))
        self.mine(4)
        balance_wei = int(self.rpc.request("eth_getBalance", sender, "latest"), 16)
        self.rpc.request("anvil_setBalance", sender, hex(balance_wei - l1_gas * self.BASE_FEE_WEI))

    def _l1_gas(self, data):
        return self.L1_GAS_A_BYTE * (140 + len(HexBytes(data)))

    def _patched(self, text):
        """The compiler ends the constructor, and then the contract's own code, with INVALID. Data follows."""
        code, at, ends, swaps = bytearray(HexBytes(text)), 0, 0, dict(self._SWAPS)
        while at < len(code) and ends < 2:
            opcode = code[at] = swaps.get(code[at], code[at])
            ends += opcode == self._INVALID
            at += 2 + opcode - self._PUSH1 if self._PUSH1 <= opcode <= self._PUSH32 else 1
        return code.hex()
