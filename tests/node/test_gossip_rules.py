"""The rules of gossip, on a fake clock. Nothing here opens a socket."""

from dataclasses import replace
from itertools import pairwise
from random import Random

import pytest

from assay_node.gossip.address_book import LAST_RETRY_S, AddressBook
from assay_node.gossip.identity import key_of, peer_id_of, public_key
from assay_node.gossip.membership import Member, PeerStatus, PeerTable
from assay_node.gossip.messages import (
    MAX_PACKET_BYTES,
    DroppedError,
    GossipMessage,
    MessageKind,
    Solved,
    network_id,
    sign,
)
from assay_node.gossip.packet_filter import BURST, MAX_SKEW_S, MESSAGES_PER_S, PacketFilter
from assay_protocol.claims import ClaimId
from assay_protocol.peer_addresses import Contact
from assay_protocol.plan import MAX_OUTPUTS

NETWORK, NOW = b"a deployment", 1_800_000_000
SEED, OTHER_SEED = b"\x01" * 32, b"\x02" * 32
KEY, OTHER_KEY = public_key(SEED), public_key(OTHER_SEED)
WORKER, OTHER = "0x" + "a" * 40, "0x" + "b" * 40
PUBLIC, MOVED, PRIVATE = "/ip4/1.2.3.4/tcp/1", "/ip4/1.2.3.5/tcp/1", "/ip4/10.0.0.1/tcp/1"
MEMBERS = [Member(WORKER, Contact(KEY, "", PUBLIC)), Member(OTHER, Contact(OTHER_KEY))]
SOLVED = Solved(ClaimId(1, 2, 3), (b"\xfe" * 32,), "b" + "a" * 58)


def message(sequence=1, at=NOW, **changes):
    fields = {"network": network_id(NETWORK), "worker": WORKER, "kind": MessageKind.HEARTBEAT, "solved": None}
    fields |= {"ipfs": "", "gossip": PUBLIC, "sequence": sequence, "time_ms": round(at * 1000)}
    return GossipMessage.model_construct(**fields | changes)


def packet(sequence=1, at=NOW, seed=SEED, **changes):
    return sign(message(sequence, at, **changes), seed)


def open_gate(members=MEMBERS, at=NOW - 100):
    gate = PacketFilter(NETWORK, at)
    gate.allow(members, at)
    return gate


def verdict(gate, data, now=NOW):
    try:
        gate.admit(data, now)
    except DroppedError as reason:
        return str(reason)
    return "admitted"


def test_the_largest_honest_message_arrives_whole():
    solved = Solved(ClaimId(2**192 - 1, 2**32 - 1, 2**32 - 1), (b"\xff" * 32,) * MAX_OUTPUTS, "b" + "a" * 120)
    sent = message(2**64 - 1, solved=solved, ipfs="x" * 160, gossip="x" * 160, kind=MessageKind.ANNOUNCEMENT)
    assert open_gate().admit(sign(sent, SEED), NOW) == sent


