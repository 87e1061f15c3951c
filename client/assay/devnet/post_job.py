"""Posts a job from the devnet's treasury, so that its nodes have work."""

from collections.abc import Callable
from contextlib import ExitStack

from assay.chain.connect import require_current
from assay.chain.indexer import Indexer
from assay.chain.ipfs_session import IpfsSession, IpfsSettings
from assay.chain.transactor import Transactor
from assay.config.job_file import JobFile, load_job
from assay.data.sources import check_sources
from assay.devnet.control import Devnet
from assay.devnet.demo.sample_job import write_sample_job
from assay.market import job_terms
from assay.market.network_view import MarketConditions
from assay.market.prepared_job import prepare_job
from assay.market.quote import quote_for
from assay.market.submit import submit
from assay.util.amounts import show_tokens
from assay.util.home import scratch_folder


def post_job(network: Devnet, job: JobFile | None, say: Callable[[str], None]) -> dict[str, int | str]:
    require_current(network.chain.deployment)
    indexer = Indexer(network.chain)
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder("post"))
        job = job or load_job(write_sample_job(folder / "job"))
        if job.privacy:
            raise job.error("privacy", "a private job needs a builder of its own. Post it with `assay job submit`")
        order = prepare_job(job, check_sources(job), job_terms.FULL_REPLAY, say)
        ipfs_session = IpfsSession(folder, IpfsSettings(network.record.ipfs_api, allows_private=True), stack)
        with network.treasury() as account:
            transactor = Transactor(network.chain, indexer, account, confirm=lambda _: None, say=say)
            posted = indexer.job(
                submit(transactor, order, quote_for(order, MarketConditions()), ipfs_session, is_repeat=True).job
            )
    terms = posted.terms
    if (own := network.record.verifiers) < terms.min_verifiers:
        remedy = f"Run `assay verify`, or restart the devnet with --verifiers {terms.min_verifiers}"
        say(f"The job waits for verifiers: it needs {terms.min_verifiers}, and the devnet runs {own}. {remedy}")
    return {
        "job": posted.id,
        "builder": posted.builder,
        "tasks": terms.tasks,
        "escrow": show_tokens(posted.funded),
        "keep_days": job.payment.keep_days,
        "verifiers": terms.min_verifiers,
        "verifier_stake": show_tokens(terms.verifier_stake),
        "catalogue": posted.catalogue,
    }
