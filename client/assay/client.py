"""The SDK's client for a network. Each command that uses a network is one of its calls."""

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

from assay.chain.connect import require_current
from assay.chain.indexer import Indexer
from assay.chain.ipfs_session import IpfsSession
from assay.chain.transactor import Confirm, Transactor
from assay.config.job_file import JobFile, JobLike, as_job
from assay.data.sources import Sources, check_sources
from assay.inference.request import Request
from assay.inference.text_stream import Assurance, Generation
from assay.market import format_1, job_terms, job_transactions
from assay.market.backing.api import Backing
from assay.market.bonus.api import Bonus
from assay.market.buy_inference import Buyer, InferenceBid
from assay.market.compare_folder import job_behind
from assay.market.connection import Connection, ConnectionSettings
from assay.market.crowd.api import Crowd
from assay.market.download import Download, JobResult, NotReadyError, download
from assay.market.federation.api import Lanes
from assay.market.ipfs_cache import fetch_plan
from assay.market.job_status import JobStatus, JobSummary, results_of, summary_of
from assay.market.manifest import fetch_manifest
from assay.market.network_view import MarketConditions, NetworkView
from assay.market.posted_settings import drift
from assay.market.privacy.api import AccessControl
from assay.market.privacy.unlock import unlock
from assay.market.quote import Quote, quote_for
from assay.market.replay import Verification
from assay.market.shares.api import Shareholder
from assay.market.shares.royalty import Royalty
from assay.market.submit import Submission, public_note, submit
from assay.market.submit_checks import check_postable, check_price_named, guest_refusals
from assay.market.timeouts import Outage, await_manifests, await_status
from assay.market.verify import JobChecks
from assay.models.export import check_destination
from assay.models.private_mark import check_publishable, private_folder, private_inputs
from assay.training.methods.recommendation import check_bandwidth
from assay.util.addresses import parse_address
from assay.util.amounts import as_amount, parse_price
from assay.util.errors import InputError
from assay.util.home import data_dir, scratch_folder
from assay.util.secret_files import write_private
from assay.util.validation import Amount
from assay_engine.errors import AssayError
from assay_protocol.contract_records import Job
from assay_protocol.deployment import NO_SYMBOL
from assay_protocol.errors import UnavailableError
from assay_protocol.privacy import NoKeyError
from assay_protocol.store import Store

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob

Say = Callable[[str], None]

DEFAULT_SAMPLE = 3


@dataclass(frozen=True)
class Cancellation:
    job: int
    withdrawn: Amount
    reserved: Amount
    """Held for work that was already leased, or for keepers. Cancel again later to collect what is not paid out."""


