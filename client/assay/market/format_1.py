"""Takes models and tokens out of a deployment of format 1, the contracts of the first release.

This is the only code that knows those contracts. It turns their events into today's, and leaves their rules to them: a
call is sent only if it succeeds in simulation. No call carries a pin, which they do not need.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from eth_account.signers.local import LocalAccount

from assay.chain import staking
from assay.chain.accounting import Accounting
from assay.chain.indexer import Indexer
from assay.chain.transactor import Confirm
from assay.market.claim_states import standing_claims
from assay.market.download import Download, JobResult, NotReadyError, download
from assay.market.job_status import JobSummary, results_of, summary_of
from assay.market.manifest import fetch_manifest
from assay.market.network_view import NetworkView
from assay.market.timeouts import await_manifests
from assay.util.amounts import show_tokens
from assay.util.errors import InputError
from assay.util.home import home
from assay.util.units import show_time
from assay_protocol import calls
from assay_protocol.apply_events import job_of
from assay_protocol.chain import Call, Chain, Event
from assay_protocol.claims import Address, ClaimId
from assay_protocol.contract_records import NOBODY, Attempt, AuditStage, Job, JobTerms, Seat, Status
from assay_protocol.deployment import ContractName
from assay_protocol.errors import ChainError, ExecutionError, RevertError
from assay_protocol.log_reader import LogReader
from assay_protocol.polling import attempts
from assay_protocol.snapshot import Snapshot
from assay_protocol.store import BUNDLE, FILE, Store

Say = Callable[[str], None]

_CATCH_UP_S, _POLL_S = 180.0, 0.25
_MAX_PASSES = 16
_PARTIES = "builder", "solver", "verifier", "challenger", "complainant"
_ENDINGS = {Status.LEASED: "expire", Status.CLAIMED: "settle", Status.DROPPED: "release"}
_TERMS = "plan rate tasks deadline audit_rate audit_segments min_verifiers window_s raises equity gate verifier_stake"
_TERMS += " referee clock_s audit_time_s keep_s bond guardian"
_ADDED_FIELDS: dict[str, dict[str, object]] = {
    "Leased": {"facts": 0},
    "Convicted": {"until": 0},
    "Claimed": {"sequence": 0},
    "Announced": {"figures": ()},
}
_ONCE_ENDED = " once job {} is closed and has settled"
_COSTS = (
    "leave out those that the contracts do not allow yet, and add those that these make possible. Anyone may make "
    "them. A missed lease or draw costs its solver the deposit, and a missed audit costs its verifier a fine"
)


class Format1Indexer(Indexer):
    """Keeps today's state and totals from those contracts' events, and beside them what only those contracts have."""

    def __init__(self, chain: Chain) -> None:
        super().__init__(chain)
        self._chain, self._reader = chain, LogReader(chain)
        self._forget()

    def sync(self, least: int = 0) -> None:
        """Reads up to the head, once the chain has the block `least`."""
        for _ in attempts(_CATCH_UP_S, _POLL_S):
            if (head := self._chain.rpc.head()).block.number >= least:
                break
        else:
            raise ChainError(f"block {least} has not come in {_CATCH_UP_S:g} s. Run this again as soon as it has")
        while self.state.block.number < head.block.number:
            if (found := self._reader.read(self.state.block, head)) is None:
                # The chain was reorganised.
                self._forget()
                head = self._chain.rpc.head()
                continue
            for event in found.events:
                self.take(event)
            self.state.block = found.last

    def take(self, event: Event) -> None:
        fields, number = event.fields, job_of(self.state, event) or 0
        self.events[event.name].append(fields)
        # Some are applied by hand below, and the snapshot must see that it has changed.
        self.state.events += 1
        self.parties[number] |= {fields[each] for each in _PARTIES if each in fields}
        match event.name:
            case "Enlisted":
                self.job(number).seats[fields["verifier"]] = Seat(self.job(number).terms)
                self.accounting.note(self.state, event)
            case "Seeded":
                self.state.attempts[ClaimId.unpack(fields["claim"])].claim.audit.stage = AuditStage.PENDING
            case "Adjourned":
                self.state.attempts[ClaimId.unpack(fields["claim"])].claim.audit.deadline = fields["deadline"]
            case "Demanded":
                self.hearings[number][fields["claim"]] = fields["deadline"]
            case "Decided":
                del self.hearings[number][fields["claim"]]
            case "Dropped":
                # Its pay went back to the job, as that of a forfeited claim does today.
                self.state.attempts[ClaimId.unpack(fields["claim"])].status = Status.DROPPED
                self.accounting.note(self.state, replace(event, name="Convicted", fields={**fields, "slashed": 0}))
            case "AuditClosed" if fields["paid"] != NOBODY:
                # The fee was paid at once.
                super().take(event)
                self.accounting.note(self.state, replace(event, name="FeeSettled", fields={**fields, "isPaid": True}))
            case "Posted":
                terms = JobTerms(**dict(zip(_TERMS.split(), fields["terms"], strict=True)))
                super().take(replace(event, fields={**fields, "terms": terms}))
            case _:
                super().take(replace(event, fields={**fields, **_ADDED_FIELDS.get(event.name, {})}))
        if event.name in ("Claimed", "Seeded"):
            self.last_seed_block = fields["seedBlock"]

    def _forget(self) -> None:
        self.state = Snapshot(self._chain.block(max(self._chain.deployment.first_block - 1, 0)))
        self.accounting, self.last_seed_block = Accounting(), 0
        self.events: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
        self.parties: dict[int, set[Address]] = defaultdict(set)
        self.hearings: dict[int, dict[int, int]] = defaultdict(dict)
        """For each job, the deadline of each claim's open hearing."""


