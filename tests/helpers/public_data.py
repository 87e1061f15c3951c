"""Collects all that an outsider can read of a network, so that tests can search it for private data."""

import json

import numpy as np
import requests


def everything_public(network):
    """Each IPFS block, each file that those make up, and each transaction and event."""
    _, _, host, _, port = network.ipfs_address.split("/")[:5]

    def ipfs(path, **arguments):
        return requests.post(f"http://{host}:{port}/api/v0/{path}", params=arguments, timeout=60).content

    def chain(method, *arguments):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": arguments}
        return requests.post(network.rpc_url, json=request, timeout=60).json()["result"]

    found = {ipfs("block/get", arg=json.loads(line)["Ref"]) for line in ipfs("refs/local").splitlines()}
    found |= {ipfs("cat", arg=each) for each in json.loads(ipfs("pin/ls", type="recursive")).get("Keys") or ()}
    blocks = (chain("eth_getBlockByNumber", hex(number), True) for number in range(network.chain.block().number + 1))
    written = [each["input"] for block in blocks if block for each in block["transactions"]]
    written += [x["data"] + "".join(x["topics"]) for x in chain("eth_getLogs", {"fromBlock": "0x0"})]
    return found | {bytes.fromhex(each.replace("0x", "")) for each in written}


def forms_of(values):
    """As bytes of either order, at each width that holds them, and as text."""
    kinds = ("f4",) if values.dtype.kind == "f" else ("u2", "i4", "i8")
    packed = [np.asarray(values, order + kind).tobytes() for kind in kinds for order in "<>"]
    return [*packed, *(gap.join(map(str, values.tolist())).encode() for gap in (",", ", ", " "))]
