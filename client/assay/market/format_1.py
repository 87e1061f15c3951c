"""Takes models and tokens out of a deployment of format 1, the contracts of the first release.

This is the only code that knows those contracts. It reads them through the ABIs in their deployment file, and leaves
their rules to them: a call is sent only if it succeeds in simulation. No call carries a pin, which they do not need.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from eth_account.signers.local import LocalAccount

from assay.chain import staking
from assay.chain.ipfs_session import IpfsSession
from assay.chain.transactor import Confirm
from assay.market.download import Download, ModelFiles, NotReadyError, write_model
from assay.market.federation.lane_status import LaneSummary
from assay.market.job_status import JobSummary, Phase
from assay.market.manifest import FILE, Manifest, read_manifest
from assay.market.shares.terms import ShareTerms
from assay.models.private_mark import mark
from assay.util.amounts import as_amount, show_tokens
from assay.util.errors import InputError
from assay.util.home import home
from assay.util.units import show_time
from assay.util.validation import Money
from assay_engine.errors import MalformedError
from assay_engine.merkle import Root
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address
from assay_protocol.deployment import ContractName
from assay_protocol.errors import ChainError, ExecutionError, RevertError
from assay_protocol.ipfs import Cid
from assay_protocol.job_keys import Keyholder
from assay_protocol.log_reader import LogReader
from assay_protocol.peer_addresses import Contact
from assay_protocol.polling import attempts
from assay_protocol.privacy import NoKeyError, Scope
from assay_protocol.store import BUNDLE, Store

Say = Callable[[str], None]

_NOBODY = Address("0x" + "00" * 20)
_WHOLE = 10_000
_CURRENT, _STALE, _VOID = range(3)
_CAN_FALL = ("Claimed", "Dropped")
_NAMES_S, _CATCH_UP_S, _POLL_S = 3.0, 180.0, 0.25
_MAX_PASSES = 16
_COSTS = (
    "leave out those that the contracts do not allow yet, and add those that these make possible. Anyone may make "
    "them. A missed lease or draw costs its solver the deposit, and a missed audit costs its verifier a fine"
)


@dataclass
class _Attempt:
    lease: Mapping[str, Any]
    deadline: int
    status: str = "Leased"
    """This and `audit` are the names of the events that last changed them."""
    audit: str = ""
    standing: int = _CURRENT
    claim: Mapping[str, Any] = field(default_factory=dict)
    verifier: Address = _NOBODY
    audit_deadline: int = 0
    was_attested: bool = False
    is_stake_freed: bool = False
    held: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Its pay and its audit's fee while they are reserved: the part from the escrow, and that from the repair fund."""


@dataclass
class _Job:
    number: int
    builder: Address
    terms: Any
    posted_at: int
    catalogue: Cid
    manifest: Root | None
    is_private: bool
    funded: int = 0
    spent: int = 0
    refunded: int = 0
    repairs: int = 0
    closing: Mapping[str, Any] | None = None
    shares: ShareTerms | None = None
    commitment: bytes = b""
    envelopes: dict[Address, bytes] = field(default_factory=dict)
    lanes: list[LaneSummary] = field(default_factory=list)
    attempts: dict[int, _Attempt] = field(default_factory=dict)
    """By claim, in the order of their leases, so a parent comes before its children."""
    claimed_tasks: set[int] = field(default_factory=set)
    seats: set[Address] = field(default_factory=set)
    disputes: dict[int, int] = field(default_factory=dict)
    """The deadline of each that is open."""
    hearings: dict[int, int] = field(default_factory=dict)
    parties: set[Address] = field(default_factory=set)
    convicted: set[Address] = field(default_factory=set)

    @property
    def reserved(self) -> int:
        return sum(own for each in self.attempts.values() for own, _ in each.held.values())

    @property
    def left(self) -> int:
        return self.funded - self.spent - self.refunded - self.reserved

    @property
    def latest(self) -> dict[int, _Attempt]:
        return {_task_of(claim): each for claim, each in self.attempts.items()}

    def results(self) -> dict[int, _Attempt]:
        """Each task's claim, less those built on a fallen one, even if nobody has had them reviewed yet."""
        for each in (each for each in self.attempts.values() if each.status in _CAN_FALL):
            for edge in each.lease["edges"]:
                parent, is_optional, is_tolerant = self.attempts[edge >> 2], edge & 2, edge & 1
                is_wrong = parent.status == "Convicted" or parent.standing == _VOID
                if is_wrong and not is_optional:
                    each.standing = _VOID
                elif (is_wrong or parent.standing == _STALE) and not is_tolerant:
                    each.standing = max(each.standing, _STALE)
        latest = self.latest.items()
        return {task: x for task, x in latest if x.status in ("Claimed", "Settled") and x.standing == _CURRENT}