def summaries(view: NetworkView, jobs: list[Job]) -> list[JobSummary]:
    """No node of this release serves these jobs, so their descriptions are first looked for in the builder's store."""
    indexer, store, found = view.indexer, view.ipfs_session.store, []
    assert isinstance(indexer, Format1Indexer)
    for job, fetched in zip(jobs, await_manifests(view, jobs), strict=True):
        is_here = job.manifest and job.privacy is None and store.find(FILE, job.manifest)
        summary = summary_of(indexer, job, fetch_manifest(store, job) if is_here else fetched)
        found.append(replace(summary, phase="disputed") if indexer.hearings[job.id] else summary)
    return found


def download_model(view: NetworkView, job: Job, out: Path, base: Path | None, say: Say) -> Download:
    """It also looks in the stores of this home's node, and of the nodes that its devnet ran."""
    store, state = view.ipfs_session.store.within(job.scope), view.indexer.state
    if not (claims := results_of(state, job, manifest := fetch_manifest(store, job))):
        raise NotReadyError(f"job {job.id} has no model, with {_progress(state, job)}")
    result, devnet = JobResult(job, manifest, claims), Path(os.environ.get("ASSAY_DEVNET") or home() / "devnet")
    for folder in (*home().glob("node/store"), *devnet.glob("nodes/*/node/store")):
        other = Store(folder, view.ipfs_session.ipfs, scope=job.scope)
        for root in result.roots:
            if not store.file_store.touch(root.hex()) and (shard := other.find(BUNDLE, root)) is not None:
                store.put(BUNDLE, shard)
    done = download(store, view.connection.chain.deployment, result, out, base, say)
    kept_until = show_time(min(each.settled_at or each.deadline for each in claims) + job.terms.keep_s)
    # That command is refused here.
    warnings = [each.partition(". `assay job verify`")[0] for each in done.warnings]
    return replace(done, kept_until=kept_until, warnings=warnings)


def _progress(state: Snapshot, job: Job) -> str:
    return f"{len(standing_claims(state, job))} of {job.terms.tasks} tasks done"


class _Step(NamedTuple):
    says: str
    call: Call
    after: int = 0
    """The last second at which it is too early."""
    needs: str = ""
    """What else it waits for."""


