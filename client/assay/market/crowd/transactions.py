"""Sends the transactions of a campaign's organiser and backers.

Each function decides what to send from the chain's state, so it is safe to run again.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from assay.chain import staking
from assay.chain.ipfs_session import IpfsSession
from assay.chain.staking import TransactionStep
from assay.chain.transactor import Transactor
from assay.market.crowd.campaigns import Campaign, CampaignPhase, CampaignReader, Charter
from assay.market.crowd.charters import charter_for, differences
from assay.market.job_transactions import REFUND_RACES, refunding_steps
from assay.market.posting import announce_steps, publish_and_post
from assay.market.submit_checks import check_price_named
from assay.util.amounts import round_tokens, show_tokens
from assay.util.errors import InputError
from assay.util.units import show_duration, show_time
from assay_protocol.chain import Call
from assay_protocol.errors import RevertError

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob

_START_GAS, _LAUNCH_GAS, _PAYOUT_GAS = 700_000, 900_000, 300_000


def start(
    transactor: Transactor,
    reader: CampaignReader,
    prepared: "PreparedJob",
    ipfs: IpfsSession,
    raising_s: int,
    goal: int | None,
    public: str,
) -> tuple[int, bool]:
    """Returns the campaign's number, and whether this call started it."""
    check_price_named(prepared.compiled.job.payment.names_price, transactor.symbol, "payment.price")
    charter = charter_for(transactor.chain, prepared, transactor.owner)
    if goal is not None and not charter.goal <= goal < 1 << 128:
        escrow = show_tokens(charter.goal, transactor.symbol)
        raise InputError(f"--goal: the job's escrow is {escrow}. Give that or more, or leave it out")
    charter = charter._replace(goal=transactor.chain.deployment.round_up(goal or charter.goal))
    transactor.catch_up()
    if found := _find_started(transactor, reader, charter):
        transactor.say(f"This is campaign {found.number}, which closes at {show_time(found.charter.closes_at)}")
        prepared.publish(ipfs.store)
        transactor.carry_out(announce_steps(transactor, ipfs, found.address))
        return found.number, False

    raises = f"raises {show_tokens(charter.goal, transactor.symbol)} for {show_duration(raising_s)}"
    starting = TransactionStep(
        f"start a campaign that {raises}, on terms that never change", Call("Campaigns", "start"), 0, _START_GAS
    )
    announcing = TransactionStep(f"tell nodes to fetch the data from {ipfs.address}", starting.action)

    def start_call(catalogue: str) -> Call:
        whole = charter._replace(closes_at=transactor.indexer.state.now + raising_s, cid=catalogue.encode())
        return Call("Campaigns", "start", (whole,))

    started, is_new = publish_and_post(
        transactor,
        shown=[starting, announcing],
        notes=[public],
        publish=lambda: prepared.publish(ipfs.store),
        call_for=start_call,
        find=lambda: _find_started(transactor, reader, charter),
        if_lost="the chain has lost the campaign's start. Run the command again",
    )
    transactor.send(announce_steps(transactor, ipfs, started.address))
    return started.number, is_new


def pledge(
    transactor: Transactor, reader: CampaignReader, number: int, total: int, risks: Callable[[Campaign], list[str]]
) -> None:
    """`risks` returns the notes for the user, or raises an error if the campaign is not safe to back."""
    campaign, total = _read_latest(transactor, reader, number), transactor.chain.deployment.round_up(total)
    if (held := reader.holding(campaign, transactor.owner).pledge) >= total:
        lower = f". To lower it, first run `assay crowd leave {number}`" if held > total else ""
        transactor.say(
            f"You have pledged {show_tokens(held, transactor.symbol)} already, so nothing more is paid{lower}"
        )
        return
    if not (amount := min(total - held, campaign.shortfall)) and held:
        transactor.say(f"The goal is met, so your pledge stays at {show_tokens(held, transactor.symbol)}")
        return
    if not amount or campaign.phase is not CampaignPhase.OPEN:
        raise InputError(f"campaign {number} takes no more pledges. See `assay crowd show {number}`")
    says = f"pledge {show_tokens(amount, transactor.symbol)} to campaign {number}"
    if held:
        says += f", beside your {show_tokens(held, transactor.symbol)}"
    if amount == campaign.shortfall:
        says += ", which is all that it lacks"
    steps = [
        *staking.approving(transactor.chain, transactor.owner, amount, campaign.address),
        TransactionStep(
            f"{says}. Once anyone launches it, they cannot be taken back",
            campaign.call("pledge", held + amount),
            amount,
        ),
    ]
    transactor.ask(steps, *risks(campaign))
    try:
        transactor.send(steps)
    except RevertError as error:
        if error.name not in ("NothingToPledge", "WrongPhase"):
            raise
        # It is no failure if a pledge from an earlier run has been mined meanwhile.
        if reader.holding(_read_latest(transactor, reader, number), transactor.owner).pledge == held:
            raise InputError(f"campaign {number} has filled or closed meanwhile. Nothing was pledged") from error


