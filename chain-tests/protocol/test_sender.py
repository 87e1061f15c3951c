"""Each call lands once, whatever happens to its transaction."""

import re
from contextlib import suppress

import pytest
from eth_abi import encode
from eth_account.typed_transactions import TypedTransaction
from eth_utils import keccak
from hexbytes import HexBytes

from assay.chain import staking
from assay_protocol import blocking_sender, calls
from assay_protocol.background_sender import Sender
from assay_protocol.chain import Call, Chain, connect
from assay_protocol.errors import ChainError, RevertError
from assay_protocol.fees import GWEI, FeeLimits
from assay_protocol.pending_transactions import STUCK_S
from helpers.faulty_rpc import fake_time, fork, proxied, refusing, stake
from helpers.other_chains import HISTORY

SEND = "eth_sendRawTransaction"


class Rig:
    def __init__(self, network, proxy, chain, clock):
        self.clock = clock
        self.network, self.proxy, self.chain, self.account = network, proxy, chain, network.account(10**6)
        self.sender = Sender(chain, self.account)

    def advance(self, call):
        return self.sender.advance(call, self.network.chain.block())

    def land(self, call):
        """Like a daemon, it stops wanting a stake that the chain shows."""
        before = self.staked
        for _ in range(500):
            seen = self.network.chain.block()
            is_done = self.network.chain.read(Call("Vault", "stakes", (self.account.address,)), seen.number)[0] > before
            with suppress(ChainError):
                if mined := self.sender.advance(None if is_done else call, seen):
                    return mined
        raise AssertionError(f"{call} was never mined")

    def mine_by_hand(self):
        self.network.chain.request("evm_setAutomine", False)

    def wait_out(self, seconds=STUCK_S):
        self.clock.now += seconds
        self.network.skip(seconds)

    def pass_over(self):
        """Waits for a block that is too dear for anything in the pool."""
        self.set_base_fee(10_000 * GWEI, is_mined=False)
        self.wait_out()
        self.set_base_fee(GWEI, is_mined=False)

    def set_base_fee(self, wei, is_mined=True):
        self.network.chain.request("anvil_setNextBlockBaseFeePerGas", hex(wei))
        if is_mined:
            self.network.mine()

    def bids(self):
        return [TypedTransaction.from_bytes(HexBytes(raw)).as_dict() for raw in self.proxy.held]

    @property
    def staked(self):
        return self.network.chain.read(Call("Vault", "stakes", (self.account.address,)))[0]

    @property
    def balance(self):
        return int(self.network.chain.request("eth_getBalance", self.account.address, "latest"), 16)


@pytest.fixture
def rig(network, monkeypatch):
    with proxied(network) as (proxy, chain):
        yield Rig(network, proxy, chain, fake_time(monkeypatch))
    network.chain.request("anvil_dropAllTransactions")
    network.chain.request("evm_setAutomine", True)
    # A revert of the chain does not put this back.
    network.chain.request("anvil_setNextBlockBaseFeePerGas", hex(GWEI))


def test_a_call_is_reported_once_and_an_idle_sender_asks_nothing(rig):
    before = rig.balance
    assert rig.land(stake(1)).call == stake(1)
    assert rig.sender.spent_wei == before - rig.balance > 0
    assert rig.sender.fee_wei() > 0
    asked = rig.chain.calls.total()
    assert (rig.advance(None), rig.sender.pending, rig.sender.unconfirmed) == (None, None, 0)
    assert rig.sender.fee_wei() > 0
    assert (rig.chain.calls.total(), rig.staked) == (asked, 1)


def test_a_failed_simulation_names_its_call_and_reason(rig):
    call = Call("Market", "close", (99,))
    with pytest.raises(RevertError, match=r"JobNotOpen\(99\)") as refusal:
        rig.advance(call)
    assert (refusal.value.call, refusal.value.was_mined, rig.proxy.counts[SEND]) == (call, False, 0)


