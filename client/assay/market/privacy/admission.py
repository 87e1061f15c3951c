"""Plans the transactions that give out a private job's key. What the chain shows as done already is left out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from eth_account.signers.local import LocalAccount

from assay.chain.staking import TransactionStep
from assay.market.privacy.allowlist import names_of
from assay.training.federation.lane_card import LaneCard
from assay.util.errors import InputError
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import Job, JobTerms
from assay_protocol.job_keys import Keyholder, envelope_for
from assay_protocol.privacy import Privacy, Roles, Scope
from assay_protocol.snapshot import Snapshot
from assay_protocol.store import Store

Guests = Mapping[Address, Roles]

MAX_WORKERS = 16
_OWNERS_PER_CALL = 8
_GAS_PER_CALL, _GAS_PER_ENTRY = 60_000, 35_000


def guests_of(solvers: Iterable[str] = (), verifiers: Iterable[str] = (), readers: Iterable[str] = ()) -> Guests:
    guests: dict[Address, Roles] = {}
    for role, owners in zip(Roles, (solvers, verifiers, readers), strict=True):
        guests |= {Address(each): guests.get(Address(each), role) | role for each in owners}
    return guests


@dataclass(frozen=True)
class PrivateJobOwner:
    chain: Chain
    account: LocalAccount

    @cached_property
    def _keyholder(self) -> Keyholder:
        return Keyholder(self.account, self.chain.deployment)

    def enrolling(self) -> list[TransactionStep]:
        """Publishes this account's encryption key, unless that is done."""
        holder = self._keyholder
        is_enrolled = self.chain.read(Call("Admissions", "publicKeys", (holder.address,))) == holder.public_key
        return [] if is_enrolled else [TransactionStep(f"let private jobs admit {holder.address}", holder.enrolment)]

    def encrypting(self, store: Store, terms: JobTerms) -> Store:
        """The store to publish a job from. Its scope is that of job 0, as the job has no number yet."""
        key = self._keyholder.job_key(terms)
        return store.within(Scope(self._keyholder.commitment(0, key), key))

    def notices(self, state: Snapshot, guests: Guests) -> list[str]:
        """Says what posting a private job reveals. Before any payment, it refuses owners that could not be admitted."""
        keys = {owner: count_keys(self.chain, state, owner, roles) for owner, roles in guests.items()}
        gas = sum(_GAS_PER_CALL / _OWNERS_PER_CALL + _GAS_PER_ENTRY * (1 + each) for each in keys.values())
        return [
            "ENCRYPT the data and the model on IPFS. Their sizes and roots are public, and anyone who gives up a bond"
            " can have a few KiB of them opened in a dispute",
            *(_describe(owner, roles, keys[owner]) for owner, roles in guests.items()),
            f"spend up to {round(_GAS_PER_CALL + gas):,} more gas on the job's key",
        ]

    def forming(self, job: Job, cards: Sequence[LaneCard]) -> list[TransactionStep]:
        """Fixes a federated job's lanes. It precedes the first admission, so that everyone admitted knows them."""
        if job.lanes or not cards:
            return []
        call = Call("Federations", "form", (job.id, tuple((x.holder, x.root, tuple(x.readers)) for x in cards)))
        gas = _GAS_PER_CALL + _GAS_PER_ENTRY * sum(2 + len(each.readers) for each in cards)
        return [TransactionStep(f"fix the job's {len(cards)} lanes, with their holders and readers", call, gas=gas)]

    def inviting(self, state: Snapshot, job: Job, guests: Guests) -> list[TransactionStep]:
        """Admits those in the job file, but for any that the builder has since barred."""
        barred = {owner for owner, roles in privacy_of(job).roles.items() if not roles}
        return self.adding(state, job, {owner: each for owner, each in guests.items() if owner not in barred})

    def adding(self, state: Snapshot, job: Job, guests: Guests) -> list[TransactionStep]:
        """Adds these roles to those that the job has given, and gives its key to every admitted owner's new keys."""
        known = {owner: roles for owner, roles in privacy_of(job).roles.items() if roles}
        for owner in guests.keys() - known.keys():
            count_keys(self.chain, state, owner, guests[owner])
        return self.admitting(state, job, known | {x: roles | known.get(x, roles) for x, roles in guests.items()})

    def barring(self, state: Snapshot, job: Job, owner: Address) -> list[TransactionStep]:
        if owner not in privacy_of(job).roles:
            raise InputError(f"job {job.id} has never admitted {owner}. `assay job watch {job.id} --once` lists who is")
        return self.admitting(state, job, {owner: Roles(0)})

    def admitting(self, state: Snapshot, job: Job, guests: Guests) -> list[TransactionStep]:
        """Sets these owners' roles, and gives the job's key to each of their keys that lacks it."""
        privacy, key = privacy_of(job), self._keyholder.job_key(job.terms)
        commitment = self._keyholder.commitment(job.id, key)
        changes = []
        for owner, roles in guests.items():
            enrolled = _enrolled(self.chain, state, owner) if roles else {}
            new = [(each, envelope_for(enrolled[each], key)) for each in enrolled if each not in privacy.envelopes]
            if new or privacy.roles.get(owner, Roles(0)) != roles:
                changes.append((owner, roles, new))
        steps = []
        # The commitment is made even with nobody to admit, as the builder's own commands check their key against it.
        for start in range(0, max(len(changes), not privacy.commitment), _OWNERS_PER_CALL):
            batch = changes[start : start + _OWNERS_PER_CALL]
            admissions = tuple((owner, int(roles)) for owner, roles, _ in batch)
            envelopes = tuple(envelope for _, _, new in batch for envelope in new)
            says = "; ".join(_describe(owner, roles, len(x)) for owner, roles, x in batch) or "commit to the job's key"
            gas = _GAS_PER_CALL + _GAS_PER_ENTRY * (len(admissions) + len(envelopes))
            steps.append(
                TransactionStep(says, Call("Admissions", "admit", (job.id, commitment, admissions, envelopes)), gas=gas)
            )
        return steps


