"""Submits a training job: checks it, tells the user what it gives away, posts it, and finishes setting it up."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from assay.chain.ipfs_session import IpfsSession
from assay.chain.staking import TransactionStep
from assay.chain.transactor import Transactor
from assay.market.federation.lane_status import have_same_parties, lanes_of, lanes_on
from assay.market.posting import announce_steps, find_posted, post_job, warn_of_other_terms
from assay.market.privacy.admission import PrivateJobOwner
from assay.market.quote import Quote
from assay.market.shares.terms import ShareTerms, differs, opening
from assay.market.submit_checks import check_postable, check_price_named, guest_refusals
from assay.util.amounts import as_amount, parse_tokens, round_tokens, show_price, show_tokens
from assay.util.secret_files import write_private
from assay.util.units import show_period, show_size, show_time
from assay.util.validation import Amount
from assay_protocol.contract_records import NOBODY, Job, JobTerms
from assay_protocol.store import Store

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob


@dataclass(frozen=True)
class Submission:
    job: int
    is_new: bool
    """False if the chain had the same job already, and nothing was paid."""
    builder: str
    escrow: Amount
    data_root: str
    needs_serving: bool
    """Whether nodes can fetch its data only while `watch` runs."""
    warnings: list[str]


def submit(
    transactor: Transactor, prepared: "PreparedJob", quote: Quote, ipfs: IpfsSession, is_repeat: bool
) -> Submission:
    """Posts the job, unless this key has posted it already.

    With `is_repeat`, earlier jobs do not count. The latest job's number is saved first, so that a repeat that is
    interrupted and run again still pays only once.
    """
    transactor.catch_up()
    note = ipfs.folder / "repeats" / f"{transactor.chain.deployment.address('Market')}-{prepared.plan.root.hex()}"
    if is_repeat and not note.exists():
        write_private(note, str(max(transactor.indexer.state.jobs, default=0)))
    submission = _submit(transactor, prepared, quote, ipfs, after=int(note.read_text()) if is_repeat else 0)
    note.unlink(missing_ok=True)
    return submission


def _submit(transactor: Transactor, prepared: "PreparedJob", quote: Quote, ipfs: IpfsSession, after: int) -> Submission:
    job, plan = prepared.compiled.job, prepared.plan
    announcing = announce_steps(transactor, ipfs, transactor.owner)
    find = partial(find_posted, transactor, plan, after, prepared.access.is_private)
    if posted := find():
        if posted.lanes and not have_same_parties(lanes_of(posted), lanes_on(prepared.access.cards)):
            fixed = f"job {posted.id} has this plan, with other holders or readers, and those never change"
            raise job.error("federation.cards", f"{fixed}. Cancel it, and submit with --again")
        prepared.publish(_store_for(transactor, prepared, ipfs, posted.terms))
        transactor.carry_out([*announcing, *_steps_after_post(transactor, posted, prepared)])
        return _submission(transactor, posted, prepared, ipfs, is_new=False)

    check_price_named(job.payment.names_price, transactor.symbol, "payment.price")
    check_postable(prepared, transactor.chain)
    if refusals := guest_refusals(prepared, transactor.chain, transactor.indexer.state):
        raise refusals[0]
    escrow = prepared.escrow(terms := prepared.terms(transactor.chain, parse_tokens(f"{quote.keeping:f}")))
    total, price = round_tokens(quote.total, transactor.symbol), show_price(terms.rate, transactor.symbol)
    cost = f"The price is {price}. It should cost {total}, and the rest comes back when it finishes"
    cost += f". Training should take about {show_period(quote.seconds)}"
    notes = [*_privacy_notes(transactor, prepared, quote), *_guardian_notes(terms), *_share_notes(prepared)]
    posted, is_new = post_job(
        transactor,
        terms,
        escrow,
        announcing=announcing,
        notes=notes,
        cost=cost,
        publish=lambda: prepared.publish(_store_for(transactor, prepared, ipfs, terms)),
        find=find,
    )
    transactor.send(_steps_after_post(transactor, posted, prepared), "AlreadyOpened")
    return _submission(transactor, posted, prepared, ipfs, is_new)


def _privacy_notes(transactor: Transactor, prepared: "PreparedJob", quote: Quote) -> list[str]:
    if not prepared.access.is_private:
        return [public_note(prepared, quote)]
    unaudited = [
        f"TRUST {each.holder} with lane {each.lane}, which no verifier may audit. It is paid whatever it claims"
        for each in quote.lanes
        if not each.is_audited
    ]
    owner = PrivateJobOwner(transactor.chain, transactor.account)
    return [*owner.notices(transactor.indexer.state, prepared.access.guests), *unaudited]


def _store_for(transactor: Transactor, prepared: "PreparedJob", ipfs: IpfsSession, terms: JobTerms) -> Store:
    if not prepared.access.is_private:
        return ipfs.store
    return PrivateJobOwner(transactor.chain, transactor.account).encrypting(ipfs.store, terms)


def _steps_after_post(transactor: Transactor, job: Job, prepared: "PreparedJob") -> list[TransactionStep]:
    """Opens the job's shares and admits its nodes. These calls need the job's number, so they follow the post."""
    if not job.is_open(transactor.indexer.state.now):
        return []
    payment, owner = prepared.compiled.job.payment, PrivateJobOwner(transactor.chain, transactor.account)
    steps = [] if job.shares or differs(job, payment) else opening(job.id, payment)
    if prepared.access.is_private:
        steps += owner.forming(job, prepared.access.cards)
        steps += owner.inviting(transactor.indexer.state, job, prepared.access.guests)
    return steps


def _submission(
    transactor: Transactor, job: Job, prepared: "PreparedJob", ipfs: IpfsSession, is_new: bool
) -> Submission:
    if not is_new:
        transactor.say(
            f"This is job {job.id}, from {show_time(job.posted_at)}, so nothing is paid. --again posts another"
        )
    audits = prepared.audit_settings.audits(max(leaf.segments for leaf in prepared.plan.leaves))
    warn_of_other_terms(
        transactor, job, prepared.compiled.job.payment.rate, (*audits, prepared.audit_settings.verifiers)
    )
    if job.terms.named_guardian != prepared.compiled.job.halting.guardian:
        transactor.warn(f"its guardian is {job.terms.named_guardian or 'nobody'}. To change that, cancel it first")
    if (privacy := prepared.compiled.job.privacy) and privacy.bond_units != job.terms.bond:
        bond = show_tokens(job.terms.bond, transactor.symbol)
        transactor.warn(f"its bond is {bond}. To change that, cancel it first")
    if differs(job, prepared.compiled.job.payment):
        transactor.warn(f"in it, {ShareTerms.of(job) or 'there are no shares'}. To change that, cancel it first")
    escrow, root = as_amount(job.funded), prepared.data.data_root
    return Submission(job.id, is_new, job.builder, escrow, root, ipfs.is_embedded, [*transactor.warnings])


def public_note(prepared: "PreparedJob", quote: Quote) -> str:
    return (
        f"make the data PUBLIC, for good: {prepared.data.rows:,} rows and the model's weights go to IPFS "
        f"({show_size(quote.upload_bytes)}), where anyone can read them"
    )


def _share_notes(prepared: "PreparedJob") -> list[str]:
    return [each.says for each in opening(0, prepared.compiled.job.payment)]


def _guardian_notes(terms: JobTerms) -> list[str]:
    halting = f"let the guardian {terms.guardian} halt the job at any time. What is spent by then does not come back"
    return [] if terms.guardian == NOBODY else [halting]