class Client:
    """Posts jobs on a network, follows them, and downloads and verifies their models.

    Close it, or use it in a `with` block, as it may run an IPFS node. Use it from one thread. An argument that is left
    out comes from the environment variable named below, and then from this home's running devnet.

    Calls publish and spend without asking, unless they are given `confirm`. Beside the errors that it lists, any call
    raises `InputError` if no network is named or the key cannot be unlocked, and another `AssayError` if the chain
    cannot be read or refuses a transaction.

    Args:
        rpc_urls: The chain's endpoint, or several to fall back on (`ETH_RPC_URL`).
        deployment: The file that `assay deploy` wrote (`ASSAY_DEPLOYMENT`).
        account: An unlocked key, in place of a keystore.
        keystore: The key's file (`ETH_KEYSTORE`). The default is this home's owner key.
        password_file: A file with its password (`ETH_PASSWORD`). The default is to ask on the terminal.
        ipfs: The API address of your own kubo (`ASSAY_IPFS`). The default is an embedded IPFS node.
        listen: The `IP:PORT` at which the embedded node serves your data. It is remembered.
        announce: The `IP[:PORT]` at which others reach that port, if it differs.
        allow_private: Whether to dial peers at private addresses (`ASSAY_ALLOW_PRIVATE`).
        token_price: One token's worth in the gas coin (`ASSAY_TOKEN_PRICE`).
        max_fee: The most to pay for a unit of gas, in gwei.
        confirmations: The number of blocks that make a transaction safe.
        say: Is given each line of progress.

    Example:
        with assay.Client() as client:
            number = client.submit("job.toml").job
            for status in client.watch(number):
                print(status.done, status.reason)
            client.download(number, "model")
    """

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
        """Stops background fetches, and the embedded IPFS node if this client started it."""
        self._stack.close()

    @property
    def warnings(self) -> list[str]:
        """The warnings so far about the chain's endpoints and the key's files."""
        return [*self._connection.warnings] if "_connection" in vars(self) else []

    @property
    def symbol(self) -> str:
        """The symbol of the token that amounts are in, such as "USDC". With no network, it is "tokens"."""
        return self._connection.chain.deployment.symbol if self._settings.names_a_network() else NO_SYMBOL

    def quote(self, job: JobLike, *, bandwidth: float | None = None) -> Quote:
        """Prices a job. It publishes and pays nothing.

        Args:
            job: A job file, or its path.
            bandwidth: Each lane's link in Mbit/s, for the advice on methods. By default it is 100, or what the job
                asks for if that is more.

        Returns:
            The job's cost, its time, and what it asks of nodes. With no network, it has no suggested price, cost of
            gas or count of nodes, and its time is for an assumed machine.

        Raises:
            InputError: The job file or its data is wrong, or no node would take the job.

        Example:
            print(client.quote("job.toml").total)
        """
        check_bandwidth(bandwidth)
        _check_publishable(job := as_job(job))
        if not self._settings.names_a_network():
            check_postable(prepared := self._compile(job, job_terms.AuditSettings()), None)
            return quote_for(prepared, MarketConditions(), bandwidth)
        # A network that is named wrongly fails here, before the job is compiled. Nodes may come meanwhile.
        self._conditions()
        check_postable(prepared := self._compile_for_network(job), chain := self._connection.chain)
        quote = quote_for(prepared, self._conditions(), bandwidth)
        # A builder may want the price before it asks its guests to enrol.
        guests = [f"It cannot be submitted yet: {x}" for x in guest_refusals(prepared, chain, self._indexer.state)]
        return replace(quote, warnings=[*self.warnings, *quote.warnings, *guests])

    def submit(self, job: JobLike, *, again: bool = False, confirm: Confirm = lambda _: None) -> Submission:
        """Publishes a job and pays its escrow. Its data becomes public for good, unless the job file has `[privacy]`.

        Args:
            job: A job file, or its path.
            again: Whether to pay for another job even if this key has posted the same one.
            confirm: Is given a list of what is about to be done, and stops it by raising. By default nobody is asked.

        Returns:
            The job's number and escrow. If the job was there already, `is_new` is false and nothing was paid.

        Raises:
            InputError: The job file or its data is wrong, no node would take the job, the key lacks funds, or nodes
                could not reach this machine's IPFS port.

        Example:
            number = client.submit("job.toml", confirm=print).job
        """
        job = as_job(job)
        sources, transactor = check_sources(job), self._transactor(confirm)
        prepared, quote = self._prepare(job, sources)
        if not again:
            self._check_drift(job, prepared)
        posted = submit(transactor, prepared, quote, self._ipfs_session, again)
        return replace(posted, warnings=[*self.warnings, *quote.warnings, *posted.warnings])

    def jobs(
        self, builder: str | None = None, *, everyone: bool = False, guardian: str | None = None
    ) -> list[JobSummary]:
        """Lists jobs, by default this key's.

        Args:
            builder: Lists this address's jobs.
            everyone: Lists all builders' jobs.
            guardian: Lists only the jobs that this address may halt, of any builder unless `builder` is given.

        Returns:
            A summary of each job, the latest first.

        Raises:
            InputError: An address is malformed.
        """
        is_anyones = everyone or (guardian and not builder)
        owner = None if is_anyones else parse_address(builder) if builder else self._connection.owner
        guard = parse_address(guardian) if guardian else None
        self._any_view.indexer.sync()
        latest = reversed(self._any_view.indexer.state.jobs.values())
        jobs = [each for each in latest if owner in (None, each.builder) and guard in (None, each.terms.guardian)]
        if self._has_format_1:
            return format_1.summaries(self._any_view, jobs)
        manifests = await_manifests(self.network_view, jobs)
        return [summary_of(self._indexer, *each) for each in zip(jobs, manifests, strict=True)]

    def status(self, job: int | None = None) -> JobStatus:
        """Reports how far a job has come.

        Args:
            job: The job's number. The default is this key's latest job.

        Returns:
            Its phase, progress, losses, money and disputes. Without a private job's key, it has no name or losses.

        Raises:
            InputError: There is no such job.
        """
        found = self._job(job)
        # Anyone may see how a private job stands. Only its name and its losses take the key.
        with suppress(NoKeyError):
            unlock(self._connection, found)
        return await_status(self.network_view, found)

    def watch(self, job: int | None = None, *, poll_s: float = 1.0, stay: bool = False) -> Iterator[JobStatus]:
        """Follows a job until its model is trained or it has ended, and serves its data meanwhile.

        Args:
            job: The job's number. The default is this key's latest job.
            poll_s: The seconds between reads of the chain.
            stay: Whether to go on for ever.

        Yields:
            The status now, and then after each change.

        Raises:
            InputError: There is no such job.
            AssayError: The chain could not be read at first, or for ten minutes since.

        Example:
            for status in client.watch(number):
                print(f"{status.done} of {status.tasks}: {status.reason}")
        """
        outage = Outage()
        with outage.tolerated():
            last = self.status(job)
        yield last
        while stay or not (last.has_ended or last.phase == "settling"):
            time.sleep(poll_s)
            with outage.tolerated():
                status = await_status(self.network_view, self._job(last.job), poll_s)
            if outage.reason:
                status = replace(last, reason=outage.reason)
            if status != last:
                yield (last := status)

    def raise_price(
        self, job: int, price: str | float | Decimal | None = None, *, confirm: Confirm = lambda _: None
    ) -> JobStatus:
        """Raises the price of the tasks that nobody has taken, and tops up the escrow to match.

        Args:
            job: The job's number.
            price: The new price in tokens for each unit of work. With none, only the escrow is topped up.
            confirm: Is given a list of what is about to be done, and stops it by raising. By default nobody is asked.

        Returns:
            The job's status afterwards.

        Raises:
            InputError: The job is not this key's, has ended, has no work left, or cannot take that price.
            NoKeyError: The job is private, and this key cannot read it.
        """
        rate, found = None if price is None else parse_price("--price", price), self._unlocked_job(job)
        job_transactions.raise_price(self._transactor(confirm), job, rate, fetch_plan(self._ipfs_session.store, found))
        return self.status(job)

    def cancel(self, job: int, *, confirm: Confirm = lambda _: None) -> Cancellation:
        """Closes a job for good, and withdraws what is left of its escrow.

        A job that has finished has closed itself, and stays finished. For that, this only withdraws the refund.

        Args:
            job: The job's number.
            confirm: Is given a list of what is about to be done, and stops it by raising. By default nobody is asked.

        Returns:
            What was withdrawn, and what is still reserved for leased work and for keepers.

        Raises:
            InputError: There is no such job, or it is not this key's.
        """
        if self._has_format_1:
            old = format_1.Format1(self._connection.chain, self._say)
            return Cancellation(job, *map(as_amount, old.cancel(self._connection.account, job, confirm)))
        withdrawn = job_transactions.cancel(self._transactor(confirm), job)
        return Cancellation(job, as_amount(withdrawn), as_amount(self._indexer.accounting.jobs[job].reserved))

    def halt(self, job: int, *, confirm: Confirm = lambda _: None) -> JobStatus:
        """Ends a job's leasing for good, as its guardian. Its builder is refunded all that is not paid for work.

        Args:
            job: The job's number.
            confirm: Is given a list of what is about to be done, and stops it by raising. By default nobody is asked.

        Returns:
            The job's status afterwards.

        Raises:
            InputError: There is no such job, or this key is not its guardian.
        """
        job_transactions.halt(self._transactor(confirm), job)
        return self.status(job)

    def download(
        self, job: int | None = None, out: str | Path = "model", *, base: str | Path | None = None
    ) -> Download:
        """Fetches a job's model, checks it against the roots on the chain, and writes it as a Hugging Face folder.

        Args:
            job: The job's number. The default is this key's latest job.
            out: The folder to write.
            base: The folder of the model that adapters were trained on, if another machine posted the job.

        Returns:
            The folder, the model's root, and whether its claims have settled.

        Raises:
            NotReadyError: The job has not made its model.
            NoKeyError: The job is private, and this key cannot read it.
            InputError: There is no such job, or `out` or `base` cannot be used.
            AssayError: The model cannot be fetched. Another call goes on from where this one stopped.

        Example:
            model = AutoModelForCausalLM.from_pretrained(client.download(number, "model").out)
        """
        if base and not Path(base, "config.json").is_file():
            raise InputError(f"--base: there is no {Path(base, 'config.json')}. Name the base model's folder")
        unlock(self._connection, found := self._job(job, self._any_view))
        folder = self._base_folder(base, found.terms.plan, Path(out))
        if self._has_format_1:
            return format_1.download_model(self._any_view, found, Path(out), folder, self._say)
        try:
            result = self._result_of(found, self._ipfs_session.store)
            done = download(
                self._ipfs_session.store, self._connection.chain.deployment, result, Path(out), folder, self._say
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
        """Replays some of the training behind a job's model on this machine. Only a private job needs a key.

        Args:
            job: The job's number. The default is the job that `model` came from, or else this key's latest.
            model: A downloaded folder, which is checked to hold the job's model.
            sample: The number of segments to replay, drawn at random, or None for all.
            job_file: A job file or its path, which is checked to give the job's plan.
            backend: The back end that replays. Every one gives the same bits.
            threads: The number of threads. The default is one for each core.

        Returns:
            What was checked. A difference is listed in its `faults`, and raises nothing.

        Raises:
            NotReadyError: The job has not made its model.
            NoKeyError: The job is private, and this key cannot read it.
            InputError: There is no such job, or an argument is wrong.
            AssayError: The job's files cannot be fetched, or a replay needs more memory than there is.

        Example:
            assert client.verify(model="model").verified
        """
        folder = None if model is None else Path(model)
        written = None if job_file is None else as_job(job_file)
        checks = JobChecks(folder, written, self._compile_for_network, sample, backend, threads)
        found = self._unlocked_job(
            job_behind(folder, self._connection.chain.deployment) if job is None and folder else job
        )
        with scratch_folder("verify") as scratch:
            store = Store(scratch, self._ipfs_session.ipfs, room_bytes=0).within(found.scope)
            return checks.run(self._indexer.state, self._result_of(found, store), store, self._say)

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
        """Buys a generation, and closes its job when the text is final. The prompt, text and model become public.

        If the iteration is given up the job stays open, and the same request takes it up again without paying twice.

        Args:
            request: The model, the prompt and how to sample.
            price: Tokens for each unit of work. Only a deployment's own token has a default, which is a job file's.
            share: The chance that any one segment is replayed by a verifier.
            verifiers: The number of verifiers that the job needs.
            until: When the text counts as final: once it is "claimed", "audited" or "settled".
            confirm: Is given a list of what is about to be done, and stops it by raising. By default nobody is asked.
            poll_s: The seconds between reads of the chain.

        Yields:
            The text so far, after each change. Some of it may be withdrawn until it `is_final`.

        Raises:
            InputError: An argument is wrong, the model is private, no node would take the job, or the key lacks funds.
            AssayError: The job ended without the whole text, nobody vouched for some of it, or it cannot be fetched.

        Example:
            for generation in client.infer(assay.Request("model", "Where is my card?")):
                print(generation.text)
        """
        bid, transactor = InferenceBid(price, share, verifiers, until), self._transactor(confirm)
        check_price_named(price is not None, transactor.symbol, "--price")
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
        """The calls of `assay shares`: a model's shares and their revenue."""
        return Shareholder(self.network_view, self._transactor)

    @cached_property
    def crowd(self) -> Crowd:
        """The calls of `assay crowd`: campaigns in which many backers pay for one job."""

        def prepare(job: JobLike) -> tuple["PreparedJob", str, list[str]]:
            prepared, quote = self._prepare(job := as_job(job), check_sources(job))
            return prepared, public_note(prepared, quote), [*self.warnings, *quote.warnings]

        return Crowd(self.network_view, self._transactor, self._compile_for_network, prepare)

    @cached_property
    def backing(self) -> Backing:
        """The calls of `assay backing`: deals in which one account stakes for another's nodes."""
        return Backing(self.network_view, self._transactor)

    @cached_property
    def bonus(self) -> Bonus:
        """The calls of `assay bonus`: pools that pay solvers a bonus."""
        return Bonus(self.network_view, self._transactor)

    @cached_property
    def privacy(self) -> AccessControl:
        """The calls that decide who may read and work on a private job."""
        return AccessControl(self.network_view, self._transactor)

    @cached_property
    def lanes(self) -> Lanes:
        """The calls of `assay lane`: a data holder's part in a federated job."""
        return Lanes(self.network_view, self._compile_for_network, data_dir())

    @cached_property
    def network_view(self) -> NetworkView:
        """Internal, for the explorer."""
        require_current(self._connection.chain.deployment)
        return self._any_view

    @cached_property
    def _any_view(self) -> NetworkView:
        """The view for the calls that also work on a deployment of format 1."""
        view = NetworkView(self._connection, self._stack)
        if self._has_format_1:
            view.indexer = format_1.Format1Indexer(self._connection.chain)
        return view

    @cached_property
    def _connection(self) -> Connection:
        return Connection(self._settings)

    @property
    def _has_format_1(self) -> bool:
        return self._connection.chain.deployment.format == 1

    @property
    def _indexer(self) -> Indexer:
        return self.network_view.indexer

    @property
    def _ipfs_session(self) -> IpfsSession:
        return self.network_view.ipfs_session

    def _transactor(self, confirm: Confirm) -> Transactor:
        return Transactor(self._connection.chain, self._indexer, self._connection.account, confirm, self._say)

    def _prepare(self, job: JobFile, sources: Sources) -> tuple["PreparedJob", Quote]:
        """Compiles and prices a job that is about to be published, and prints its data report and warnings."""
        _check_publishable(job)
        self._check_port()
        prepared = self._compile(job, self._connection.audit_settings, sources)
        quote = quote_for(prepared, self._conditions())
        for line in (*prepared.data.lines(), *(f"warning: {each}" for each in quote.warnings)):
            self._say(line)
        if folder := prepared.compiled.setup.origin.folder:
            write_private(self._base_path_file(prepared.plan.root), os.fspath(folder))
        return prepared, quote

    def _check_drift(self, job: JobFile, prepared: "PreparedJob") -> None:
        """A file that was posted must not be paid for again because the hub or a default has moved since."""
        state, owner = self._indexer.state, self._connection.owner
        own = [x for x in state.jobs.values() if x.builder == owner and (x.is_open(state.now) or x.is_complete)]
        if any(each.terms.plan == prepared.plan.root for each in own):
            return
        for found in (each for each in reversed(own) if each.terms.tasks == len(prepared.plan.tasks)):
            try:
                unlock(self._connection, found)
                lines = drift(job, prepared.manifest, fetch_manifest(self._ipfs_session.previews, found))
            except AssayError:
                continue
            if lines:
                fault = f"job {found.id} is this job with {' and '.join(lines)}, which the file leaves open"
                raise InputError(f"{fault}. Nothing was paid. State that to keep it, or add --again to pay for another")

    def _check_port(self) -> None:
        if self._ipfs_session.address is None:
            remedy = "Give --listen IP:PORT, with --announce if that is not its public address, or --ipfs for your kubo"
            raise InputError(f"nodes could not fetch the data, as this machine has no open IPFS port. {remedy}")

    def _compile(self, job: JobLike, usual: job_terms.AuditSettings, sources: Sources | None = None) -> "PreparedJob":
        """Compiles a job. Its data is checked first, so that mistakes are found before PyTorch is loaded."""
        job = as_job(job)
        sources = sources or check_sources(job)
        from assay.market.prepared_job import prepare_job

        return prepare_job(job, sources, usual, self._say)

    def _compile_for_network(self, job: JobLike) -> "PreparedJob":
        return self._compile(job, self._connection.audit_settings)

    def _conditions(self) -> MarketConditions:
        self.network_view.sync()
        return self.network_view.conditions

    def _job(self, number: int | None, view: NetworkView | None = None) -> Job:
        (view := view or self.network_view).sync()
        if number is None:
            owner = self._connection.owner
            number = max((each.id for each in view.indexer.state.jobs.values() if each.builder == owner), default=None)
            if number is None:
                raise InputError(f"{owner} has posted no job here. Post one with `assay job submit`, or name a number")
        view.connect([job := view.indexer.job(number)])
        return job

    def _unlocked_job(self, number: int | None) -> Job:
        unlock(self._connection, job := self._job(number))
        return job

    def _result_of(self, job: Job, store: Store) -> JobResult:
        manifest = fetch_manifest(store, job)
        if not (attempts := results_of(self._indexer.state, job, manifest)):
            status = await_status(self.network_view, job)
            raise NotReadyError(
                f"job {job.id} has no model, with {status.done} of {status.tasks} tasks done. {status.reason}"
            )
        return JobResult(job, manifest, attempts)

    def _base_folder(self, named: str | Path | None, plan: bytes, out: Path) -> Path | None:
        """Returns the folder of a download's base model, if one is known, once `out` is found to be usable."""
        note = self._base_path_file(plan)
        folder = Path(named) if named else Path(os.fsdecode(note.read_bytes())) if note.exists() else None
        check_destination(out, folder, has_card=True)
        return folder

    def _base_path_file(self, plan: bytes) -> Path:
        """Returns the file that records where a job's base model is on this machine. It is never published."""
        return self._connection.folder / "bases" / plan.hex()


def _check_publishable(job: JobFile) -> None:
    check_publishable(() if job.privacy else private_inputs(job), f"Add [privacy] to {job.path}")