@pytest.mark.parametrize(
    ("signature", "data", "shown"),
    [
        ("Error(string)", encode(["string"], ["ERC20: paused"]), "Error('ERC20: paused')"),
        ("Error(string)", encode(["bytes"], [b"\x1b\xff" + b"a" * 999]), f"Error('\\x1b\ufffd{'a' * 198}')"),
        ("Error(string)", encode(["uint256", "uint256"], [32, 2**255]), "UnknownError('0x08c379a0"),
        ("Panic(uint256)", encode(["uint256"], [17]), "Panic(17)"),
        ("JobNotOpen(uint256)", b"short", "UnknownError("),
    ],
    ids=["reason", "long and unprintable", "false length", "panic", "cut short"],
)
def test_any_revert_is_shown_as_short_plain_text(rig, signature, data, shown):
    failure = {"code": 3, "message": "execution reverted", "data": f"0x{(keccak(text=signature)[:4] + data).hex()}"}
    rig.proxy.before = lambda request: {"error": failure} if request["method"] == "eth_estimateGas" else None
    with pytest.raises(RevertError, match=re.escape(f"Vault.stake reverted with {shown}")):
        rig.advance(stake(1))


def test_a_revert_on_the_chain_is_decoded(rig):
    rig.land(stake(5))
    call, rig.proxy.holds_transactions = calls.seal(rig.account.address, bytes(32), 1), True
    rig.advance(call)
    rig.network.chain.request("anvil_setCode", HISTORY, "0x")
    rig.network.mine(256)
    rig.proxy.release()
    with pytest.raises(RevertError, match="OtherBranch") as refusal:
        rig.land(call)
    assert (refusal.value.call, refusal.value.was_mined, rig.sender.pending) == (call, True, None)


def test_a_stuck_call_is_replaced_with_a_fresh_pin_and_never_above_the_cap(rig):
    cap = 4 * GWEI
    rig.sender, rig.proxy.holds_transactions = Sender(rig.chain, rig.account, FeeLimits(cap)), True
    call = calls.seal(rig.account.address, bytes(32), 1)
    for _ in range(15):
        rig.advance(call)
        rig.wait_out()
    bids = rig.bids()
    fees = [each["maxFeePerGas"] for each in bids]
    assert fees == sorted(fees)
    assert (fees[1] >= 1.1 * fees[0], fees[-1]) == (True, cap)
    assert (len({each["nonce"] for each in bids}), len({each["data"] for each in bids})) == (1, 15)
    assert "cap of 4 gwei" in rig.sender.alert


@pytest.mark.parametrize("winner", [0, 1, 2])
def test_whichever_replacement_is_mined_is_the_one_reported(rig, winner):
    rig.proxy.holds_transactions = True
    for amount in (1, 2, 3):
        assert rig.advance(stake(amount)) is None
        rig.wait_out()
    rig.network.chain.web3.eth.wait_for_transaction_receipt(rig.network.chain.request(SEND, rig.proxy.held[winner]))
    assert (rig.advance(stake(3)).call, rig.staked) == (stake(winner + 1), winner + 1)


def test_a_stuck_call_that_is_no_longer_wanted_is_cancelled(rig):
    rig.mine_by_hand()
    rig.advance(stake(1))
    rig.pass_over()
    rig.proxy.after = cheap_base_fee
    assert (rig.advance(None), rig.sender.pending) == (None, stake(1))
    rig.network.mine()
    assert (rig.advance(None), rig.sender.pending, rig.staked) == (None, None, 0)
    assert rig.sender.spent_wei > 0


def cheap_base_fee(request, reply):
    """Hides the price of the blocks that passed a transaction over."""
    if request["method"] == "eth_getBlockByNumber" and reply["result"]:
        return {"result": {**reply["result"], "baseFeePerGas": hex(GWEI)}}
    return None


def test_a_dropped_call_is_sent_again(rig):
    rig.proxy.drops_transactions = True
    rig.advance(stake(1))
    rig.proxy.drops_transactions = False
    rig.wait_out()
    rig.land(stake(1))
    assert rig.staked == 1


@pytest.mark.parametrize("hook", ["before", "after"])
def test_a_broadcast_that_seems_to_fail_lands_once(rig, hook):
    def hang_up(request, *_):
        if request["method"] == SEND:
            raise ConnectionError

    setattr(rig.proxy, hook, hang_up)
    seen = rig.network.chain.block()
    with pytest.raises(ChainError):
        rig.sender.advance(stake(1), seen)
    setattr(rig.proxy, hook, None)
    mined = next(filter(None, (rig.sender.advance(stake(1), seen) for _ in range(500))))
    assert [rig.sender.advance(stake(1), seen) for _ in range(5)] == [None] * 5
    assert (mined.call, rig.staked) == (stake(1), 1)


def test_a_nonce_spent_from_outside_is_given_up(rig):
    rig.proxy.drops_transactions = True
    rig.advance(stake(1))
    rig.network.chain.send(rig.account, stake(100))
    rig.proxy.drops_transactions = False
    rig.land(stake(1))
    assert rig.staked == 101