def leave(transactor: Transactor, reader: CampaignReader, number: int) -> int:
    """Takes the pledge back, and returns its amount."""
    campaign = _read_latest(transactor, reader, number)
    if campaign.phase is CampaignPhase.FAILED:
        return collect(transactor, reader, number)[0]
    if not (held := reader.holding(campaign, transactor.owner).pledge):
        return 0
    if campaign.phase is CampaignPhase.OPEN:
        if campaign.block.time >= campaign.charter.closes_at:
            final = f"campaign {number} met its goal and has closed, so its pledges are final"
            raise InputError(f"{final}. They come back if nobody launches it: see `assay crowd show {number}`")
        step = TransactionStep(
            f"take back your pledge of {show_tokens(held, transactor.symbol)}",
            campaign.call("unpledge", transactor.owner),
        )
        transactor.ask([step])
        if transactor.send([step], "WrongPhase"):
            return held
        return leave(transactor, reader, number)
    raise InputError(f"campaign {number} is job {campaign.job} now. `assay crowd collect {number}` takes what is due")


def launch(transactor: Transactor, reader: CampaignReader, number: int, risks: Callable[[Campaign], list[str]]) -> None:
    campaign = _read_latest(transactor, reader, number)
    if campaign.phase is CampaignPhase.OPEN and not campaign.shortfall:
        pledged = round_tokens(campaign.pledged, transactor.symbol)
        says = f"post campaign {number}'s job, with its backers' {pledged} in escrow"
        transactor.ask([step := TransactionStep(says, campaign.call("launch"), 0, _LAUNCH_GAS)], *risks(campaign))
        transactor.send([step], "WrongPhase", "GoalNotMet")
        campaign = _read_latest(transactor, reader, number)
    if campaign.phase is CampaignPhase.FAILED:
        raise InputError(f"campaign {number} has failed. `assay crowd collect {number}` returns a pledge")
    if campaign.phase is CampaignPhase.OPEN:
        lack = show_tokens(campaign.shortfall, transactor.symbol)
        raise InputError(f"campaign {number} lacks {lack}. Launch it once that is pledged")


def collect(transactor: Transactor, reader: CampaignReader, number: int) -> tuple[int, int]:
    """Returns the tokens and the shares that it took. Run again, it takes what has come since."""
    campaign = _read_latest(transactor, reader, number)
    if campaign.phase is CampaignPhase.OPEN:
        raise InputError(f"campaign {number} has not launched. `assay crowd leave {number}` takes a pledge back")
    freeing, held = _freeing_steps(transactor, campaign), reader.holding(campaign, transactor.owner)
    refund = TransactionStep(
        f"take your refund, to {transactor.owner}", campaign.call("refund", transactor.owner), 0, _PAYOUT_GAS
    )
    mint = TransactionStep(
        f"mint your shares, to {transactor.owner}", campaign.call("claimShares", transactor.owner), 0, _PAYOUT_GAS
    )
    is_due = held.refundable > 0 or (bool(freeing) and held.pledge > 0)
    minting = [mint] if held.shares_owed else []
    refunding = [refund] if is_due else []
    if not (steps := [*freeing, *minting, *refunding]):
        return 0, 0
    transactor.ask(steps)
    transactor.send(freeing, *REFUND_RACES)
    due = reader.holding(_read_latest(transactor, reader, number), transactor.owner)
    transactor.send([*minting, *refunding] if due.refundable else minting)
    after = reader.holding(_read_latest(transactor, reader, number), transactor.owner)
    return after.refunded - held.refunded, due.shares_owed if minting else 0


def _freeing_steps(transactor: Transactor, campaign: Campaign) -> list[TransactionStep]:
    """Returns the calls that anyone may make to bring tokens back to the campaign."""
    if campaign.phase is not CampaignPhase.LAUNCHED:
        return []
    steps = refunding_steps(transactor, job := transactor.indexer.job(campaign.job))
    if job.closed:
        shares = transactor.chain.read(Call("Models", "sharesOf", (job.id,)))
        is_finished = transactor.chain.read(Call("Market", "isFinished", (job.id,)))
        if is_finished and transactor.chain.read(Call("Shares", "revenueOf", (campaign.address,), at=shares)):
            steps.append(
                TransactionStep("gather revenue that the model holds for the campaign", campaign.call("gatherRevenue"))
            )
    elif not job.is_open(transactor.indexer.state.now):
        steps.append(
            TransactionStep(f"close job {job.id}, whose deadline has passed", Call("Market", "close", (job.id,)))
        )
    return steps


def _read_latest(transactor: Transactor, reader: CampaignReader, number: int) -> Campaign:
    transactor.catch_up()
    return reader.campaign(number)


def _find_started(transactor: Transactor, reader: CampaignReader, charter: Charter) -> Campaign | None:
    """Returns this key's campaign for the same job, unless it has ended with no model."""
    state = transactor.indexer.state
    for each in map(reader.campaign, reader.numbers(transactor.owner)):
        job = state.jobs.get(each.job)
        is_alive = (job.is_open(state.now) or job.is_complete) if job else each.phase is CampaignPhase.OPEN
        if is_alive and each.charter.goal == charter.goal and not differences(each.charter, charter):
            return each
    return None
