"""Derives the keys of private jobs from an account's key and the deployment, so none is stored and none can be lost."""

import hmac
from functools import lru_cache

from eth_account.signers.local import LocalAccount
from nacl.exceptions import CryptoError
from nacl.public import PrivateKey, PublicKey, SealedBox

from assay_protocol.chain_types import Call
from assay_protocol.claims import Address
from assay_protocol.contract_records import Job, JobTerms
from assay_protocol.deployment import Deployment

_REMEMBERED_ENVELOPES = 4096


class Keyholder:
    def __init__(self, account: LocalAccount, deployment: Deployment) -> None:
        self.address, self._secret = Address(account.address), bytes(account.key)
        self._domain = deployment.chain_id.to_bytes(32) + bytes.fromhex(deployment.address("Market")[2:])
        self._private_key = PrivateKey(self.derive(b"envelopes"))
        self.public_key = bytes(self._private_key.public_key)
        self._opened = lru_cache(maxsize=_REMEMBERED_ENVELOPES)(self.open)

    @property
    def enrolment(self) -> Call:
        return Call("Admissions", "enrol", (self.public_key,))

    def derive(self, purpose: bytes) -> bytes:
        """Derives a secret from the account's key, for one purpose in one deployment."""
        return hmac.digest(self._secret, b"assay private jobs" + self._domain + purpose, "sha256")

    def job_key(self, terms: JobTerms) -> bytes:
        """The key of a job that this account posts. It is needed before the job has a number, so it uses the terms."""
        return self.derive(b"job" + terms.plan + terms.deadline.to_bytes(8))

    def commitment(self, job: int, key: bytes) -> bytes:
        """Commits to a job's key. It takes the key to make one, so an envelope is useless in another job."""
        return hmac.digest(key, b"assay commitment" + self._domain + job.to_bytes(32), "sha256")

    def open(self, envelope: bytes) -> bytes | None:
        try:
            return SealedBox(self._private_key).decrypt(envelope)
        except CryptoError:
            return None

    def key_of(self, job: Job) -> bytes | None:
        """A private job's committed key, if this is its builder or has an envelope that holds it."""
        if (privacy := job.privacy) is None:
            return None
        envelope = privacy.envelopes.get(self.address)
        keys = self.job_key(job.terms) if job.builder == self.address else None, envelope and self._opened(envelope)
        return next((key for key in keys if key and self.commitment(job.id, key) == privacy.commitment), None)

    def unlock(self, job: Job) -> None:
        if job.privacy:
            job.privacy.key = self.key_of(job)


def envelope_for(public_key: bytes, key: bytes) -> bytes | None:
    """None for a public key that no box can be made for, such as the zero of an address that has not enrolled."""
    try:
        return bytes(SealedBox(PublicKey(public_key)).encrypt(key))
    except CryptoError:
        return None