def test_one_held_one_dropped_and_one_displaced_each_land_once_and_soon(rig):
    for amount, fault in [(1, "holds_transactions"), (10, "drops_transactions"), (100, "drops_transactions")]:
        setattr(rig.proxy, fault, True)
        began = rig.clock.now
        assert rig.advance(stake(amount)) is None
        setattr(rig.proxy, fault, False)
        if amount == 100:
            rig.network.chain.send(rig.account, stake(1000))
        while not (mined := rig.advance(stake(amount))):
            assert rig.clock.now <= began + 2 * STUCK_S
            rig.wait_out(10)
        assert mined.call == stake(amount)
    rig.proxy.release()
    assert (rig.advance(None), rig.staked) == (None, 1111)


@pytest.mark.parametrize("is_blocking", [False, True])
def test_a_call_that_the_first_endpoint_swallows_lands_through_the_fallback(rig, monkeypatch, is_blocking):
    monkeypatch.setattr(blocking_sender, "PATIENCE_S", 20)
    chain = Chain(connect(rig.proxy.url, rig.network.rpc_url, timeout_s=60), rig.chain.deployment)
    rig.proxy.drops_transactions, rig.proxy.before = True, mining_on(rig, "eth_getTransactionReceipt")
    rig.sender = Sender(chain, rig.account)
    assert chain.send(rig.account, stake(1)) if is_blocking else rig.land(stake(1))
    assert rig.staked == 1


def test_a_call_whose_endpoint_fails_after_taking_it_lands_once(rig):
    def fail(request, _):
        if request["method"] == SEND:
            rig.proxy.is_down = True
            raise ConnectionError

    chain = Chain(connect(rig.proxy.url, rig.network.rpc_url, timeout_s=60), rig.chain.deployment)
    rig.sender, rig.proxy.after = Sender(chain, rig.account), fail
    assert (rig.land(stake(1)).call, rig.staked, rig.proxy.is_down) == (stake(1), 1, True)


def test_twins_that_decide_on_one_block_act_once(rig):
    seen, twin = rig.network.chain.block(), Sender(rig.chain, rig.account)
    rig.land(stake(1))
    for _ in range(5):
        assert twin.advance(stake(1), seen) is None
    assert rig.staked == 1


def test_what_a_killed_process_left_is_waited_for_and_then_outbid(rig):
    rig.mine_by_hand()
    rig.proxy.before = lambda request: {"result": hex(20 * GWEI)} if "Priority" in request["method"] else None
    rig.advance(stake(100))
    rig.proxy.before, rig.sender = None, Sender(rig.chain, rig.account)
    rig.advance(stake(1))
    assert rig.proxy.counts[SEND] == 1

    rig.pass_over()
    rig.proxy.after = cheap_base_fee
    for _ in range(8):
        rig.advance(stake(1))
    rig.network.mine()
    assert (rig.advance(None).call, rig.staked) == (stake(1), 1)


@pytest.mark.parametrize("lags_alternately", [False, True])
def test_a_stale_endpoint_cannot_make_a_call_land_twice(rig, lags_alternately):
    seen = rig.network.chain.block()
    rig.land(stake(1))
    rig.proxy.lag_blocks, rig.proxy.lags_alternately = 1, lags_alternately
    for _ in range(12):
        assert rig.sender.advance(stake(1), seen) is None
    rig.proxy.lag_blocks = 0
    assert (rig.advance(None), rig.staked) == (None, 1)
    assert rig.proxy.counts[SEND] == 1 or not lags_alternately


@pytest.mark.parametrize("confirmations", [1, 3])
@pytest.mark.parametrize("new_blocks", [0, 2])
def test_a_call_that_is_reorganised_away_lands_again(rig, confirmations, new_blocks):
    rig.sender, before = Sender(rig.chain, rig.account, FeeLimits(confirmations=confirmations)), rig.balance
    rig.land(stake(1))
    fork(rig.network, 1, new_blocks)
    assert rig.staked == 0
    rig.land(stake(1))
    assert (rig.staked, rig.sender.unconfirmed) == (1, confirmations > 1)
    if confirmations > 1:
        assert rig.sender.spent_wei == before - rig.balance
        for left in (1, 0):
            rig.network.mine()
            assert (rig.advance(None), rig.sender.unconfirmed) == (None, left)


