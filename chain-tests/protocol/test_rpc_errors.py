"""Errors as real clients and providers give them, with their codes and HTTP statuses."""

import json

import pytest
from eth_abi import encode
from eth_account.typed_transactions import TypedTransaction
from eth_utils import keccak
from hexbytes import HexBytes

from assay_protocol.background_sender import Sender
from assay_protocol.chain import Call
from assay_protocol.errors import ChainError, ExecutionError, RefusalError, RevertError
from assay_protocol.ledger import Ledger
from assay_protocol.log_reader import MAX_BLOCKS, LogReader
from assay_protocol.pending_transactions import RESEND_S
from assay_protocol.rpc import LagError
from helpers.faulty_rpc import fake_time, proxied, refusing, stake

SEND = "eth_sendRawTransaction"
NOT_OPEN = f"0x{(keccak(text='JobNotOpen(uint256)')[:4] + encode(['uint256'], [99])).hex()}"


@pytest.fixture
def seen(network):
    with proxied(network) as both:
        yield both


def failing(proxy, status, failure, is_refused):
    """Each member of a request that `is_refused` gets the error. It takes the list of them."""
    respond = proxy.respond

    def answer(body):
        payload = json.loads(body)
        members = payload if isinstance(payload, list) else [payload]
        if not is_refused(members):
            return respond(body)
        replies = [{"jsonrpc": "2.0", "id": each["id"], "error": failure} for each in members]
        return status, json.dumps(replies if members is payload else replies[0]).encode()

    proxy.respond = answer


def calling(method):
    return lambda members: members[0]["method"] == method


def is_wide(members):
    ranges = [each["params"][0] for each in members if each["method"] == "eth_getLogs"]
    return any(int(each["toBlock"], 16) - int(each["fromBlock"], 16) > 2 for each in ranges if "toBlock" in each)


def staked(network, account):
    return network.chain.read(Call("Vault", "stakes", (account.address,)))[0]


@pytest.mark.parametrize(
    ("status", "code", "message", "is_refused", "syncs"),
    [
        (500, 31, "Batch of more than 3 requests are not allowed on free plan", lambda members: len(members) > 3, 1),
        (200, 31, "Batch of more than 3 requests are not allowed on free plan", lambda members: len(members) > 3, 1),
        (500, -32020, "backend response too large", is_wide, 1),
        (200, -32005, "Too many logs requested. Max logs per response is 20000.", is_wide, 1),
        (200, -32005, "Requested range exceeds maximum RPC range limit", is_wide, 1),
        (503, -32011, "no backend is currently healthy to serve traffic", is_wide, 8),
    ],
    ids=["dRPC", "dRPC behind a proxy", "proxyd", "Nethermind", "Besu", "proxyd's back end"],
)
def test_the_ledger_gets_past_a_limit(network, seen, status, code, message, is_refused, syncs):
    (proxy, chain), account = seen, network.account(10**6)
    for amount in range(1, 5):
        network.chain.send(account, stake(amount))
    failing(proxy, status, {"code": code, "message": message}, is_refused)
    ledger, events, failures = Ledger(chain), [], []
    while not ledger.is_current and len(failures) < syncs:
        try:
            events += ledger.sync()
        except ChainError as error:
            failures.append(error)
    assert events == network.chain.events(0, network.chain.block().number), failures


def test_a_range_past_a_back_ends_head_is_not_taken_for_a_cap(network, seen):
    (proxy, chain), after = seen, network.chain.block()
    network.mine(8)
    reader, head = LogReader(chain), chain.rpc.head()
    proxy.lag_blocks, proxy.before = 8, refusing("eth_getLogs", "invalid block range params")
    with pytest.raises(LagError):
        reader.read(after, head)
    assert reader.width == MAX_BLOCKS