class Format1:
    """The calls that take tokens out of a deployment."""

    def __init__(self, chain: Chain, say: Say) -> None:
        self._chain, self._say, self._indexer = chain, say, Format1Indexer(chain)
        self._indexer.sync()

    def workers_of(self, owner: Address) -> list[Address]:
        return sorted(worker for employer, worker in self._indexer.state.accounts.workers if employer == owner)

    def cancel(self, account: LocalAccount, number: int, confirm: Confirm) -> tuple[int, int]:
        """Closes a job, and ends what is overdue in it. Returns the amounts withdrawn and still reserved."""
        owner, builder = Address(account.address), self._indexer.job(number).builder
        if builder in self._campaigns():
            raise InputError(f"job {number} is a campaign's. Its backers run `assay stake exit` and `assay withdraw`")
        if builder != owner:
            raise InputError(f"job {number} is {builder}'s, and this key is {owner}'s. Give its --keystore")

        def steps() -> Iterator[_Step]:
            if not (job := self._indexer.job(number)).closed:
                done = _progress(self._indexer.state, job)
                yield _Step(f"close job {number} for good, with {done}", Call("Market", "close", (number,)))
            yield from self._ending(job, {owner})
            if self._read("Vault", "credits", owner):
                yield _Step(f"withdraw all credit to {owner}", Call("Vault", "withdraw", (owner,)))

        before = self._read("Token", "balanceOf", owner)
        self._carry_out(account, steps, confirm, _COSTS, f"withdraw the refund to {owner}")
        return self._read("Token", "balanceOf", owner) - before, self._indexer.accounting.jobs[number].reserved

    def leave(self, account: LocalAccount, confirm: Confirm) -> None:
        """Frees all of an owner's tokens that can be freed now, in jobs, campaigns and deals."""
        self._carry_out(account, lambda: self._leaving(Address(account.address)), confirm, _COSTS)

    def collect(self, account: LocalAccount, to: Address, confirm: Confirm) -> None:
        """Takes what shares, campaigns, deals and bonus pools owe an owner. The vault's credit is not its part."""
        self._carry_out(account, lambda: self._collecting(Address(account.address), to), confirm)

    def remaining(self, owner: Address) -> Iterator[str]:
        """Says where else an owner has tokens than in its wallet, free stake and credit, and how it gets them."""
        names = self._names_of(owner)
        for job in self._jobs_of(owner):
            own, book = self._attempts_of(job), self._indexer.accounting.jobs[job.id]
            audits = [each.claim.audit for each in own if each.was_claimed]
            counts = {
                "seats": len(job.seats.keys() & names),
                "leases and claims": sum(each.status in _ENDINGS and each.solver in names for each in own),
                "attestations": sum(each.stage is AuditStage.ATTESTED and each.verifier in names for each in audits),
                "open disputes and hearings": len(self._disputes_of(job)) + len(self._indexer.hearings[job.id]),
                "tokens of escrow": show_tokens(book.left + book.reserved) if job.builder in names else 0,
            }
            if holds := ", ".join(f"{name}: {count}" for name, count in counts.items() if str(count) != "0"):
                times = [each.after for each in self._ending(job, names) if each.after >= self._now]
                when = f" after {show_time(min(times))}" if times else ""
                closing = f", or `assay job cancel {job.id}`" if job.builder == owner and not job.closed else ""
                yield f"Job {job.id} still has {holds}. Run `assay stake exit`{when}{closing}"
        for step in self._collecting(owner, owner):
            when = f" after {show_time(step.after)}" if step.after >= self._now else ""
            yield f"`assay withdraw` will {step.says}{when}{step.needs}"
        for deal, terms in self._deals_of(owner).items():
            if staked := sum(self._chain.read(Call("Vault", "stakes", (deal,)))[:3]):
                remedy = "`assay withdraw` frees it as its work ends" if terms.endsAt else "`assay stake exit` ends it"
                yield f"Deal {deal} still has {show_tokens(staked)} tokens at stake. {remedy}"
        for campaign, pledge in self._pledges_of(owner).items():
            if self._read("Campaign", "phase", at=campaign) == 0:
                remedy = "`assay stake exit` takes it back, unless the campaign has closed and may yet be launched"
                yield f"Campaign {self._campaigns()[campaign]} has a pledge of {show_tokens(pledge)} tokens. {remedy}"
        for seal in (each for each in self._indexer.events["Sealed"] if each["owner"] in names):
            if bond := self._read("Disputes", "seals", seal["owner"], seal["digest"]).bond:
                remedy = "Only the node that sealed it can use it, so run that with release 1 within 7 days of the seal"
                yield f"A challenge has a sealed bond of {show_tokens(bond)} tokens. {remedy}"

    def _ending(self, job: Job, names: set[Address]) -> Iterator[_Step]:
        """Yields the calls by which anyone may end what is overdue in a job, each before those that it allows."""

        def step(says: str, after: int, call: Call) -> _Step:
            return _Step(f"{says} in job {job.id}", call, after)

        if not job.closed:
            yield step("refund the overdue escrow", job.terms.deadline, Call("Market", "close", (job.id,)))
        for dispute, deadline in self._disputes_of(job).items():
            yield step("end a dispute whose time is up", deadline, Call("Disputes", "finish", (dispute,)))
        for claim, deadline in self._indexer.hearings[job.id].items():
            dismissal = Call("Hearings", "dismiss", (claim,))
            yield step("dismiss a hearing whose time is up", deadline, dismissal)
        freed = {each["claim"] for each in self._indexer.events["StakeFreed"]}
        for each in self._attempts_of(job):
            audit, is_claimed = each.claim.audit if each.was_claimed else None, each.status is Status.CLAIMED
            if audit and audit.stage is AuditStage.PENDING and is_claimed:
                yield step("draw an audit", 0, Call("Audits", "draw", (each.id.packed,)))
            elif audit and audit.stage is AuditStage.DRAWN and is_claimed:
                yield step("end a missed audit", audit.deadline, calls.redraw(each.id))
            elif audit and audit.stage is not AuditStage.CLOSED:
                after = audit.deadline if audit.stage is AuditStage.ATTESTED else 0
                yield step("conclude an audit", after, calls.conclude(each.id))
            if ending := _ENDINGS.get(each.status):
                call = Call("Market", ending, (each.id.packed, tuple(edge.packed for edge in each.edges)))
                yield step(f"{call.function} a {'claim' if audit else 'missed lease'}", each.deadline, call)
            if audit and ending and each.solver in names and each.id.packed not in freed:
                yield step("free a claim's stake", each.deadline, Call("Market", "freeStake", (each.id.packed,)))
        for owner in job.seats.keys() & names:
            yield step("vacate a seat", 0, Call("Audits", "vacate", (job.id, owner)))

    def _leaving(self, owner: Address) -> Iterator[_Step]:
        for campaign in self._pledges_of(owner):
            name, number = f"campaign {self._campaigns()[campaign]}", self._read("Campaign", "job", at=campaign)
            if not number:
                yield _Step(f"take back the pledge to {name}", Call("Campaign", "unpledge", (owner,), campaign))
            elif number in (jobs := self._indexer.state.jobs) and not jobs[number].closed:
                yield _Step(f"close the finished job of {name}", Call("Campaign", "close", (), campaign))
        names = self._names_of(owner)
        for job in self._jobs_of(owner):
            yield from self._ending(job, names)
        for deal, terms in self._deals_of(owner).items():
            if not terms.endsAt:
                yield _Step(f"give notice to end deal {deal}", Call("Backings", "giveNotice", (deal,)))
            yield from self._winding_down(deal, terms)

    def _winding_down(self, deal: Address, terms: Any) -> Iterator[_Step]:
        """That call succeeds even when it can do nothing, so this says when it can."""
        stake = self._read("Vault", "stakes", deal)
        if terms.hasEnded:
            after = stake.exitAt - 1 if stake.exiting else 0
        else:
            is_idle = not stake.locked and terms.limit == terms.returned + stake.free + stake.exiting
            after = 0 if is_idle else terms.endsAt - 1
        if terms.endsAt and (not terms.hasEnded or stake.exiting or stake.free):
            yield _Step(f"wind down deal {deal}", Call("Backings", "windDown", (deal,)), after)

    def _collecting(self, owner: Address, to: Address) -> Iterator[_Step]:
        def taking(amount: int, source: str, call: Call, after: int = 0, job: int = 0) -> Iterator[_Step]:
            needs = _ONCE_ENDED.format(job) if job else ""
            if amount:
                yield _Step(f"take {show_tokens(amount)} {source}", call, after, needs)

        deals, pledges = self._deals_of(owner), self._pledges_of(owner)
        for pool, job in ((each["pool"], each["named"]) for each in self._indexer.events["BonusPromised"]):
            for solver in self._indexer.parties[job] & {owner, *deals}:
                owed = self._read("Bonuses", "owed", pool, job, solver)
                call = Call("Bonuses", "pay", (pool, job, solver))
                yield from taking(owed, f"tokens of bonus from pool {pool}", call, job=job)
            if pool in self._pools_of(owner) and not self._read("Bonuses", "grants", pool, job).isFinal:
                says = f"return job {job}'s unearned bonus to pool {pool}"
                yield _Step(says, Call("Bonuses", "finalise", (pool, job)), needs=_ONCE_ENDED.format(job))
        for pool in self._pools_of(owner):
            held, call = self._read("Bonuses", "pools", pool), Call("Bonuses", "reclaim", (pool, to))
            yield from taking(held.free, f"tokens back from bonus pool {pool}", call, held.endsAt - 1)
        for campaign, number in self._campaigns().items():
            if campaign in pledges or self._indexer.events["CampaignStarted"][number - 1]["organiser"] == owner:
                owed = sum(self._chain.read(Call("Campaign", "sharesOwed", (owner,), campaign)))
                call = Call("Campaign", "claimShares", (owner,), campaign)
                yield from taking(owed, f"shares from campaign {number}", call)
                owed = self._read("Campaign", "refundOf", owner, at=campaign)
                call = Call("Campaign", "refund", (to,), campaign)
                yield from taking(owed, f"tokens of refund from campaign {number}", call)
        for job, shares in ((each["job"], each["shares"]) for each in self._indexer.events["SharesOpened"]):
            for deal in self._indexer.parties[job] & deals.keys():
                owed = self._read("Backings", "sharesDue", deal, job, owner)
                call = Call("Backings", "takeShares", (deal, job, owner))
                yield from taking(owed, f"shares of job {job} from deal {deal}", call)
            owed = self._read("Shares", "claimable", owner, at=shares)
            yield from taking(owed, f"shares of job {job}", Call("Shares", "claim", (owner, owed), shares))
            source = f"tokens of revenue from the shares of job {job}"
            owed = self._read("Shares", "revenueOf", owner, at=shares)
            yield from taking(owed, source, Call("Shares", "withdraw", (to,), shares), job=job)
            if (campaign := self._indexer.job(job).builder) in pledges:
                owed = self._read("Shares", "revenueOf", campaign, at=shares)
                call = Call("Campaign", "gatherRevenue", (), campaign)
                yield from taking(owed, f"{source}, for its campaign", call, job=job)
        for deal, terms in deals.items():
            yield from self._winding_down(deal, terms)
            position = self._read("Backings", "positionOf", deal)
            owed = position.toSponsor if owner == terms.sponsor else position.toOperator
            yield from taking(owed, f"tokens from deal {deal}", Call("Backings", "withdraw", (deal, to)))

    def _carry_out(
        self, account: LocalAccount, steps: Callable[[], Iterator[_Step]], confirm: Confirm, *notes: str
    ) -> None:
        """Asks once, and sends steps until the contracts allow no more."""
        owner, has_asked = Address(account.address), False
        for _ in range(_MAX_PASSES):
            self._await_seeds(steps)
            due, mined = [each for each in steps() if each.after < self._now], 0
            for step in (each for each in due if self._succeeds(owner, each.call)):
                if not has_asked:
                    lines = staking.describe(self._chain, owner, [staking.TransactionStep(x.says, x.call) for x in due])
                    *listed, fees = (x if n == 1 else f"{x} ({n} times)" for x, n in Counter(lines).items())
                    confirm([*listed, *notes, fees])
                    has_asked = True
                try:
                    mined = self._chain.send(account, step.call).block
                except RevertError:
                    # Somebody else has got there first.
                    continue
                self._say(f"Done: {step.says}")
            if not mined:
                return
            self._indexer.sync(mined)

    def _await_seeds(self, steps: Callable[[], Iterator[_Step]]) -> None:
        """An audit is drawn from a block to come, and costs its solver the deposit unless that is within 256 more."""
        if any(each.call.function == "draw" for each in steps()):
            self._indexer.sync(self._indexer.last_seed_block + 1)

    def _succeeds(self, owner: Address, call: Call) -> bool:
        try:
            self._chain.request("eth_call", {**self._chain.encode(call), "from": owner}, "latest")
        except ExecutionError:
            return False
        return True

    # An owner's parts

    def _names_of(self, owner: Address) -> set[Address]:
        """The owner, and the deals and campaigns that hold tokens for it."""
        return {owner, *self._deals_of(owner), *self._pledges_of(owner)}

    def _jobs_of(self, owner: Address) -> list[Job]:
        """The jobs that hold an owner's tokens, or that its bonus pools and shares wait for."""
        names, pools = self._names_of(owner), self._pools_of(owner)
        awaited = {each["named"] for each in self._indexer.events["BonusPromised"] if each["pool"] in pools}
        opened = self._indexer.events["SharesOpened"]
        awaited |= {each["job"] for each in opened if self._read("Shares", "revenueOf", owner, at=each["shares"])}
        jobs, parties = self._indexer.state.jobs, self._indexer.parties
        return [job for number, job in jobs.items() if parties[number] & names or number in awaited]

    def _deals_of(self, owner: Address) -> dict[Address, Any]:
        offers = (each for each in self._indexer.events["Offered"] if owner in (each["sponsor"], each["operator"]))
        deals = {each["deal"]: self._read("Backings", "dealOf", each["deal"]) for each in offers}
        return {deal: terms for deal, terms in deals.items() if terms.sponsor == owner or terms.worker != NOBODY}

    def _campaigns(self) -> dict[Address, int]:
        return {each["campaign"]: each["number"] for each in self._indexer.events["CampaignStarted"]}

    def _pledges_of(self, owner: Address) -> dict[Address, int]:
        pledges = {each: self._read("Campaign", "backers", owner, at=each).pledge for each in self._campaigns()}
        return {campaign: pledge for campaign, pledge in pledges.items() if pledge}

    def _pools_of(self, owner: Address) -> list[int]:
        return [each["pool"] for each in self._indexer.events["PoolCreated"] if each["funder"] == owner]

    # Reading

    @property
    def _now(self) -> int:
        return self._indexer.state.now

    def _attempts_of(self, job: Job) -> list[Attempt]:
        """In the order of their leases, so a parent comes before its children."""
        return self._indexer.accounting.jobs[job.id].attempts

    def _disputes_of(self, job: Job) -> dict[int, int]:
        return {each.id: each.deadline for each in self._indexer.state.open_disputes() if each.claim.job == job.id}

    def _read(self, contract: ContractName, function: str, *arguments: Any, at: Address | None = None) -> Any:
        """Gives a function's results, or the fields of its one struct, the names that the ABI has for them."""
        if not isinstance(values := self._chain.read(Call(contract, function, arguments, at)), list | tuple):
            return values
        abi = self._chain.deployment.contracts[contract].abi
        outputs = next(each["outputs"] for each in abi if each.get("name") == function)
        names = (each["name"] for each in outputs[0].get("components", outputs))
        return SimpleNamespace(**dict(zip(names, values, strict=True)))