def test_in_a_fee_spike_it_keeps_to_the_cap_alerts_and_sends_later(rig):
    rig.set_base_fee(900 * GWEI)
    assert (rig.advance(stake(1)), rig.proxy.counts[SEND]) == (None, 0)
    assert "900 gwei, which is above the cap of 500 gwei" in rig.sender.alert
    with pytest.raises(ChainError, match="above the cap"):
        rig.chain.send(rig.account, stake(1))
    rig.set_base_fee(400 * GWEI)
    sent = rig.chain.request("eth_getTransactionByHash", f"0x{rig.land(stake(1)).receipt.transaction.hex()}")
    assert (int(sent["maxFeePerGas"], 16), rig.sender.alert) == (500 * GWEI, None)


@pytest.mark.parametrize("is_blocking", [False, True])
def test_a_bid_below_the_next_base_fee_is_raised_but_not_its_tip(rig, is_blocking):
    tip = rig.chain.request("eth_maxPriorityFeePerGas")
    rig.set_base_fee(100 * GWEI, is_mined=False)
    receipt = rig.chain.send(rig.account, stake(1)) if is_blocking else rig.land(stake(1)).receipt
    sent = rig.chain.request("eth_getTransactionByHash", f"0x{receipt.transaction.hex()}")
    assert (rig.staked, sent["maxPriorityFeePerGas"]) == (1, tip)
    assert 100 * GWEI <= int(sent["maxFeePerGas"], 16) <= 200 * GWEI


def test_a_blocking_call_gives_up_when_even_its_cap_is_refused(rig):
    rig.set_base_fee(900 * GWEI, is_mined=False)
    with pytest.raises(ChainError, match="cap of 500 gwei"):
        rig.chain.send(rig.account, stake(1))
    assert rig.staked == 0


def test_an_account_that_cannot_pay_is_told_its_shortfall(rig):
    rig.network.chain.request("anvil_setBalance", rig.account.address, hex(12345))
    assert (rig.advance(stake(1)), rig.sender.pending) == (None, None)
    assert f"{rig.account.address} has 12345 wei" in rig.sender.alert
    rig.network.chain.request("anvil_setBalance", rig.account.address, hex(10**18))
    rig.land(stake(1))
    assert rig.sender.alert is None


@pytest.mark.parametrize("has_base_fee", [True, False])
def test_chains_with_older_fee_markets_work(rig, has_base_fee):
    def hide_base_fee(request, reply):
        if request["method"] == "eth_getBlockByNumber":
            del reply["result"]["baseFeePerGas"]

    rig.proxy.before = refusing("eth_maxPriorityFeePerGas", "the method does not exist")
    rig.proxy.after = None if has_base_fee else hide_base_fee
    sent = rig.chain.request("eth_getTransactionByHash", f"0x{rig.land(stake(1)).receipt.transaction.hex()}")
    assert sent["type"] == ("0x2" if has_base_fee else "0x0")


def test_calls_land_once_through_rate_limits_and_a_lagging_back_end(rig):
    rig.proxy.limit_every, rig.proxy.lag_blocks, rig.proxy.lags_alternately = 7, 2, True
    rig.network.mine(2)
    for amount in (1, 10, 100):
        rig.land(stake(amount))
    assert rig.staked == 111


def mining_on(rig, method):
    return lambda request: rig.wait_out(12) if request["method"] == method else None


def test_a_blocking_call_waits_for_its_confirmations(rig):
    rig.proxy.before = mining_on(rig, "eth_getTransactionReceipt")
    receipt = Chain(rig.chain.web3, rig.chain.deployment, FeeLimits(confirmations=5)).send(rig.account, stake(1))
    assert rig.network.chain.block().number >= receipt.block + 4


def test_a_blocking_call_replaces_its_own_lost_transaction(rig):
    def lose_the_first(request):
        rig.proxy.drops_transactions = rig.proxy.counts[SEND] <= 1
        return mining_on(rig, "eth_getTransactionReceipt")(request)

    rig.proxy.before = lose_the_first
    rig.chain.send(rig.account, stake(1))
    assert (rig.staked, rig.proxy.counts[SEND]) == (1, 2)


def test_a_blocking_call_queues_behind_one_that_it_did_not_send(rig):
    rig.mine_by_hand()
    rig.advance(stake(100))
    rig.proxy.before = mining_on(rig, "eth_getTransactionReceipt")
    rig.chain.send(rig.account, stake(1))
    assert rig.staked == 101


