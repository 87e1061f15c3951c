"""Which jobs a node considers, and in what order, when most of them are junk."""

from dataclasses import replace

import pytest

from assay.market import job_terms
from assay_node.decision_inputs import CROWDED, UNBOUND, View
from assay_node.job_fetch import FetchJob, JobOutline
from assay_node.job_ranking import IDLE_S, SMALL_PLACES, SMALL_TASKS
from assay_node.risk_policy import Policy
from assay_node.service.peers import wanted_peers
from assay_node.worker_requests import CheckJob
from assay_protocol.chain_types import Block
from assay_protocol.contract_records import NOBODY, Binding, Job, Seat
from assay_protocol.peer_addresses import Contact
from assay_protocol.plan import MAX_LEAVES
from assay_protocol.snapshot import Snapshot
from assay_protocol.task import Input, Origin
from helpers.small_plans import long_task

RATE, NOW, ME = 10**18, 10**6, "0x" + "11" * 20
STAKE = 10**6 * RATE
BUILDER = long_task(steps=3, width=4, chain=1)
PLAN = BUILDER.plan()
TERMS = job_terms.draft_terms(BUILDER, PLAN, RATE, job_terms.FULL_REPLAY, 0)
OUTLINE = JobOutline(1000, PLAN.work, PLAN.tasks[0])
ESCROW = 2 * RATE * PLAN.work
JUNK = SMALL_PLACES + 50


class Board:
    """Posted jobs, and the replies that a node's workers would give about them."""

    def __init__(self):
        self.state = Snapshot(Block(1, bytes(32), NOW))
        self.state.accounts.staked[ME] = STAKE
        self.replies, self.failed, self.asked = {}, set(), []

    def post(self, outline=OUTLINE, funded=ESCROW, age_s=0, **terms):
        number = len(self.state.jobs) + 1
        terms = TERMS._replace(plan=number.to_bytes(32), deadline=2 * NOW, **terms)
        job = self.state.jobs[number] = Job(number, f"0x{number:040x}", terms, NOW - age_s, "catalogue", funded)
        if outline:
            self.replies |= {FetchJob.of(job): outline, CheckJob.of(job): PLAN}
        return job

    def junk(self, **options):
        """Each promises more pay and holds a larger escrow than a good job."""
        return [self.post(**{"rate": 2 * RATE, "funded": 100 * ESCROW} | options) for _ in range(JUNK)]

    def get(self, request):
        self.asked.append(request)
        return self.peek(request)

    def peek(self, request):
        return None if request in self.failed else self.replies.get(request)

    def has_failed(self, request):
        return request in self.failed

    def view(self, now=NOW):
        state = replace(self.state, block=Block(1, bytes(32), now))
        return View(state, ME, ME, {NOBODY}, Policy(), self, lambda: STAKE, b"secret")


@pytest.fixture
def board():
    return Board()


def test_jobs_that_cannot_be_fetched_are_all_asked_for_and_take_no_place(board):
    before, good, after = board.junk(outline=None), board.post(), board.junk(outline=None)
    assert board.view().open_jobs() == [(good, PLAN)]
    assert board.asked == [*map(FetchJob.of, [*before, *after]), CheckJob.of(good)]


def test_pay_earns_a_place_and_an_escrow_does_not(board):
    rich, good = board.junk(rate=RATE), board.post(rate=RATE + 1)
    view = board.view()
    assert view.shortlist == [good, *rich[: SMALL_PLACES - 1]]
    assert view.open_jobs()[0][0] is good
    assert view.declined[rich[-1].id] == CROWDED


@pytest.mark.parametrize(
    "junk",
    [
        {"min_verifiers": 2},
        {"funded": 1},
        {"outline": replace(OUTLINE, first=replace(OUTLINE.first, exposure=STAKE // RATE))},
        {"age_s": IDLE_S + 1},
    ],
    ids=["too few stakers", "too little escrow", "too much stake", "idle"],
)
def test_a_job_that_nobody_leases_ranks_after_one_that_pays_less(board, junk):
    _, good, _ = board.junk(**junk), board.post(), board.junk(**junk)
    assert board.view().shortlist[0] is good


def test_a_job_is_left_out_until_its_first_input_is_bound(board):
    job = board.post(replace(OUTLINE, first=replace(OUTLINE.first, inputs=(Input(Origin.BOUND, source=7),))))
    view = board.view()
    assert (view.shortlist, view.declined) == ([], {job.id: UNBOUND})
    job.bindings[7] = Binding(bytes(32), NOW, "catalogue")
    assert board.view().shortlist == [job]


def test_idle_jobs_take_turns(board):
    jobs = [*board.junk(), board.post()]
    considered = {job.id for turn in range(2, 12) for job in board.view(NOW + turn * IDLE_S).shortlist}
    assert considered == {job.id for job in jobs}


def test_a_job_that_failed_its_check_holds_no_place_and_is_checked_again_last(board):
    junk, good = board.junk(), board.post()
    board.failed = set(map(CheckJob.of, junk))
    assert board.view().open_jobs() == [(good, PLAN)]
    assert [each for each in board.asked if isinstance(each, CheckJob)] == [*map(CheckJob.of, [good, *junk])]


def test_huge_plans_neither_take_a_small_jobs_place_nor_delay_its_check(board):
    huge, good = board.junk(outline=replace(OUTLINE, size_bytes=1 << 28), tasks=MAX_LEAVES), board.post()
    board.view().open_jobs()
    assert [each for each in board.asked if isinstance(each, CheckJob)] == [*map(CheckJob.of, [good, huge[0]])]


def test_small_jobs_do_not_take_a_large_ones_place(board):
    _, large = board.junk(tasks=SMALL_TASKS), board.post(tasks=MAX_LEAVES)
    assert large in board.view().shortlist


def test_jobs_that_the_node_is_in_need_no_fetch_and_take_no_place(board):
    joined, good = board.junk(outline=None), board.post()
    for job in joined:
        job.seats[ME] = Seat(job.terms)
    assert board.view().shortlist == [*joined, good]
    assert not board.asked


def test_the_builder_of_every_job_that_is_being_fetched_is_dialled(board):
    jobs = board.junk(outline=None)
    for job in jobs:
        address = f"/ip4/127.0.0.1/tcp/{job.id}/p2p/{'Q' * 40}"
        board.state.accounts.contacts[job.builder] = {job.builder: Contact(ipfs=address)}
    wanted = wanted_peers(board.view(), {}, True, set(map(FetchJob.of, jobs[:200])))
    assert [each.owner for each in wanted] == [job.builder for job in jobs[:200]]
