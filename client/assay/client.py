"""The SDK's way to a network. Each command that deals with one is one of these calls."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from eth_account.signers.local import LocalAccount

from assay.chain.indexer import Indexer
from assay.chain.ipfs_session import IpfsSession
from assay.chain.transactor import Confirm, Transactor
from assay.config.job_file import JobFile, JobLike, as_job
from assay.data.sources import Sources, check_sources
from assay.inference.request import Request
from assay.inference.text_stream import Assurance, Generation
from assay.market import job_terms, job_transactions
from assay.market.backing.api import Backing
from assay.market.bonus.api import Bonus
from assay.market.buy_inference import Buyer, InferenceBid
from assay.market.compare_folder import job_behind
from assay.market.connection import Connection, ConnectionSettings
from assay.market.crowd.api import Crowd
from assay.market.download import Download, JobResult, download
from assay.market.federation.api import Lanes
from assay.market.ipfs_cache import fetch_plan
from assay.market.job_status import JobStatus, JobSummary, results_of, summary_of
from assay.market.manifest import fetch_manifest
from assay.market.network_view import MarketConditions, NetworkView
from assay.market.privacy.api import AccessControl
from assay.market.privacy.unlock import unlock
from assay.market.quote import Quote, quote_for
from assay.market.recompile import drift
from assay.market.replay import Verification
from assay.market.shares.api import Shareholder
from assay.market.shares.royalty import Royalty
from assay.market.submit import Submission, public_note, submit
from assay.market.submit_checks import check_postable, guest_refusals
from assay.market.timeouts import Outage, await_manifests, await_status
from assay.market.verify import Checks
from assay.models.export import check_destination
from assay.models.private_mark import check_publishable, private_folder, private_inputs
from assay.training.methods.cost_forecast import HOME_MBIT
from assay.training.methods.recommendation import check_bandwidth
from assay.util.addresses import parse_address
from assay.util.amounts import as_amount, parse_price
from assay.util.errors import InputError
from assay.util.field_types import Amount
from assay.util.home import data_dir, scratch_folder
from assay.util.secret_files import write_private
from assay_engine.errors import AssayError
from assay_protocol.contract_records import Job
from assay_protocol.errors import UnavailableError
from assay_protocol.privacy import NoKeyError
from assay_protocol.store import Store

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob

Say = Callable[[str], None]

DEFAULT_SAMPLE = 3


class NotReadyError(AssayError):
    """A job that has not made its model."""


@dataclass(frozen=True)
class Cancellation:
    job: int
    withdrawn: Amount
    reserved: Amount
    """For work that was already leased. Whatever of it is not paid can be collected by cancelling again."""


class Client:
    """Close it, or use it in a `with` block, as it may run an IPFS node. Use it from one thread."""

    def __init__(
        self,
        rpc_urls: str | Sequence[str] = (),
        deployment: str | Path | None = None,
        *,
        account: LocalAccount | None = None,
        keystore: str | Path | None = None,
        password_file: str | Path | None = None,
        ipfs: str | None = None,
        listen: str | None = None,
        announce: str | None = None,
        allow_private: bool = False,
        token_price: str | float | Decimal | None = None,
        max_fee: float | None = None,
        confirmations: int | None = None,
        say: Say = lambda _: None,
    ) -> None:
        """What is left out comes from the environment, as for the commands, and then from this home's devnet."""
        self._settings = ConnectionSettings(
            rpc_urls=[rpc_urls] if isinstance(rpc_urls, str) else list(rpc_urls),
            deployment=deployment,
            account=account,
            keystore=keystore,
            password_file=password_file,
            ipfs=ipfs,
            listen=listen,
            announce=announce,
            allow_private=allow_private,
            token_price=token_price,
            max_fee=max_fee,
            confirmations=confirmations,
        ).with_environment()
        self._say, self._stack = say, ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    @property
    def warnings(self) -> list[str]:
        """Of the endpoints and the key's files, as far as calls have used them."""
        return [*self._network.warnings] if "network_view" in vars(self) else []

    def quote(self, job: JobLike, *, bandwidth: float = HOME_MBIT) -> Quote:
        """Prices a job, or refuses one that `submit` would. `bandwidth` is in Mbit/s.

        With no network to ask, it leaves out the suggested price and the cost of gas.
        """
        check_bandwidth(bandwidth)
        _check_publishable(job := as_job(job))
        if not self._settings.names_a_network():
            check_postable(order := self._order(job, job_terms.AuditSettings()), None)
            return quote_for(order, MarketConditions(), bandwidth)
        conditions, chain = self._conditions(), self._network.chain
        check_postable(order := self._usual_order(job), chain)
        quote = quote_for(order, conditions, bandwidth)
        # A builder may want the price before it asks its guests to enrol.
        guests = [f"It cannot be submitted yet: {x}" for x in guest_refusals(order, chain, self._indexer.state)]
        return replace(quote, warnings=[*self.warnings, *quote.warnings, *guests])

    def submit(self, job: JobLike, *, again: bool = False, confirm: Confirm = lambda _: None) -> Submission:
        """Publishes the job, in the clear unless it has [privacy], and pays its escrow.

        Unless `again`, a job that is there already is returned.
        """
        job = as_job(job)
        sources, transactor = check_sources(job), self._transactor(confirm)
        order, quote = self._prepare(job, sources)
        if not again:
            self._check_drift(job, order)
        posted = submit(transactor, order, quote, self._ipfs_session, again)
        return replace(posted, warnings=[*self.warnings, *quote.warnings, *posted.warnings])

    def jobs(
        self, builder: str | None = None, *, everyone: bool = False, guardian: str | None = None
    ) -> list[JobSummary]:
        """This key's jobs, or another builder's, or everyone's, or a guardian's. The latest comes first."""
        is_anyones = everyone or (guardian and not builder)
        owner = None if is_anyones else parse_address(builder) if builder else self._network.owner
        guard = parse_address(guardian) if guardian else None
        self._indexer.sync()
        latest = reversed(self._indexer.state.jobs.values())
        jobs = [each for each in latest if owner in (None, each.builder) and guard in (None, each.terms.guardian)]
        manifests = await_manifests(self.network_view, jobs)
        return [summary_of(self._indexer, *each) for each in zip(jobs, manifests, strict=True)]

    def status(self, job: int | None = None) -> JobStatus:
        """Without a number, here and below, it is this key's latest job."""
        found = self._job(job)
        # Anyone may see how a private job stands. Only its name and its losses take the key.
        with suppress(NoKeyError):
            unlock(self._network, found)
        return await_status(self.network_view, found)

    def watch(self, job: int | None = None, *, poll_s: float = 1.0, stay: bool = False) -> Iterator[JobStatus]:
        """Yields each change until the model is trained or the job has ended, or with `stay` for ever.

        It serves the job's data meanwhile, and waits out an outage of the chain of up to ten minutes.
        """
        outage = Outage()
        with outage.waited_out():
            last = self.status(job)
        yield last
        while stay or not (last.has_ended or last.phase == "settling"):
            time.sleep(poll_s)
            with outage.waited_out():
                status = await_status(self.network_view, self._job(last.job), poll_s)
            if outage.reason:
                status = replace(last, reason=outage.reason)
            if status != last:
                yield (last := status)

    def raise_price(
        self, job: int, price: str | float | Decimal | None = None, *, confirm: Confirm = lambda _: None
    ) -> JobStatus:
        """Lifts the price of the tasks that nobody has taken, and tops up the escrow to match."""
        rate, found = None if price is None else parse_price("--price", price), self._opened(job)
        job_transactions.raise_price(self._transactor(confirm), job, rate, fetch_plan(self._ipfs_session.store, found))
        return self.status(job)

    def cancel(self, job: int, *, confirm: Confirm = lambda _: None) -> Cancellation:
        """Closes a job, done or not, and withdraws what is left of its escrow."""
        withdrawn = job_transactions.cancel(self._transactor(confirm), job)
        return Cancellation(job, as_amount(withdrawn), as_amount(self._indexer.books.jobs[job].reserved))

    def halt(self, job: int, *, confirm: Confirm = lambda _: None) -> JobStatus:
        """As the job's guardian, ends its leasing for good. Its builder is refunded all that is not paid for work."""
        job_transactions.halt(self._transactor(confirm), job)
        return self.status(job)

    def download(
        self, job: int | None = None, out: str | Path = "model", *, base: str | Path | None = None
    ) -> Download:
        """`base` is the folder of the model that adapters were trained on, if another machine posted the job."""
        if base and not Path(base, "config.json").is_file():
            raise InputError(f"--base: there is no {Path(base, 'config.json')}. Name the base model's folder")
        found = self._opened(job)
        note = self._base_note(found.terms.plan)
        folder = Path(base) if base else Path(os.fsdecode(note.read_bytes())) if note.exists() else None
        check_destination(Path(out), folder, has_card=True)
        try:
            outcome = self._outcome(found, self._ipfs_session.store)
            done = download(
                self._ipfs_session.store, self._network.chain.deployment, outcome, Path(out), folder, self._say
            )
        except UnavailableError as error:
            raise UnavailableError(
                f"{error}. Nothing was written. Run it again to go on from where it stopped"
            ) from error
        return replace(
            done, warnings=[*self.warnings, *done.warnings, *await_status(self.network_view, found).warnings]
        )

    def verify(
        self,
        job: int | None = None,
        model: str | Path | None = None,
        *,
        sample: int | None = DEFAULT_SAMPLE,
        job_file: JobLike | None = None,
        backend: str = "auto",
        threads: int | None = None,
    ) -> Verification:
        """Replays `sample` segments behind a job's model, or all with None. Only a private job needs a key.

        It also checks that the folder `model` holds that model, and that `job_file` gives that very plan.
        """
        folder = None if model is None else Path(model)
        written = None if job_file is None else as_job(job_file)
        checks = Checks(folder, written, self._usual_order, sample, backend, threads)
        found = self._opened(job_behind(folder, self._network.chain.deployment) if job is None and folder else job)
        with scratch_folder("verify") as scratch:
            store = Store(scratch, self._ipfs_session.ipfs, room_bytes=0).within(found.scope)
            return checks.run(self._indexer.state, self._outcome(found, store), store, self._say)

    def infer(
        self,
        request: Request,
        *,
        price: str | float | Decimal | None = None,
        share: float = 1.0,
        verifiers: int | None = None,
        until: Assurance = "audited",
        confirm: Confirm = lambda _: None,
        poll_s: float = 0.25,
    ) -> Iterator[Generation]:
        """Makes the prompt and the model public, pays for a generation, and yields each change until it is final.

        The job is then closed. If the iteration is given up it stays open, and the same request takes it up again.
        """
        bid, transactor = InferenceBid(price, share, verifiers, until), self._transactor(confirm)
        check_publishable(
            map(private_folder, filter(None, (request.model, request.base))), "Run it on this machine with --local"
        )
        self._check_port()
        from assay.inference.generation_plan import plan_generation

        buyer = Buyer(
            plan_generation(request, self._say),
            bid,
            self.network_view,
            transactor,
            Royalty.on(request.model, transactor),
        )
        yield from buyer.follow(buyer.post(), poll_s)

    @cached_property
    def shares(self) -> Shareholder:
        return Shareholder(self.network_view, self._transactor)

    @cached_property
    def crowd(self) -> Crowd:
        def prepare(job: JobLike) -> tuple["PreparedJob", str, list[str]]:
            order, quote = self._prepare(job := as_job(job), check_sources(job))
            return order, public_note(order, quote), [*self.warnings, *quote.warnings]

        return Crowd(self.network_view, self._transactor, self._usual_order, prepare)

    @cached_property
    def backing(self) -> Backing:
        return Backing(self.network_view, self._transactor)

    @cached_property
    def bonus(self) -> Bonus:
        return Bonus(self.network_view, self._transactor)

    @cached_property
    def privacy(self) -> AccessControl:
        return AccessControl(self.network_view, self._transactor)

    @cached_property
    def lanes(self) -> Lanes:
        return Lanes(self.network_view, self._usual_order, data_dir())

    @cached_property
    def network_view(self) -> NetworkView:
        """Internal, for the explorer."""
        return NetworkView(Connection(self._settings), self._stack)

    @property
    def _network(self) -> Connection:
        return self.network_view.connection

    @property
    def _indexer(self) -> Indexer:
        return self.network_view.indexer

    @property
    def _ipfs_session(self) -> IpfsSession:
        return self.network_view.ipfs_session

    def _transactor(self, confirm: Confirm) -> Transactor:
        return Transactor(self._network.chain, self._indexer, self._network.account, confirm, self._say)

    def _prepare(self, job: JobFile, sources: Sources) -> tuple["PreparedJob", Quote]:
        """For a job that is about to be published."""
        _check_publishable(job)
        self._check_port()
        order = self._order(job, self._network.audit_settings, sources)
        quote = quote_for(order, self._conditions())
        for line in (*order.data.lines(), *(f"warning: {each}" for each in quote.warnings)):
            self._say(line)
        if folder := order.compiled.model.folder:
            write_private(self._base_note(order.plan.root), os.fspath(folder))
        return order, quote

    def _check_drift(self, job: JobFile, order: "PreparedJob") -> None:
        """A file that was posted must not be paid for again because the hub or a default has moved since."""
        state, owner = self._indexer.state, self._network.owner
        own = [x for x in state.jobs.values() if x.builder == owner and (x.is_open(state.now) or x.is_complete)]
        if any(each.terms.plan == order.plan.root for each in own):
            return
        for found in (each for each in reversed(own) if each.terms.tasks == len(order.plan.tasks)):
            try:
                unlock(self._network, found)
                lines = drift(job, order.manifest, fetch_manifest(self._ipfs_session.glances, found))
            except AssayError:
                continue
            if lines:
                fault = f"job {found.id} is this job with {' and '.join(lines)}, which the file leaves open"
                raise InputError(f"{fault}. Nothing was paid. State that to keep it, or add --again to pay for another")

    def _check_port(self) -> None:
        if self._ipfs_session.address is None:
            remedy = "Give --listen IP:PORT, with --announce if that is not its public address, or --ipfs for your kubo"
            raise InputError(f"nodes could not fetch the data, as this machine has no open IPFS port. {remedy}")

    def _order(self, job: JobLike, usual: job_terms.AuditSettings, sources: Sources | None = None) -> "PreparedJob":
        """Mistakes in the data are found before PyTorch is loaded."""
        job = as_job(job)
        sources = sources or check_sources(job)
        from assay.market.prepared_job import prepare_job

        return prepare_job(job, sources, usual, self._say)

    def _usual_order(self, job: JobLike) -> "PreparedJob":
        return self._order(job, self._network.audit_settings)

    def _conditions(self) -> MarketConditions:
        self.network_view.sync()
        return self.network_view.conditions

    def _job(self, number: int | None) -> Job:
        self.network_view.sync()
        if number is None:
            owner = self._network.owner
            number = max((each.id for each in self._indexer.state.jobs.values() if each.builder == owner), default=None)
            if number is None:
                raise InputError(f"{owner} has posted no job here. Post one with `assay job submit`, or name a number")
        job = self._indexer.job(number)
        self.network_view.connect([job])
        return job

    def _opened(self, number: int | None) -> Job:
        unlock(self._network, job := self._job(number))
        return job

    def _outcome(self, job: Job, store: Store) -> JobResult:
        manifest = fetch_manifest(store, job)
        if not (attempts := results_of(self._indexer.state, job, manifest)):
            status = await_status(self.network_view, job)
            raise NotReadyError(
                f"job {job.id} has no model, with {status.done} of {status.tasks} tasks done. {status.reason}"
            )
        return JobResult(job, manifest, attempts)

    def _base_note(self, plan: bytes) -> Path:
        """Where this machine keeps a job's base model. It is no part of what is published."""
        return self._network.folder / "bases" / plan.hex()


def _check_publishable(job: JobFile) -> None:
    check_publishable(() if job.privacy else private_inputs(job), f"Add [privacy] to {job.path}")