def test_a_blocking_call_never_outbids_one_that_the_endpoint_hides(rig):
    def hide_the_pool(request):
        if rig.proxy.counts[SEND] <= 10 and request["params"][1:] == ["pending"]:
            return {"result": rig.network.chain.request(request["method"], rig.account.address, "latest")}
        return mining_on(rig, "eth_getTransactionReceipt")(request)

    rig.mine_by_hand()
    rig.advance(stake(100))
    rig.proxy.before = hide_the_pool
    rig.chain.send(rig.account, stake(1))
    assert rig.staked == 101


def test_a_blocking_call_whose_nonce_is_taken_says_so(rig, monkeypatch):
    def take_the_nonce(request):
        if request["method"] == SEND:
            rig.network.chain.send(rig.account, stake(100))

    monkeypatch.setattr(blocking_sender, "_MAX_MISSES", 2)
    rig.proxy.before = take_the_nonce
    with pytest.raises(ChainError, match="nonce is spent"):
        rig.chain.send(rig.account, stake(1))
    assert rig.staked == 100


@pytest.mark.parametrize("fault", ["fails", "swallows"])
def test_a_long_spell_of_lost_broadcasts_does_not_price_a_sender_out(rig, fault):
    def hang_up(request):
        if request["method"] == SEND:
            raise ConnectionError

    rig.network.chain.request("anvil_setBalance", rig.account.address, hex(5 * 10**15))
    rig.proxy.before, rig.proxy.drops_transactions = hang_up if fault == "fails" else None, fault == "swallows"
    for _ in range(40):
        with suppress(ChainError):
            rig.advance(stake(1))
        rig.wait_out()
    rig.proxy.before, rig.proxy.drops_transactions = None, False
    rig.land(stake(1))
    assert rig.staked == 1


# Code that reverts unless the value is at least 2^20 times the price of gas.
NEEDS_PREPAYMENT = "0x3a60141b3410600a57005b5f5ffd"


def prepaying(rig):
    at = rig.network.account(1).address
    rig.network.chain.request("anvil_setCode", at, NEEDS_PREPAYMENT)
    return Call("Vault", "stake", (1,), at, prepaid_gas=1 << 20)


@pytest.mark.parametrize("is_blocking", [False, True])
@pytest.mark.parametrize("applies_price", [False, True])
def test_a_call_prepays_gas_at_the_price_that_it_offers(rig, is_blocking, applies_price):
    def ignore_the_price(request):
        if request["method"] == "eth_estimateGas":
            fields = {key: value for key, value in request["params"][0].items() if "Fee" not in key}
            return {"result": rig.network.chain.request("eth_estimateGas", fields | {"gasPrice": "0x0"})}
        return None

    call, rig.proxy.before = prepaying(rig), None if applies_price else ignore_the_price
    receipt = rig.chain.send(rig.account, call) if is_blocking else rig.land(call).receipt
    sent = rig.chain.request("eth_getTransactionByHash", f"0x{receipt.transaction.hex()}")
    assert int(sent["value"], 16) == call.prepaid_gas * int(sent["maxFeePerGas"], 16)


def test_a_prepayment_rises_with_each_bid(rig):
    call, rig.proxy.holds_transactions = prepaying(rig), True
    for _ in range(3):
        rig.advance(call)
        rig.wait_out()
    values = [each["value"] for each in rig.bids()]
    assert values == [call.prepaid_gas * each["maxFeePerGas"] for each in rig.bids()]
    assert len(set(values)) == 3


def test_an_account_that_cannot_prepay_is_told_its_shortfall(rig):
    call = prepaying(rig)
    rig.network.chain.request("anvil_setBalance", rig.account.address, hex(12345))
    with pytest.raises(ChainError, match="has 12345 wei"):
        rig.advance(call)
    assert "has 12345 wei" in rig.sender.alert


def succeeding(rig, contract, function, *arguments):
    """That call, sent to an address with no code."""
    return Call(contract, function, arguments, rig.account.address)


def move(rig):
    return succeeding(rig, "Disputes", "pick", 1, b"", 0)


def sent_by(rig, mined):
    return rig.chain.request("eth_getTransactionByHash", f"0x{mined.receipt.transaction.hex()}")


def test_a_fee_rises_only_once_time_has_passed_on_both_clocks(rig):
    rig.proxy.holds_transactions = True
    rig.advance(stake(1))
    # A chain that fills in missed slots.
    for _ in range(10):
        rig.network.skip(360)
        rig.advance(stake(1))
    assert len(set(rig.proxy.held)) == 1
    rig.clock.now += STUCK_S
    rig.advance(stake(1))
    assert len(set(rig.proxy.held)) == 2
    # A chain that has stopped.
    for _ in range(10):
        rig.clock.now += 360
        rig.advance(stake(1))
    assert len(set(rig.proxy.held)) == 2