class _Step(NamedTuple):
    says: str
    call: Call
    after: int = 0
    """The last second at which it is too early."""
    needs: str = ""
    """What else it waits for."""


class Format1:
    """A deployment's jobs as its events show them, and the calls that take tokens out of it."""

    def __init__(self, chain: Chain, say: Say) -> None:
        self._chain, self._say, self._reader = chain, say, LogReader(chain)
        self._forget()
        self._sync()

    # Jobs and models

    def summaries(self, ipfs: IpfsSession, builder: Address | None, guardian: Address | None) -> list[JobSummary]:
        """Returns the latest first. A job's name is None if its description has not come in a few seconds."""
        latest = reversed(self._jobs.values())
        jobs = [each for each in latest if builder in (None, each.builder) and guardian in (None, each.terms.guardian)]

        def name_of(job: _Job) -> str | None:
            is_here = job.manifest and ipfs.store.find(FILE, job.manifest)
            return None if job.is_private else _manifest_of(job, ipfs.store if is_here else ipfs.previews).name

        self._dial(ipfs, jobs)
        pool = ThreadPoolExecutor(4)
        come = wait(fetches := [pool.submit(name_of, each) for each in jobs], _NAMES_S).done
        pool.shutdown(wait=False, cancel_futures=True)
        names = (each.result() if each in come and not each.exception() else None for each in fetches)
        return list(map(self._summary, jobs, names))

    def latest_job(self, builder: Address) -> int:
        if not (own := [each.number for each in self._jobs.values() if each.builder == builder]):
            raise InputError(f"{builder} has posted no job here. Name a number")
        return own[-1]

    def plan_of(self, number: int) -> Root:
        return Root(self._job(number).terms.plan)

    def download(
        self,
        number: int,
        ipfs: IpfsSession,
        account: Callable[[], LocalAccount],
        out: Path,
        base: Path | None,
    ) -> Download:
        """No node of this release serves these jobs, so what this machine's nodes left in their stores is used too."""
        job, deployment = self._job(number), self._chain.deployment
        scope = self._scope_of(job, account()) if job.is_private else None
        self._dial(ipfs, [job])
        manifest, results = _manifest_of(job, store := ipfs.store.within(scope)), job.results()
        if any(task not in results for task, _ in manifest.model):
            raise NotReadyError(f"job {number} has no model, with {len(results)} of {job.terms.tasks} tasks done")
        claims = [(results[task], output) for task, output in manifest.model]
        if any(output >= len(each.claim["outputs"]) for each, output in claims):
            raise MalformedError(f"job {number}'s description names an output that its last task lacks")
        shards = [(each.claim["outputs"][output], Cid(_text(each.claim["cid"]))) for each, output in claims]
        for other in (Store(each, ipfs.ipfs, scope=scope) for each in _node_stores()):
            for root, _ in shards:
                if not store.file_store.touch(root.hex()) and (shard := other.find(BUNDLE, root)) is not None:
                    store.put(BUNDLE, shard)

        last, latest = max((each for each, _ in claims), key=lambda each: each.claim["time"]), job.latest
        is_settled = all(each.status == "Settled" for each, _ in claims)
        provenance = {
            "job": number,
            "chain_id": deployment.chain_id,
            "market": deployment.address("Market"),
            "builder": job.builder,
            "plan_root": f"0x{job.terms.plan.hex()}",
            "tasks": job.terms.tasks,
            "solvers": len({each.lease["solver"] for each in latest.values()}),
            "audit_rate": job.terms.auditRate / _WHOLE,
            "audited_tasks": sum(each.was_attested for each in latest.values()),
            "convicted_accounts": len(job.convicted),
            "trained_at": show_time(last.claim["time"]),
            "is_settled": is_settled,
            "catalogue": _text(last.claim["cid"]),
            **mark(job.is_private),
        }
        leases = ((task, each.lease) for task, each in sorted(latest.items()))
        lacked = {task: [at for at in range(len(x["inputs"])) if not x["presence"] >> at & 1] for task, x in leases}
        absences = {task: places for task, places in lacked.items() if places}
        files = ModelFiles(number, manifest, job.catalogue, scope)
        root, warnings = write_model(
            store, files, shards, provenance, job.shares, job.lanes, absences, out, base, self._say
        )
        if not is_settled:
            warnings.insert(0, "Its claims have not settled, so a challenge could still change the model")
        until = None if is_settled else show_time(last.deadline)
        kept_until = show_time(min(each.deadline for each, _ in claims) + job.terms.keep)
        return Download(number, out, root, files.size_bytes, is_settled, until, kept_until, warnings)

    def workers_of(self, owner: Address) -> list[Address]:
        allowed = {each["worker"]: each["allowed"] for each in self._events["WorkerSet"] if each["owner"] == owner}
        return sorted(worker for worker in allowed if allowed[worker])

    # Tokens

    def cancel(self, account: LocalAccount, number: int, confirm: Confirm) -> tuple[int, int]:
        """Closes a job, and ends what is overdue in it. Returns the amounts withdrawn and still reserved."""
        owner, builder = Address(account.address), self._job(number).builder
        if builder in self._campaigns():
            raise InputError(f"job {number} is a campaign's. Its backers run `assay stake exit` and `assay withdraw`")
        if builder != owner:
            raise InputError(f"job {number} is {builder}'s, and this key is {owner}'s. Give its --keystore")

        def steps() -> Iterator[_Step]:
            if not (job := self._job(number)).closing:
                done = f"{len(job.results())} of {job.terms.tasks} tasks done"
                yield _Step(f"close job {number} for good, with {done}", Call("Market", "close", (number,)))
            yield from self._ending(job, {owner})
            if self._read("Vault", "credits", owner):
                yield _Step(f"withdraw all credit to {owner}", Call("Vault", "withdraw", (owner,)))

        before = self._read("Token", "balanceOf", owner)
        self._carry_out(account, steps, confirm, _COSTS, f"withdraw the refund to {owner}")
        return self._read("Token", "balanceOf", owner) - before, self._job(number).reserved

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
            own = [each for each in job.attempts.values() if each.lease["solver"] in names]
            counts = {
                "seats": len(job.seats & names),
                "leases and claims": sum(each.status in ("Leased", *_CAN_FALL) for each in own),
                "attestations": sum(x.audit == "Attested" and x.verifier in names for x in job.attempts.values()),
                "open disputes and hearings": len(job.disputes) + len(job.hearings),
                "tokens of escrow": show_tokens(job.left + job.reserved) if job.builder in names else 0,
            }
            if holds := ", ".join(f"{name}: {count}" for name, count in counts.items() if str(count) != "0"):
                times = [each.after for each in self._ending(job, names) if each.after >= self._block.time]
                when = f" after {show_time(min(times))}" if times else ""
                closing = f", or `assay job cancel {job.number}`" if job.builder == owner and not job.closing else ""
                yield f"Job {job.number} still has {holds}. Run `assay stake exit`{when}{closing}"
        for step in self._collecting(owner, owner):
            when = f" after {show_time(step.after)}" if step.after >= self._block.time else ""
            yield f"`assay withdraw` will {step.says}{when}{step.needs}"
        for deal, terms in self._deals_of(owner).items():
            if staked := sum(self._chain.read(Call("Vault", "stakes", (deal,)))[:3]):
                remedy = "`assay withdraw` frees it as its work ends" if terms.endsAt else "`assay stake exit` ends it"
                yield f"Deal {deal} still has {show_tokens(staked)} tokens at stake. {remedy}"
        for campaign, pledge in self._pledges_of(owner).items():
            if self._read("Campaign", "phase", at=campaign) == 0:
                remedy = "`assay stake exit` takes it back, unless the campaign has closed and may yet be launched"
                yield f"Campaign {self._campaigns()[campaign]} has a pledge of {show_tokens(pledge)} tokens. {remedy}"
        for seal in (each for each in self._events["Sealed"] if each["owner"] in names):
            if bond := self._read("Disputes", "seals", seal["owner"], seal["digest"]).bond:
                remedy = "Only the node that sealed it can use it, so run that with release 1 within 7 days of the seal"
                yield f"A challenge has a sealed bond of {show_tokens(bond)} tokens. {remedy}"

    def _ending(self, job: _Job, names: set[Address]) -> Iterator[_Step]:
        """Yields the calls by which anyone may end what is overdue in a job, each before those that it allows."""

        def step(says: str, after: int, contract: ContractName, function: str, *arguments: Any) -> _Step:
            return _Step(f"{says} in job {job.number}", Call(contract, function, arguments), after)

        if not job.closing:
            yield step("refund the overdue escrow", job.terms.deadline, "Market", "close", job.number)
        for dispute, deadline in job.disputes.items():
            yield step("end a dispute whose time is up", deadline, "Disputes", "finish", dispute)
        for claim, deadline in job.hearings.items():
            yield step("dismiss a hearing whose time is up", deadline, "Hearings", "dismiss", claim)
        for claim, each in job.attempts.items():
            if each.audit == "Seeded" and each.status == "Claimed":
                yield step("draw an audit", 0, "Audits", "draw", claim)
            elif each.audit == "Drawn" and each.status == "Claimed":
                yield step("end a missed audit", each.audit_deadline, "Audits", "redraw", claim)
            elif each.audit in ("Seeded", "Drawn", "Attested"):
                after = each.audit_deadline if each.audit == "Attested" else 0
                yield step("conclude an audit", after, "Audits", "conclude", claim)
            endings = {"Leased": "expire", "Claimed": "settle", "Dropped": "release"}
            if function := endings.get(each.status):
                says = f"{function} a {'claim' if each.claim else 'missed lease'}"
                yield step(says, each.deadline, "Market", function, claim, each.lease["edges"])
            if each.status in _CAN_FALL and each.lease["solver"] in names and not each.is_stake_freed:
                yield step("free a claim's stake", each.deadline, "Market", "freeStake", claim)
        for owner in job.seats & names:
            yield step("vacate a seat", 0, "Audits", "vacate", job.number, owner)

    def _leaving(self, owner: Address) -> Iterator[_Step]:
        for campaign in self._pledges_of(owner):
            name, number = f"campaign {self._campaigns()[campaign]}", self._read("Campaign", "job", at=campaign)
            if not number:
                yield _Step(f"take back the pledge to {name}", Call("Campaign", "unpledge", (owner,), campaign))
            elif number in self._jobs and not self._jobs[number].closing:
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
            needs = f" once job {job} is closed and has settled" if job else ""
            if amount:
                yield _Step(f"take {show_tokens(amount)} {source}", call, after, needs)

        deals, pledges = self._deals_of(owner), self._pledges_of(owner)
        for pool, job in ((each["pool"], each["named"]) for each in self._events["BonusPromised"]):
            for solver in self._jobs[job].parties & {owner, *deals}:
                owed, call = (
                    self._read("Bonuses", "owed", pool, job, solver),
                    Call("Bonuses", "pay", (pool, job, solver)),
                )
                yield from taking(owed, f"tokens of bonus from pool {pool}", call, job=job)
            if pool in self._pools_of(owner) and not self._read("Bonuses", "grants", pool, job).isFinal:
                says, call = (
                    f"return job {job}'s unearned bonus to pool {pool}",
                    Call("Bonuses", "finalise", (pool, job)),
                )
                yield _Step(says, call, needs=f" once job {job} is closed and has settled")
        for pool in self._pools_of(owner):
            held, call = self._read("Bonuses", "pools", pool), Call("Bonuses", "reclaim", (pool, to))
            yield from taking(held.free, f"tokens back from bonus pool {pool}", call, held.endsAt - 1)
        for campaign, number in self._campaigns().items():
            if campaign in pledges or self._events["CampaignStarted"][number - 1]["organiser"] == owner:
                owed = sum(self._chain.read(Call("Campaign", "sharesOwed", (owner,), campaign)))
                call = Call("Campaign", "claimShares", (owner,), campaign)
                yield from taking(owed, f"shares from campaign {number}", call)
                owed, call = (
                    self._read("Campaign", "refundOf", owner, at=campaign),
                    Call("Campaign", "refund", (to,), campaign),
                )
                yield from taking(owed, f"tokens of refund from campaign {number}", call)
        for job, shares in ((each["job"], each["shares"]) for each in self._events["SharesOpened"]):
            for deal in self._jobs[job].parties & deals.keys():
                owed = self._read("Backings", "sharesDue", deal, job, owner)
                call = Call("Backings", "takeShares", (deal, job, owner))
                yield from taking(owed, f"shares of job {job} from deal {deal}", call)
            owed = self._read("Shares", "claimable", owner, at=shares)
            yield from taking(owed, f"shares of job {job}", Call("Shares", "claim", (owner, owed), shares))
            source = f"tokens of revenue from the shares of job {job}"
            owed = self._read("Shares", "revenueOf", owner, at=shares)
            yield from taking(owed, source, Call("Shares", "withdraw", (to,), shares), job=job)
            if (campaign := self._jobs[job].builder) in pledges:
                owed = self._read("Shares", "revenueOf", campaign, at=shares)
                yield from taking(
                    owed, f"{source}, for its campaign", Call("Campaign", "gatherRevenue", (), campaign), job=job
                )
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
            due, mined = [each for each in steps() if each.after < self._block.time], 0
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
            self._sync(mined)

    def _await_seeds(self, steps: Callable[[], Iterator[_Step]]) -> None:
        """An audit is drawn from a block to come, and costs its solver the deposit unless that is within 256 more."""
        if any(each.call.function == "draw" for each in steps()):
            self._sync(self._last_seed_block + 1)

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

    def _jobs_of(self, owner: Address) -> list[_Job]:
        """The jobs that hold an owner's tokens, or that its bonus pools and shares wait for."""
        names, pools = self._names_of(owner), self._pools_of(owner)
        awaited = {each["named"] for each in self._events["BonusPromised"] if each["pool"] in pools}
        opened = self._events["SharesOpened"]
        awaited |= {each["job"] for each in opened if self._read("Shares", "revenueOf", owner, at=each["shares"])}
        return [each for each in self._jobs.values() if each.parties & names or each.number in awaited]

    def _deals_of(self, owner: Address) -> dict[Address, Any]:
        offers = (each for each in self._events["Offered"] if owner in (each["sponsor"], each["operator"]))
        deals = {each["deal"]: self._read("Backings", "dealOf", each["deal"]) for each in offers}
        return {deal: terms for deal, terms in deals.items() if terms.sponsor == owner or terms.worker != _NOBODY}

    def _campaigns(self) -> dict[Address, int]:
        return {each["campaign"]: each["number"] for each in self._events["CampaignStarted"]}

    def _pledges_of(self, owner: Address) -> dict[Address, int]:
        pledges = {each: self._read("Campaign", "backers", owner, at=each).pledge for each in self._campaigns()}
        return {campaign: pledge for campaign, pledge in pledges.items() if pledge}

    def _pools_of(self, owner: Address) -> list[int]:
        return [each["pool"] for each in self._events["PoolCreated"] if each["funder"] == owner]

    # Reading

    def _job(self, number: int) -> _Job:
        if number not in self._jobs:
            raise InputError(f"this network has no job {number}. See `assay job list`")
        return self._jobs[number]

    def _summary(self, job: _Job, name: str | None) -> JobSummary:
        results, terms, width = job.results(), job.terms, len(job.lanes) + 1
        merges = (each for each in results if each % width == width - 1)
        forgone = sum(task not in results for each in merges for task in range(each - width + 1, each))
        settled = sum(each.status == "Settled" for each in results.values())
        closer = job.closing["by"] if job.closing and job.closing["isEarly"] else None
        leases = (each for each in job.attempts.values() if each.status == "Leased")
        phases: dict[Phase, object] = {
            "finished": settled == terms.tasks - forgone,
            "disputed": job.disputes or job.hearings,
            "settling": len(results) == terms.tasks - forgone,
            "expired": self._block.time > terms.deadline and not closer,
            "halted": closer == terms.guardian,
            "cancelled": closer,
            "training": any(each.deadline >= self._block.time for each in leases),
        }
        return JobSummary(
            job=job.number,
            name=name,
            builder=job.builder,
            campaign=self._campaigns().get(job.builder),
            guardian=None if terms.guardian == _NOBODY else terms.guardian,
            halted_by=closer if closer == terms.guardian else None,
            is_private=job.is_private,
            shares=job.shares,
            lanes=job.lanes,
            phase=next((phase for phase, holds in phases.items() if holds), "waiting"),
            tasks=terms.tasks,
            done=len(results),
            settled=settled,
            forgone=forgone,
            price=as_amount(terms.rate),
            money=Money(*map(as_amount, (job.funded, job.spent, job.reserved, job.left, job.refunded))),
            posted_at=show_time(job.posted_at),
        )

    def _scope_of(self, job: _Job, account: LocalAccount) -> Scope:
        holder = Keyholder(account, self._chain.deployment)
        envelope = job.envelopes.get(holder.address)
        keys = (
            holder.derive(b"job" + job.terms.plan + job.terms.deadline.to_bytes(8)),
            envelope and holder.open(envelope),
        )
        for key in keys:
            if key and holder.commitment(job.number, key) == job.commitment:
                return Scope(job.commitment, key)
        raise NoKeyError(f"job {job.number} is private, and has not given {holder.address} its key. Use another key")

    def _dial(self, ipfs: IpfsSession, jobs: Iterable[_Job]) -> None:
        contacts: dict[Address, dict[Address, Contact]] = defaultdict(dict)
        for each in self._events["Announced"]:
            contacts[each["owner"]][each["worker"]] = Contact(each["gossipKey"], _text(each["ipfs"]), "")
        parties = []
        for job in jobs:
            solvers = [(each.lease["solver"], each.lease["worker"]) for each in reversed(job.attempts.values())]
            parties += [(job.builder, job.builder), *solvers, *((each, _NOBODY) for each in job.parties)]
        ipfs.dial(parties, contacts)

    def _read(self, contract: ContractName, function: str, *arguments: Any, at: Address | None = None) -> Any:
        values = self._chain.read(Call(contract, function, arguments, at))
        return self._named(contract, function, values) if isinstance(values, list | tuple) else values

    def _named(self, contract: ContractName, function: str, values: Iterable[Any]) -> Any:
        """Gives a function's results, or the fields of its one struct, the names that the ABI has for them."""
        abi = self._chain.deployment.contracts[contract].abi
        outputs = next(each["outputs"] for each in abi if each.get("name") == function)
        names = (each["name"] for each in outputs[0].get("components", outputs))
        return SimpleNamespace(**dict(zip(names, values, strict=True)))

    def _forget(self) -> None:
        self._block = self._chain.block(max(self._chain.deployment.first_block - 1, 0))
        self._jobs: dict[int, _Job] = {}
        self._disputes: dict[int, Mapping[str, Any]] = {}
        self._events: dict[str, list[Mapping[str, Any]]] = defaultdict(list)
        """Those that are not about a claim or a dispute, by name."""
        self._last_seed_block = 0

    def _sync(self, least: int = 0) -> None:
        """Reads up to the head, once the chain has that block."""
        for _ in attempts(_CATCH_UP_S, _POLL_S):
            if (head := self._chain.rpc.head()).block.number >= least:
                break
        else:
            raise ChainError(f"block {least} has not come in {_CATCH_UP_S:g} s. Run this again as soon as it has")
        while self._block.number < head.block.number:
            if (found := self._reader.read(self._block, head)) is None:
                # The chain was reorganised.
                self._forget()
                head = self._chain.rpc.head()
                continue
            for event in found.events:
                self._take(event.name, event.fields)
            self._block = found.last

    def _take(self, name: str, fields: Mapping[str, Any]) -> None:
        if name == "Posted":
            catalogue, _, root = _text(fields["cid"]).partition("#")
            manifest = Root(bytes.fromhex(root)) if re.fullmatch("[0-9a-f]{64}", root) else None
            terms, cid = self._named("Market", "termsOf", fields["terms"]), Cid(catalogue.removeprefix("sealed:"))
            shares = ShareTerms(terms.equity / _WHOLE, 0, 0) if terms.equity else None
            self._jobs[fields["job"]] = _Job(
                fields["job"], fields["builder"], terms, fields["time"], cid, manifest, cid != catalogue, shares=shares
            )
        if "dispute" in fields:
            fields = {**self._disputes.setdefault(fields["dispute"], fields), **fields}
        if "claim" not in fields:
            self._events[name].append(fields)
        if job := self._jobs.get(fields["claim"] >> 64 if "claim" in fields else fields.get("job", 0)):
            job.parties |= {
                fields[x] for x in ("builder", "solver", "verifier", "challenger", "complainant") if x in fields
            }
            (_take_for_claim if "claim" in fields else _take_for_job)(job, name, fields)
        if name in ("Claimed", "Seeded"):
            self._last_seed_block = fields["seedBlock"]


