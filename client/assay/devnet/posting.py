"""The devnet as a builder, so that its nodes have work."""

from collections.abc import Callable
from dataclasses import replace

from assay import builder
from assay.amounts import show_tokens
from assay.demo.sample import write_sample_job
from assay.devnet.control import Devnet
from assay.home import scratch_folder
from assay.jobfile import JobFile, load_job
from assay.training import prepare
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contacts import Contact
from assay_protocol.ipfs import Ipfs
from assay_protocol.statements import Address
from assay_protocol.store import Store


def post_job(network: Devnet, job: JobFile | None, say: Callable[[str], None]) -> dict[str, int | str]:
    chain, ipfs = network.chain, Ipfs(network.record.ipfs_api)
    with scratch_folder("post") as folder:
        job = job or load_job(write_sample_job(folder / "job"))
        # A devnet has one verifier, unless it is started with more.
        scrutiny = replace(builder.FULL_REPLAY, **job.verification.model_dump(exclude_unset=True))
        compiled = prepare(job, None, say, screened=scrutiny.share < 1)
        blueprint, keep_s = compiled.blueprint, job.payment.keep_s
        plan = blueprint.plan(keep_s)
        catalogue = builder.publish(Store(folder / "store", ipfs), blueprint, plan)
    terms = builder.terms_for(chain, blueprint, plan, job.payment.rate, scrutiny, keep_s=keep_s)
    # Half of it is a reserve for reruns.
    escrow = 2 * builder.price_of(plan, terms)
    contact = Contact(ipfs=f"/ip4/127.0.0.1/tcp/{network.record.swarm_port}/p2p/{ipfs.peer_id()}")
    with network.treasury(escrow) as account:
        chain.send(account, calls.announce(Address(account.address), contact))
        chain.send(account, Call("Token", "approve", (chain.deployment.address("Vault"), escrow)))
        number = builder.post(chain, account, terms, escrow, catalogue)
    if (own := network.record.verifiers) < terms.min_verifiers:
        remedy = f"Run `assay verify`, or restart the devnet with --verifiers {terms.min_verifiers}"
        say(f"The job waits for verifiers: it needs {terms.min_verifiers}, and the devnet runs {own}. {remedy}")
    return {
        "job": number,
        "builder": account.address,
        "tasks": terms.tasks,
        "escrow": show_tokens(escrow),
        "keep_days": job.payment.keep_days,
        "verifiers": terms.min_verifiers,
        "verifier_stake": show_tokens(terms.verifier_stake),
        "catalogue": catalogue,
    }
