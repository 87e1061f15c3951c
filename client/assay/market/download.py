"""Fetches a job's model. Every byte is checked against a root that is on the chain, or in the manifest that is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import safetensors
import safetensors.numpy

from assay.market.federation.lane_status import LaneSummary, lanes_of
from assay.market.job_status import kept_until
from assay.market.manifest import Manifest, root_in
from assay.market.model_card import model_card
from assay.market.shares.terms import ShareTerms
from assay.models.export import ADAPTER_CONFIG, Package, check_names, export
from assay.models.private_mark import mark
from assay.training.plans.absent_inputs import Absences, absences_in
from assay.util.units import show_size, show_time
from assay.util.validation import JSON_OBJECT
from assay_engine.commitments import bundle_root
from assay_engine.errors import AssayError, MalformedError
from assay_engine.merkle import Root
from assay_engine.tensor import Bundle, DType, Spec, specs_of
from assay_node.task_runner import encoded_bytes
from assay_protocol.contract_records import BASIS_POINTS, Attempt, Job, Status
from assay_protocol.deployment import Deployment
from assay_protocol.ipfs import Cid
from assay_protocol.privacy import Scope
from assay_protocol.store import BUNDLE, FILE, Store

# The bytes as fetched, and the tensors made of them.
_COPIES_IN_MEMORY = 2

Shards = Sequence[tuple[Root, Cid]]
"""The root of each shard of a model, and the catalogue of the claim that holds it."""


class NotReadyError(AssayError):
    """The job has not made its model yet."""


@dataclass(frozen=True)
class Download:
    job: int
    out: Path
    model_root: str
    size_bytes: int
    is_settled: bool
    challengeable_until: str | None
    kept_until: str
    """Keepers are paid to serve the model until then."""
    warnings: list[str]


@dataclass(frozen=True)
class ModelFiles:
    """What a job's description says of its model, and where its builder published the files that go with it."""

    job: int
    manifest: Manifest
    catalogue: Cid
    scope: Scope | None
    keepers: tuple[Cid, ...] = ()
    """Where its keepers list the weights. They are asked first, as its solver may have gone."""

    @property
    def size_bytes(self) -> int:
        return self.manifest.weights_bytes + sum(each.size_bytes for each in self.manifest.files.values())

    def weights(self, store: Store, shards: Shards) -> Bundle:
        self._check_memory()
        pieces, specs = self.manifest.pieces, [Spec(DType.F32, each) for each in self.manifest.tensors.values()]
        parts = zip(shards, pieces.split(specs), strict=True)
        fetched, store = [], store.within(self.scope)
        for (root, catalogue), own in parts:
            fetched.append(store.get_from_any(BUNDLE, root, [*self.keepers, catalogue], encoded_bytes((tuple(own),))))
            if list(specs_of(fetched[-1])) != own:
                raise MalformedError(f"job {self.job} made weights of other shapes than its description says")
        return pieces.joined(fetched)

    def _check_memory(self) -> None:
        if _COPIES_IN_MEMORY * self.size_bytes > psutil.virtual_memory().total:
            raise AssayError(f"the model has {show_size(self.size_bytes)}, too much for this machine. Use a larger one")

    def package(self, store: Store) -> Package:
        self._check_memory()
        listed, store = self.manifest.files.items(), store.within(self.scope)
        files = {name: store.get(FILE, root_in(root), self.catalogue, size) for name, (root, size) in listed}
        package = Package(files, list(self.manifest.tensors), self.manifest.layout)
        try:
            fixed = safetensors.numpy.load(files[package.weights_file])
            JSON_OBJECT.validate_json(files.get(ADAPTER_CONFIG, b"{}"))
        # NumPy refuses some types and shapes that safetensors allows.
        except (safetensors.SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
            raise MalformedError(f"job {self.job}'s builder published a broken model file") from error
        if fixed.keys() & {*self.manifest.tensors, *self.manifest.layout}:
            raise MalformedError(f"job {self.job}'s builder published a tensor under a trained one's name")
        return package


@dataclass(frozen=True)
class JobResult:
    """A job that has made its model."""

    job: Job
    manifest: Manifest
    attempts: list[Attempt]
    """For each shard of the model, the claim that holds it."""

    @property
    def roots(self) -> list[Root]:
        """The root of each shard of the model, as the chain has it."""
        pairs = [(x.claim.result.outputs, at) for x, (_, at) in zip(self.attempts, self.manifest.model, strict=True)]
        if any(number >= len(outputs) for outputs, number in pairs):
            raise MalformedError(f"job {self.job.id}'s description names an output that its last task lacks")
        return [outputs[number] for outputs, number in pairs]

    @property
    def last(self) -> Attempt:
        return max(self.attempts, key=lambda each: each.claim.time)

    @property
    def is_settled(self) -> bool:
        return all(each.status is Status.SETTLED for each in self.attempts)

    @property
    def files(self) -> ModelFiles:
        return ModelFiles(self.job.id, self.manifest, self.job.catalogue, self.job.scope, self.job.keepers_catalogues)

    def package(self, store: Store) -> Package:
        return self.files.package(store)


def download(
    store: Store, deployment: Deployment, result: JobResult, out: Path, base: Path | None, say: Callable[[str], None]
) -> Download:
    job, attempt = result.job, result.last
    provenance = {
        "job": job.id,
        "chain_id": deployment.chain_id,
        "market": deployment.address("Market"),
        "builder": job.builder,
        "plan_root": f"0x{job.terms.plan.hex()}",
        "tasks": job.terms.tasks,
        "solvers": len({each.solver for each in job.latest.values()}),
        "audit_rate": job.terms.audit_rate / BASIS_POINTS,
        "audited_tasks": sum(each.was_claimed and each.claim.audit.attestation > 0 for each in job.latest.values()),
        "convicted_accounts": len(job.convicted),
        "trained_at": show_time(attempt.claim.time),
        "is_settled": result.is_settled,
        "catalogue": attempt.claim.catalogue,
        **mark(job.privacy is not None),
    }
    shards = [(root, each.claim.catalogue) for root, each in zip(result.roots, result.attempts, strict=True)]
    model_root, warnings = write_model(
        store, result.files, shards, provenance, ShareTerms.of(job), lanes_of(job), absences_in(job), out, base, say
    )
    if not result.is_settled:
        warnings.append(
            "Its claims have not settled, so a challenge could still change the model. `assay job verify` replays them"
        )
    return Download(
        job=job.id,
        out=out,
        model_root=model_root,
        size_bytes=result.files.size_bytes,
        is_settled=result.is_settled,
        challengeable_until=None if result.is_settled else show_time(attempt.deadline),
        kept_until=kept_until(job, result.attempts),
        warnings=warnings,
    )


def write_model(
    store: Store,
    files: ModelFiles,
    shards: Shards,
    provenance: dict[str, Any],
    shares: ShareTerms | None,
    lanes: Sequence[LaneSummary],
    absences: Absences,
    out: Path,
    base: Path | None,
    say: Callable[[str], None],
) -> tuple[str, list[str]]:
    """Fetches a model and writes its folder. Returns its root, and any warnings.

    What has arrived stays in the store and in IPFS, so another call fetches only the rest.
    """
    manifest = files.manifest
    check_names(out, manifest.files)
    say(f"Fetching {show_size(files.size_bytes)}")
    package, weights = files.package(store), files.weights(store, shards)
    root = bundle_root(weights)
    if shares:
        provenance |= {"equity": shares.equity, "royalty": shares.royalty, "shares": shares.address}
    unaudited = [each.lane for each in lanes if not each.is_audited]
    if lanes:
        provenance["unaudited_lanes"] = unaudited
    model_root = f"0x{root.hex()}"
    record = provenance | {"absences": absences}
    export(package, weights, root, out, base, record, model_card(manifest, provenance, model_root, lanes))
    warnings = []
    if unaudited:
        numbers = ", ".join(map(str, unaudited))
        warnings.append(f"No verifier could audit lane {numbers}, whose updates are taken on trust")
    if manifest.base_source == "folder" and ADAPTER_CONFIG in manifest.files and base is None:
        warnings.append(
            f"These adapters need {manifest.base!r}, a folder of their builder's. Name your copy with --base"
        )
    return model_root, warnings
