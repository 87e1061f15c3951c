"""Publishes a plan and posts it on the chain. Training jobs, inference and campaigns all post through here.

What to send is decided from the chain's state, so a command that is run again pays only once.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from assay.chain import staking
from assay.chain.ipfs_session import IpfsSession
from assay.chain.staking import TransactionStep
from assay.chain.transactor import Transactor
from assay.market import job_terms
from assay.market.quote import POST_GAS
from assay.util.amounts import show_tokens
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import Address
from assay_protocol.contract_records import Job, JobTerms
from assay_protocol.peer_addresses import Contact
from assay_protocol.plan import Plan

T = TypeVar("T")


def post_job(
    transactor: Transactor,
    terms: JobTerms,
    escrow: int,
    *,
    announcing: Sequence[TransactionStep],
    notes: Sequence[str],
    cost: str,
    publish: Callable[[], str],
    find: Callable[[], Job | None],
) -> tuple[Job, bool]:
    """Pays the escrow and posts the job. Returns the job, and whether this call posted it."""
    says = f"put {show_tokens(escrow, transactor.symbol)} in escrow. {cost}"
    return publish_and_post(
        transactor,
        before=[*announcing, *staking.approving(transactor.chain, transactor.owner, escrow)],
        shown=[TransactionStep(says, Call("Market", "post"), escrow, POST_GAS)],
        notes=notes,
        publish=publish,
        call_for=lambda catalogue: job_terms.post_call(terms, escrow, catalogue),
        find=find,
        if_lost="the chain has lost the job's post. Run the command again: it pays only once",
    )


def publish_and_post(
    transactor: Transactor,
    *,
    before: Sequence[TransactionStep] = (),
    shown: Sequence[TransactionStep],
    notes: Sequence[str],
    publish: Callable[[], str],
    call_for: Callable[[str], Call],
    find: Callable[[], T | None],
    if_lost: str,
) -> tuple[T, bool]:
    """Asks the user, publishes to IPFS, sends `before`, and then posts at most once.

    The post names the catalogue that `publish` returns, so it cannot be built until the user has agreed. `shown`
    stands for it in the question. Returns what `find` finds on the chain, and whether this call posted it.
    """
    transactor.ask([*before, *shown], *notes)
    transactor.say("Publishing the plan and the data")
    catalogue = publish()
    transactor.send(before)
    return transactor.send_once(lambda: call_for(catalogue), find, if_lost)


def announce_steps(transactor: Transactor, ipfs: IpfsSession, builder: Address) -> list[TransactionStep]:
    """Tells nodes where the builder's data is served, unless the chain has that address. A campaign is a builder."""
    contact = transactor.indexer.state.accounts.contacts.get(builder, {}).get(transactor.owner, Contact())
    if contact.ipfs == (address := ipfs.address):
        return []
    call = calls.announce(builder, replace(contact, ipfs=address or ""))
    return [TransactionStep(f"tell nodes to fetch the data from {address}", call)]


def own_jobs_of(transactor: Transactor, plan: Plan) -> list[Job]:
    """Returns this key's jobs of that plan, the latest first."""
    jobs = reversed(transactor.indexer.state.jobs.values())
    return [each for each in jobs if (each.builder, each.terms.plan) == (transactor.owner, plan.root)]


def find_posted(transactor: Transactor, plan: Plan, after: int, is_private: bool = False) -> Job | None:
    """Returns this key's latest open or complete job of that plan, among those numbered above `after`.

    A private job and a public one are different jobs, even if they have the same plan.
    """
    now = transactor.indexer.state.now
    same = (each for each in own_jobs_of(transactor, plan) if (each.privacy is not None) == is_private)
    return next((job for job in same if job.id > after and (job.is_open(now) or job.is_complete)), None)


def warn_of_other_terms(transactor: Transactor, job: Job, rate: int, audits: tuple[int, int, int]) -> None:
    """Warns if a job that was posted earlier pays less, or is verified otherwise, than was asked for now."""
    if job.terms.rate < rate:
        price = show_tokens(job.terms.rate, transactor.symbol)
        transactor.warn(f"its price is {price}. `assay job raise {job.id} --price PRICE` lifts that")
    if (job.terms.audit_rate, job.terms.audit_segments, job.terms.min_verifiers) != audits:
        transactor.warn("it has other verification settings than you gave. To change them, cancel it first")
