"""An organiser's and a backer's transactions. Each is planned from the chain's state, so it may be run again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from assay.chain import staking
from assay.chain.ipfs_session import IpfsSession
from assay.chain.staking import StakingStep
from assay.chain.transactor import Transactor
from assay.market.crowd.campaigns import Campaign, CampaignPhase, CampaignReader, Charter
from assay.market.crowd.charters import charter_for, differences
from assay.util.amounts import round_tokens, show_tokens
from assay.util.durations import show_duration, show_time
from assay.util.errors import InputError
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import Status
from assay_protocol.errors import RevertError
from assay_protocol.peer_addresses import Contact

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob

_START_GAS, _LAUNCH_GAS, _PAYOUT_GAS = 700_000, 900_000, 300_000
_STORING_GAS, _CHECKING_GAS = 7_000, 16_000
"""For each task that holds a part of the model."""


@dataclass(frozen=True)
class CrowdPurse(Transactor):
    board: CampaignReader

    def start(
        self, order: "PreparedJob", ipfs_session: IpfsSession, raising_s: int, goal: int | None, public: str
    ) -> tuple[int, bool]:
        """The campaign's number, and whether this call started it."""
        charter = charter_for(self.chain, order, self.owner)
        if goal is not None and not charter.goal <= goal < 1 << 128:
            raise InputError(
                f"--goal: the job's escrow is {show_tokens(charter.goal)}. Give that or more, or leave it out"
            )
        charter = charter._replace(goal=goal or charter.goal)
        self.catch_up()
        if found := self._started(charter):
            self.say(f"This is campaign {found.number}, which closes at {show_time(found.charter.closes_at)}")
            order.publish(ipfs_session.store)
            self.carry_out(self._announcing_for(found, ipfs_session))
            return found.number, False

        raises = f"raises {show_tokens(charter.goal)} tokens for {show_duration(raising_s)}"
        gas = _START_GAS + _STORING_GAS * len(charter.results)
        starting = StakingStep(
            f"start a campaign that {raises}, on terms that never change", Call("Campaigns", "start"), 0, gas
        )
        self.ask(
            [starting, StakingStep(f"tell nodes to fetch the data from {ipfs_session.address}", starting.action)],
            public,
        )
        self.say("Publishing the plan and the data")
        cid = order.publish(ipfs_session.store).encode()

        def start() -> Call:
            whole = charter._replace(closes_at=self.indexer.state.now + raising_s, cid=cid)
            return Call("Campaigns", "start", (whole,))

        lost = "the chain has lost the campaign's start. Run the command again"
        started, is_new = self.send_once(start, lambda: self._started(charter), lost)
        self.send(self._announcing_for(started, ipfs_session))
        return started.number, is_new

    def pledge(self, number: int, total: int, risks: Callable[[Campaign], list[str]]) -> None:
        """`risks` raises an error for a campaign that should get nothing."""
        campaign = self._campaign(number)
        if (held := self.board.holding(campaign, self.owner).pledge) >= total:
            lower = f". To lower it, first run `assay crowd leave {number}`" * (held > total)
            self.say(f"You have pledged {show_tokens(held)} tokens already, so nothing more is paid{lower}")
            return
        if not (amount := min(total - held, campaign.room)) and held:
            self.say(f"The goal is met, so your pledge stays at {show_tokens(held)} tokens")
            return
        if not amount or campaign.phase is not CampaignPhase.OPEN:
            raise InputError(f"campaign {number} takes no more pledges. See `assay crowd show {number}`")
        says = f"pledge {show_tokens(amount)} tokens to campaign {number}"
        says += f", beside your {show_tokens(held)}" * (held > 0) + ", which is all that it lacks" * (
            amount == campaign.room
        )
        steps = [
            *staking.approving(self.chain, self.owner, amount, campaign.address),
            StakingStep(
                f"{says}. Once anyone launches it, they cannot be taken back",
                campaign.call("pledge", held + amount),
                amount,
            ),
        ]
        self.ask(steps, *risks(campaign))
        try:
            self.send(steps)
        except RevertError as error:
            if error.name not in ("NothingToPledge", "WrongPhase"):
                raise
            # Unless a pledge from an earlier run has surfaced.
            if self.board.holding(self._campaign(number), self.owner).pledge == held:
                raise InputError(f"campaign {number} has filled or closed meanwhile. Nothing was pledged") from error

    def leave(self, number: int) -> int:
        """Returns what came back."""
        campaign = self._campaign(number)
        if campaign.phase is CampaignPhase.FAILED:
            return self.collect(number)[0]
        if not (held := self.board.holding(campaign, self.owner).pledge):
            return 0
        if campaign.phase is CampaignPhase.OPEN:
            if campaign.block.time >= campaign.charter.closes_at:
                final = f"campaign {number} met its goal and has closed, so its pledges are final"
                raise InputError(f"{final}. They come back if nobody launches it: see `assay crowd show {number}`")
            step = StakingStep(
                f"take back your pledge of {show_tokens(held)} tokens", campaign.call("unpledge", self.owner)
            )
            self.ask([step])
            if self.send([step], "WrongPhase"):
                return held
            return self.leave(number)
        raise InputError(
            f"campaign {number} is job {campaign.job} now. `assay crowd collect {number}` takes what is due"
        )

    def launch(self, number: int, risks: Callable[[Campaign], list[str]]) -> None:
        campaign = self._campaign(number)
        if campaign.phase is CampaignPhase.OPEN and not campaign.room:
            says = f"post campaign {number}'s job, with its backers' {round_tokens(campaign.pledged)} tokens in escrow"
            self.ask([step := StakingStep(says, campaign.call("launch"), 0, _LAUNCH_GAS)], *risks(campaign))
            self.send([step], "WrongPhase", "GoalNotMet")
            campaign = self._campaign(number)
        if campaign.phase is CampaignPhase.FAILED:
            raise InputError(f"campaign {number} has failed. `assay crowd collect {number}` returns a pledge")
        if campaign.phase is CampaignPhase.OPEN:
            raise InputError(
                f"campaign {number} lacks {show_tokens(campaign.room)} tokens. Launch it once they are pledged"
            )

    def collect(self, number: int) -> tuple[int, int]:
        """Returns the tokens and the shares that it took. Run again, it takes what has come since."""
        campaign = self._campaign(number)
        if campaign.phase is CampaignPhase.OPEN:
            raise InputError(f"campaign {number} has not launched. `assay crowd leave {number}` takes a pledge back")
        freeing, held = self._freeing(campaign), self.board.holding(campaign, self.owner)
        refund = StakingStep(f"take your refund, to {self.owner}", campaign.call("refund", self.owner), 0, _PAYOUT_GAS)
        mint = StakingStep(
            f"mint your shares, to {self.owner}", campaign.call("claimShares", self.owner), 0, _PAYOUT_GAS
        )
        is_due = held.refundable > 0 or (bool(freeing) and held.pledge > 0)
        if not (steps := [*freeing, *[mint] * (held.shares_owed > 0), *[refund] * is_due]):
            return 0, 0
        self.ask(steps)
        # A node or another backer may have got there first.
        self.send(freeing, "WrongStatus", "JobNotOpen")
        due = self.board.holding(self._campaign(number), self.owner)
        taken = [*[mint] * (mint in steps), *[refund] * (is_due and due.refundable > 0)]
        self.send(taken)
        after = self.board.holding(self._campaign(number), self.owner)
        return after.refunded - held.refunded, due.shares_owed * (mint in taken)

    def _freeing(self, campaign: Campaign) -> list[StakingStep]:
        """The calls that anyone may make, and that bring tokens back to the campaign."""
        if campaign.phase is not CampaignPhase.LAUNCHED:
            return []
        job, results = self.indexer.job(campaign.job), campaign.charter.results
        steps = self.expiring(job)
        last = (job.latest.get(task) for task in results)
        if job.closed:
            shares = self.chain.read(Call("Models", "sharesOf", (job.id,)))
            is_finished = self.chain.read(Call("Market", "isFinished", (job.id,)))
            if is_finished and self.chain.read(Call("Shares", "revenueOf", (campaign.address,), at=shares)):
                steps.append(
                    StakingStep("gather revenue that the model holds for the campaign", campaign.call("gatherRevenue"))
                )
        elif not job.is_open(self.indexer.state.now):
            steps.append(
                StakingStep(f"close job {job.id}, whose deadline has passed", Call("Market", "close", (job.id,)))
            )
        elif all(each and each.stands and each.status is Status.SETTLED for each in last):
            gas = _PAYOUT_GAS + _CHECKING_GAS * len(results)
            steps.append(StakingStep(f"close job {job.id}, whose model is final", campaign.call("close"), 0, gas))
        return steps

    def _campaign(self, number: int) -> Campaign:
        self.catch_up()
        return self.board.campaign(number)

    def _started(self, charter: Charter) -> Campaign | None:
        """This key's campaign for that very job, unless it has ended with no model."""
        state = self.indexer.state
        for each in map(self.board.campaign, self.board.numbers(self.owner)):
            job = state.jobs.get(each.job)
            is_alive = (job.is_open(state.now) or job.is_complete) if job else each.phase is CampaignPhase.OPEN
            if is_alive and each.charter.goal == charter.goal and not differences(each.charter, charter):
                return each
        return None

    def _announcing_for(self, campaign: Campaign, ipfs_session: IpfsSession) -> list[StakingStep]:
        contact = Contact(ipfs=ipfs_session.address or "")
        if self.indexer.state.accounts.contacts.get(campaign.address, {}).get(self.owner) == contact:
            return []
        return [
            StakingStep(f"tell nodes to fetch the data from {contact.ipfs}", calls.announce(campaign.address, contact))
        ]
