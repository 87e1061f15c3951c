"""The devnet as a builder, so that its nodes have work."""

from collections.abc import Callable
from contextlib import ExitStack

from assay import builder
from assay.amounts import show_tokens
from assay.data.reading import check_sources
from assay.demo.sample import write_sample_job
from assay.devnet.control import Devnet
from assay.home import scratch_folder
from assay.jobfile import JobFile, load_job
from assay.jobs.chronicle import Chronicle
from assay.jobs.depot import Access, Depot
from assay.jobs.order import order_for
from assay.jobs.posting import PostingPurse
from assay.jobs.quote import Conditions, quote_for


def post_job(network: Devnet, job: JobFile | None, say: Callable[[str], None]) -> dict[str, int | str]:
    chronicle = Chronicle(network.chain)
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder("post"))
        job = job or load_job(write_sample_job(folder / "job"))
        if job.privacy:
            raise job.error("privacy", "a private job needs a builder of its own. Post it with `assay job submit`")
        order = order_for(job, check_sources(job), builder.FULL_REPLAY, say)
        depot = Depot(folder, Access(network.record.ipfs_api, allows_private=True), stack)
        with network.treasury() as account:
            purse = PostingPurse(network.chain, chronicle, account, confirm=lambda _: None, say=say)
            posted = chronicle.job(purse.submit(order, quote_for(order, Conditions()), depot, is_repeat=True).job)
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