def test_a_change_to_any_byte_drops_a_packet_and_costs_the_sender_nothing():
    gate, data = open_gate(), packet(solved=SOLVED)
    changed = [data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :] for i in range(len(data))]
    assert {verdict(gate, each) for each in changed[:32]} == {"non-member"}
    assert {verdict(gate, each) for each in changed[32:]} == {"forged"}
    assert "admitted" not in {verdict(gate, data[:length]) for length in range(len(data))}
    assert verdict(gate, data) == "admitted"


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (packet(seed=OTHER_SEED), "forged"),
        (packet(seed=b"\x03" * 32), "non-member"),
        (packet(network=network_id(b"another deployment")), "other network"),
        (packet(ipfs="x" * MAX_PACKET_BYTES), "oversized"),
        (packet(at=NOW - MAX_SKEW_S - 0.001), "stale"),
        (packet(at=NOW + MAX_SKEW_S + 0.001), "stale"),
        (packet(at=NOW - MAX_SKEW_S), "admitted"),
        (packet(at=NOW + MAX_SKEW_S), "admitted"),
        (packet(ipfs="x" * 161), "malformed"),
        (packet(time_ms=10**400), "malformed"),
        (packet(sequence=-1), "malformed"),
        (packet(solved=replace(SOLVED, outputs=())), "malformed"),
        (packet(solved=replace(SOLVED, outputs=(b"short",))), "malformed"),
        (packet(solved=replace(SOLVED, outputs=SOLVED.outputs * (MAX_OUTPUTS + 1))), "malformed"),
        (packet(solved=replace(SOLVED, catalogue="/ipns/a.name")), "malformed"),
        (packet(solved=replace(SOLVED, claim=ClaimId(1, 2**32, 0))), "malformed"),
        (packet(solved=replace(SOLVED, claim=ClaimId(-1, 0, 0))), "malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_packet_is_dropped_for_its_own_reason(data, reason):
    assert verdict(open_gate(), data) == reason


@pytest.mark.parametrize("order", [1, -1])
def test_a_squatter_on_a_key_neither_silences_its_holder_nor_speaks(order):
    gate = open_gate([MEMBERS[0], Member(OTHER, Contact(KEY))][::order])
    assert verdict(gate, packet(seed=OTHER_SEED)) == "non-member"
    assert gate.admit(packet(), NOW).worker == WORKER


@pytest.mark.parametrize("lead_s", [-MAX_SKEW_S, 0, MAX_SKEW_S])
def test_a_replay_is_dropped_at_every_later_time(lead_s):
    gate, first, second = open_gate(), packet(1, NOW + lead_s), packet(2, NOW + lead_s)
    assert [verdict(gate, each) for each in (first, second, second)] == ["admitted", "admitted", "replayed"]
    for now in range(NOW, NOW + 60):
        # Leaving and coming back does not wipe the record.
        gate.allow([], now)
        gate.allow(MEMBERS, now)
        assert {verdict(gate, first, now), verdict(gate, second, now)} <= {"replayed", "stale"}


def test_a_restarted_receiver_drops_what_was_said_before():
    gate = open_gate(at=NOW + 1)
    assert verdict(gate, packet(1, NOW, kind=MessageKind.GOODBYE), NOW + 2) == "stale"
    assert verdict(gate, packet(2, NOW + 2), NOW + 2) == "admitted"


def test_a_sender_whose_numbers_went_back_is_heard_again():
    gate, later = open_gate(), NOW + 2 * MAX_SKEW_S + 1
    gate.admit(packet(2**60), NOW)
    assert verdict(gate, packet(1, later), later) == "admitted"


def test_a_member_that_talks_too_much_uses_up_only_its_own_allowance():
    gate = open_gate()
    assert [verdict(gate, packet(n)) for n in range(BURST + 1)] == ["admitted"] * BURST + ["too frequent"]
    assert verdict(gate, packet(seed=OTHER_SEED, worker=OTHER)) == "admitted"
    assert [verdict(gate, packet(n), NOW + 1) for n in range(100, 200)].count("admitted") == MESSAGES_PER_S


def test_a_peer_id_holds_its_key():
    assert key_of(peer_id_of(KEY)) == KEY
    assert key_of(b"\x12\x20" + KEY) is None


def test_a_member_is_absent_after_six_seconds_of_silence_and_present_when_it_speaks():
    table = PeerTable(allows_private=False)
    assert table.peer_status(100, listening_since=0) == PeerStatus()
    table.record(KEY, message(), 100)
    assert table.peer_status(105.99, 0) == PeerStatus(present={WORKER: Contact(KEY, "", PUBLIC)})
    assert table.peer_status(106, 0) == PeerStatus(absent={WORKER})
    table.record(KEY, message(gossip=MOVED, ipfs=PRIVATE), 107)
    assert table.peer_status(107, 0) == PeerStatus(present={WORKER: Contact(KEY, "", MOVED)})
    table.keep(MEMBERS[1:])
    assert table.peer_status(107, 0) == PeerStatus()


def test_a_node_that_was_deaf_calls_nobody_absent():
    table = PeerTable(allows_private=False)
    table.record(KEY, message(), 100)
    assert table.peer_status(205, listening_since=200) == PeerStatus()
    assert table.peer_status(206, listening_since=200).absent == {WORKER}


def test_only_a_new_announcement_or_a_goodbye_is_news():
    table = PeerTable(allows_private=False)
    said = [message(), message(solved=SOLVED), message(solved=SOLVED), message(solved=SOLVED, kind=MessageKind.GOODBYE)]
    assert [table.record(KEY, each, 100) for each in said] == [False, True, False, True]
    assert table.peer_status(100, 0) == PeerStatus(absent={WORKER}, solved={WORKER: SOLVED})


def open_book(members, allows_private=False):
    book = AddressBook(OTHER_KEY, allows_private, Random(0))
    book.allow(members)
    return book


def ever_picked(book):
    return {target.endpoint.multiaddress for _ in range(50) for target in book.pick(9, [], 0)}


@pytest.mark.parametrize("allows_private", [False, True])
def test_a_private_address_is_picked_only_if_allowed_wherever_it_came_from(allows_private):
    announced = open_book([Member(WORKER, Contact(KEY, "", PRIVATE))], allows_private)
    learnt = open_book([Member(WORKER, Contact(KEY))], allows_private)
    learnt.learn(WORKER, Contact(KEY, "", PRIVATE))
    assert ever_picked(announced) == ever_picked(learnt) == ({PRIVATE} if allows_private else set())


def test_a_squatters_address_does_not_hide_the_holders():
    book = open_book([MEMBERS[0], Member(OTHER, Contact(KEY, "", MOVED))])
    assert ever_picked(book) == {PUBLIC, MOVED}
    assert len(book.pick(9, [], 0)) == 1


def test_a_node_picks_neither_itself_nor_a_linked_peer_nor_a_former_member():
    book = open_book([MEMBERS[0], Member(OTHER, Contact(OTHER_KEY, "", MOVED))])
    assert book.pick(9, [KEY], 0) == []
    book.learn(WORKER, Contact(KEY, "", MOVED))
    book.allow([])
    assert ever_picked(book) == set()


def test_redials_back_off_to_a_limit_and_start_over_after_a_good_link():
    book, dialled_at = open_book(MEMBERS), []
    for now in range(300):
        for target in book.pick(1, [], now):
            dialled_at.append(now)
            book.ended(target, False, now)
    gaps = [later - earlier for earlier, later in pairwise(dialled_at)]
    assert gaps[0] == 1
    assert all(LAST_RETRY_S / 2 <= gap <= LAST_RETRY_S for gap in gaps[6:])
    book.ended(target, True, 300)
    assert book.pick(1, [], 301) == [target]