@pytest.mark.parametrize(
    ("status", "failure", "kind", "shown"),
    [
        (400, {"code": -32019, "message": "block is out of range"}, LagError, "out of range"),
        (200, {"code": -32001, "message": "12 could not be found"}, LagError, "12 could not"),
        (200, {"code": -32000, "message": "header not found"}, LagError, "header"),
        (200, {"code": 4444, "message": "pruned history unavailable"}, RefusalError, "pruned"),
        (403, {"code": -32601, "message": "rpc method is not whitelisted"}, RefusalError, "whitelisted"),
        (503, {"code": -32005, "message": "Too many logs requested."}, RefusalError, "Too many logs"),
        (503, {"code": -32010, "message": "backend offline"}, ChainError, "status 503: 'backend offline'"),
        (200, {"code": -32012, "message": "credits limited to 6000/sec"}, ChainError, "limits the rate"),
        (200, {"code": 3, "message": "execution reverted: rate limit", "data": "0x"}, ExecutionError, "reverted"),
        (200, {"code": -32015, "message": "VM execution error.", "data": "revert"}, ExecutionError, "VM"),
    ],
    ids=lambda each: each["message"] if isinstance(each, dict) else "",
)
def test_an_error_is_of_its_kind_and_names_its_cause(seen, monkeypatch, status, failure, kind, shown):
    proxy, chain = seen
    monkeypatch.setattr("assay_protocol.failover._BUSY_PAUSES_S", ())
    failing(proxy, status, failure, calling("eth_call"))
    with pytest.raises(kind, match=shown) as raised:
        chain.request("eth_call", {}, "0xc")
    assert isinstance(raised.value, RefusalError) == issubclass(kind, RefusalError)
    assert isinstance(raised.value, LagError) == (kind is LagError)


@pytest.mark.parametrize(
    "failure",
    [
        {"code": -32015, "message": "VM execution error.", "data": f"Reverted {NOT_OPEN}"},
        {"code": -32000, "message": "execution reverted", "data": NOT_OPEN},
        {"code": 3, "message": "Execution reverted", "data": NOT_OPEN},
    ],
    ids=["older Nethermind", "Nethermind", "Besu"],
)
def test_a_revert_is_named(network, seen, failure):
    failing(seen[0], 200, failure, calling("eth_estimateGas"))
    with pytest.raises(RevertError, match=r"JobNotOpen\(99\)"):
        seen[1].send(network.treasury, stake(1))


@pytest.mark.parametrize(
    "message",
    [
        "already known",
        "AlreadyKnown",
        "Known transaction",
        "INTERNAL_ERROR: existing txn with same hash",
        "nonce too low: next nonce 1, tx nonce 0",
        "OldNonce, Current nonce: 1, nonce of rejected tx: 0",
        "request timed out",
        "Internal error",
    ],
)
def test_a_transaction_that_got_through_is_not_reported_as_refused(network, seen, message):
    (proxy, chain), account = seen, network.account(10**6)
    proxy.after = lambda request, _: refusing(SEND, message)(request)
    assert (chain.send(account, stake(1)).succeeded, staked(network, account)) == (True, 1)


@pytest.mark.parametrize(
    "message",
    [
        "transaction underpriced",
        "transaction gas price below minimum: gas tip cap 1, minimum needed 25000000000",
        "Gas price below configured minimum gas price",
        "Gas price below current base fee",
        "FEE_TOO_LOW: fee too low",
        "FeeTooLow, EffectivePriorityFeePerGas too low 0 < 1, BaseFee: 7",
    ],
)
def test_a_bid_that_is_too_low_is_raised(network, seen, message):
    def refuse_the_first(request):
        if request["method"] == SEND:
            bids.append(TypedTransaction.from_bytes(HexBytes(request["params"][0])).as_dict()["maxFeePerGas"])
        return refusing(SEND, message)(request) if len(bids) == 1 else None

    (proxy, chain), account, bids = seen, network.account(10**6), []
    proxy.before = refuse_the_first
    assert chain.send(account, stake(1)).succeeded
    assert bids[1] >= 2 * bids[0]


def test_a_lost_transaction_is_replaced_while_geth_is_indexing(network, seen, monkeypatch):
    def indexing(request, reply):
        if request["method"] == "eth_getTransactionReceipt" and reply["result"] is None:
            return {"error": {"code": -32000, "message": "transaction indexing is in progress"}}
        return None

    (proxy, chain), account, clock = seen, network.account(10**6), fake_time(monkeypatch)
    sender, proxy.after, proxy.drops_transactions = Sender(chain, account), indexing, True
    sender.advance(stake(1), network.chain.block())
    proxy.drops_transactions = False
    clock.now += RESEND_S
    assert any(sender.advance(stake(1), network.chain.block()) for _ in range(500))
    assert staked(network, account) == 1