def count_keys(chain: Chain, state: Snapshot, owner: Address, roles: Roles) -> int:
    """How many of the owner's keys can be given the job's. It refuses an owner with none."""
    if roles & ~Roles.READER and (employer := state.accounts.employer_of(owner)):
        raise InputError(f"{owner} has no stake, and {employer} has named it as a worker. Admit the stake's owner")
    if enrolled := _enrolled(chain, state, owner):
        return len(enrolled)
    remedy = "Check that it is the stake's owner, and have it run its node with --private, or `assay job enrol`"
    raise InputError(f"{owner} has enrolled no key, so it cannot be given the job's. {remedy}")


def _enrolled(chain: Chain, state: Snapshot, owner: Address) -> dict[Address, bytes]:
    """The public keys of the owner and its workers. They are capped, as the builder pays for each one's envelope."""
    workers = sorted(worker for each, worker in state.accounts.workers if each == owner)[:MAX_WORKERS]
    found = {each: chain.read(Call("Admissions", "publicKeys", (each,))) for each in (owner, *workers)}
    return {holder: public_key for holder, public_key in found.items() if envelope_for(public_key, bytes(32))}


def privacy_of(job: Job) -> Privacy:
    if job.privacy is None:
        raise InputError(f"job {job.id} is public, and open to all. A job file with [privacy] makes a private one")
    return job.privacy


def _describe(owner: Address, roles: Roles, new_keys: int) -> str:
    if not roles:
        return f"bar {owner} from new work. It can still read all of the job"
    keys = f", and let {new_keys} of its keys READ ALL of the job, for good" if new_keys else ""
    return f"admit {owner} as a {' and '.join(names_of(roles))}{keys}"