@pytest.mark.parametrize("is_urgent", [False, True])
def test_waiting_raises_only_an_urgent_bid_past_four_times_the_first(rig, is_urgent):
    call, rig.proxy.holds_transactions, rig.proxy.after = move(rig) if is_urgent else stake(1), True, cheap_base_fee
    for _ in range(16):
        rig.advance(call)
        rig.wait_out()
    fees = [each["maxFeePerGas"] for each in rig.bids()]
    assert fees[-1] > 5 * fees[0] if is_urgent else fees[-1] == 4 * fees[0]


@pytest.mark.parametrize("is_blocking", [False, True])
def test_a_dispute_move_passes_the_default_cap_but_not_one_that_was_set(rig, is_blocking):
    rig.set_base_fee(2000 * GWEI)
    capped = Sender(rig.chain, rig.account, FeeLimits(500 * GWEI))
    assert (capped.advance(move(rig), rig.network.chain.block()), rig.proxy.counts[SEND]) == (None, 0)
    assert rig.sender.prioritised([stake(1), move(rig)]) == [move(rig), stake(1)]
    assert rig.chain.send(rig.account, move(rig)) if is_blocking else rig.land(move(rig))


def test_a_dispute_move_bids_what_its_key_can_pay(rig):
    rig.set_base_fee(2000 * GWEI)
    rig.network.chain.request("anvil_setBalance", rig.account.address, hex(240_000 * 2500 * GWEI))
    assert 2000 * GWEI < int(sent_by(rig, rig.land(move(rig)))["maxFeePerGas"], 16) < 3000 * GWEI


def test_a_dispute_move_bids_what_its_endpoint_allows(rig):
    def as_geth(request):
        bid = request["method"] == SEND and TypedTransaction.from_bytes(HexBytes(request["params"][0])).as_dict()
        if bid and bid["gas"] * bid["maxFeePerGas"] > 10**18:
            return refusing(SEND, "tx fee (1.41 ether) exceeds the configured cap (1.00 ether)")(request)
        return None

    rig.set_base_fee(3000 * GWEI)
    rig.proxy.before = as_geth
    assert 3000 * GWEI < int(sent_by(rig, rig.land(move(rig)))["maxFeePerGas"], 16) < 5000 * GWEI


def test_a_call_whose_margin_passes_the_chains_limit_is_sent_with_less(rig):
    # This code counts down from 500,000, for 13 million gas.
    at = rig.network.account(1).address
    rig.network.chain.request("anvil_setCode", at, "0x6207a1205b600190038060045700")
    receipt = rig.chain.send(rig.account, Call("Vault", "stake", (1,), at))
    assert (receipt.gas > 12_000_000, rig.proxy.counts[SEND]) == (True, 2)


def test_a_command_never_pays_more_than_it_quoted(rig):
    steps = staking.staking(rig.chain, rig.account.address, 1)
    staking.describe(rig.chain, rig.account.address, steps)
    rig.set_base_fee(100 * GWEI)
    with pytest.raises(ChainError, match="above the quote's limit"):
        staking.send(rig.chain, rig.account, steps)
    assert rig.proxy.counts[SEND] == 0
    staking.describe(rig.chain, rig.account.address, steps)
    staking.send(rig.chain, rig.account, steps)
    assert rig.staked == 1


def test_bumps_stop_at_what_is_left_of_a_quote(rig, monkeypatch):
    def wait_and_then_release(request):
        if request["method"] == "eth_getTransactionCount":
            rig.wait_out()
        rig.proxy.holds_transactions = len(rig.proxy.held) < 8

    monkeypatch.setattr(blocking_sender, "_LAST_POLL_S", 0.05)
    rig.proxy.before, rig.proxy.after = wait_and_then_release, cheap_base_fee
    rig.chain.hold_to_quote(rig.account.address, ["Vault.stake"], quoted_wei := 400_000 * 4 * GWEI)
    rig.chain.send(rig.account, stake(1))
    offers = [each["gas"] * each["maxFeePerGas"] for each in rig.bids()]
    assert offers[0] < 0.9 * quoted_wei < 0.99 * quoted_wei < max(offers) <= quoted_wei
