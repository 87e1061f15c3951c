"""Gets a private job's key for its builder or an admitted account, and tells anyone else what is missing."""

from assay.market.connection import Connection
from assay.util.errors import InputError
from assay_protocol.contract_records import Job
from assay_protocol.job_keys import Keyholder
from assay_protocol.privacy import NoKeyError


def unlock(connection: Connection, job: Job) -> None:
    """It asks for the key's password only if the chain shows that the key can open the job."""
    if not job.is_locked or (privacy := job.privacy) is None:
        return
    private, admit = f"job {job.id} is private", f"assay job admit {job.id}"
    try:
        owner = connection.owner
    except InputError:
        raise NoKeyError(f"{private}, and this home has no key. Give the --keystore of one that it admits") from None
    if not privacy.commitment:
        raise NoKeyError(f"{private}, and has admitted nobody yet. Its builder finishes posting it with `{admit}`")
    if owner != job.builder and owner not in privacy.envelopes:
        fault = f"has given {owner} a role, but not its key" if privacy.roles.get(owner) else f"does not admit {owner}"
        remedy = f"Run `assay job enrol`, and ask its builder for `{admit} --reader {owner}`"
        raise NoKeyError(f"{private}, and {fault}. {remedy}")
    Keyholder(connection.account, connection.chain.deployment).unlock(job)
    if job.is_locked:
        raise NoKeyError(f"{private}, and what its builder gave {owner} is not the job's key. Use another key")