def _take_for_job(job: _Job, name: str, fields: Mapping[str, Any]) -> None:
    match name:
        case "Funded":
            job.funded += fields["amount"]
        case "Raised":
            job.terms.rate = fields["rate"]
        case "Closed":
            job.closing, job.refunded = fields, fields["refund"]
        case "Enlisted":
            job.seats.add(fields["verifier"])
        case "Vacated":
            job.seats.remove(fields["verifier"])
        case "KeyCommitted":
            job.commitment = fields["commitment"]
        case "KeyDelivered":
            job.envelopes[fields["holder"]] = fields["box"]
        case "SharesOpened":
            parts = job.terms.equity, fields["royalty"], fields["founder"]
            job.shares = ShareTerms(parts[0] / _WHOLE, parts[1] / _WHOLE, parts[2] / _WHOLE, fields["shares"])
        case "LaneFormed" if job.is_private:
            data, readers = f"0x{fields['data'].hex()}", list(fields["readers"])
            job.lanes.append(LaneSummary(fields["lane"] + 1, fields["holder"], data, readers, [], bool(readers)))
        case "LaneAccepted" if job.is_private:
            accepted = job.lanes[fields["lane"]].accepted
            accepted[:] = sorted({*accepted, fields["reader"]})


def _take_for_claim(job: _Job, name: str, fields: Mapping[str, Any]) -> None:
    claim = fields["claim"]
    attempt = job.attempts.setdefault(claim, _Attempt(fields, fields.get("deadline", 0)))

    def unreserve(part: str, is_paid: bool = False) -> None:
        own, repairs = attempt.held.pop(part, (0, 0))
        if is_paid:
            job.spent += own
        elif job.closing:
            job.refunded += own
        else:
            job.repairs += repairs

    match name:
        case "Leased":
            *_, fee, pay = fields["amounts"]
            for part, amount in (("pay", pay), ("fee", fee)):
                repairs = min(job.repairs, amount) if _task_of(claim) in job.claimed_tasks else 0
                attempt.held[part], job.repairs = (amount - repairs, repairs), job.repairs - repairs
        case "Claimed":
            attempt.status, attempt.audit, attempt.claim, attempt.deadline = name, "Seeded", fields, fields["deadline"]
            job.claimed_tasks.add(_task_of(claim))
        case "Extended":
            attempt.deadline = fields["deadline"]
        case "Demoted":
            attempt.standing = fields["standing"]
        case "StakeFreed":
            attempt.is_stake_freed = True
        case "Settled" | "Expired" | "Dropped" | "Released" | "Convicted":
            attempt.status, attempt.deadline = name, fields.get("time", attempt.deadline)
            unreserve("pay", is_paid=name == "Settled")
            job.repairs += fields.get("slashed", 0) // 4
            if name == "Expired":
                unreserve("fee")
        case "Seeded" | "Drawn" | "Attested":
            attempt.audit, attempt.audit_deadline = name, fields.get("deadline", 0)
            attempt.verifier = fields.get("verifier", attempt.verifier)
            attempt.was_attested |= name == "Attested"
        case "Adjourned":
            attempt.audit_deadline = fields["deadline"]
        case "AuditClosed":
            attempt.audit = name
            unreserve("fee", is_paid=fields["paid"] != _NOBODY)
        case "Demanded":
            job.hearings[claim] = fields["deadline"]
        case "Decided":
            del job.hearings[claim]
        case "Moved":
            job.disputes[fields["dispute"]] = fields["deadline"]
        case "Ended":
            job.disputes.pop(fields["dispute"], None)
            # The defender was wrong, or late.
            if fields["outcome"] in (1, 3):
                job.convicted.add(fields["defender"])


def _node_stores() -> list[Path]:
    """The stores of this home's node, and of the nodes that its devnet ran."""
    devnet = Path(os.environ.get("ASSAY_DEVNET") or home() / "devnet")
    return [*home().glob("node/store"), *devnet.glob("nodes/*/node/store")]


def _manifest_of(job: _Job, store: Store) -> Manifest:
    return read_manifest(store, job.number, job.manifest, job.catalogue, job.terms.tasks)


def _task_of(claim: int) -> int:
    return claim >> 32 & 0xFFFFFFFF


def _text(raw: bytes) -> str:
    return raw[:256].decode("ascii", "replace")
