"""A job file made ready to post: its plan, its files and its description."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace

from pydantic import ValidationError

from assay.config.job_file import JobFile
from assay.config.privacy_table import PrivacyTable
from assay.data.sources import Sources
from assay.market import job_terms
from assay.market.manifest import FILE, MAX_MANIFEST_BYTES, Manifest, Spot, stored
from assay.market.privacy.admission import Guests, guests_of
from assay.models.export import Package
from assay.training.check_job import DataReport, report_on
from assay.training.compile_job import CompiledJob, compile_job
from assay.training.federation.compile_job import FederatedJob
from assay.training.federation.lane_card import LaneCard
from assay.training.plans.model_shards import ModelShards
from assay.util.json_files import first_fault
from assay_protocol.chain import Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import NOBODY, JobTerms
from assay_protocol.plan import Plan
from assay_protocol.store import Store


@dataclass(frozen=True)
class PreparedJob:
    compiled: CompiledJob
    plan: Plan
    audit_settings: job_terms.AuditSettings
    package: Package
    manifest: Manifest
    data: DataReport

    @property
    def is_private(self) -> bool:
        return self.compiled.job.privacy is not None

    @property
    def cards(self) -> list[LaneCard]:
        return self.compiled.cards if isinstance(self.compiled, FederatedJob) else []

    @property
    def guests(self) -> Guests:
        """Those that the job file names, with each lane's holder and readers."""
        table = self.compiled.job.privacy or PrivacyTable()
        holders, readers = [x.holder for x in self.cards], [each for x in self.cards for each in x.readers]
        return guests_of([*table.solvers, *holders], [*table.verifiers, *readers], table.readers)

    def terms(self, chain: Chain) -> JobTerms:
        """All that the job file decides of them, whether a builder posts it or a campaign."""
        job, plan_builder = self.compiled.job, self.compiled.plan_builder
        terms = job_terms.terms_for(
            chain, plan_builder, self.plan, job.payment.rate, self.audit_settings, job.payment.keep_s
        )
        if job.privacy:
            gate = chain.deployment.address("Federations" if self.cards else "Admissions")
            terms = terms._replace(gate=gate, bond=job.privacy.bond_units)
        return terms._replace(guardian=Address(job.halting.guardian or NOBODY), equity=job.payment.equity_points)

    def escrow(self, terms: JobTerms) -> int:
        return job_terms.escrow_for(self.plan.tasks, terms.rate, terms.audit_rate, terms.audit_segments, terms.equity)

    def publish(self, store: Store) -> str:
        """Returns what the chain records: the catalogue, and the manifest's root."""
        manifest, *files = (store.put(FILE, each) for each in (_encoded(self.manifest), *self.package.files.values()))
        return f"{job_terms.publish(store, self.compiled.plan_builder, self.plan, [manifest, *files])}#{manifest.hex()}"


def prepare_job(
    job: JobFile, sources: Sources, usual: job_terms.AuditSettings, say: Callable[[str], None]
) -> PreparedJob:
    """`usual` stands for whatever the job file leaves unsaid about verification."""
    audit_settings = replace(usual, **job.verification.model_dump(exclude_unset=True))
    say("Tracing the model, its gradient and its optimiser")
    compiled = compile_job(job, screened=audit_settings.share < 1, sources=sources)
    package = compiled.package()
    try:
        manifest = _manifest(compiled, package, sources)
    except ValidationError as error:
        raise job.error("model.base", f"it cannot be described ({first_fault(error)}). Choose another model") from None
    if len(_encoded(manifest)) > MAX_MANIFEST_BYTES:
        raise job.error("model.base", "it has too many tensors to be described. Choose a smaller model")
    plan, data = (
        compiled.plan_builder.plan(job.payment.keep_s),
        report_on(job, compiled.model, sources, compiled.corpus),
    )
    return PreparedJob(compiled, plan, audit_settings, package, manifest, data)


def _encoded(manifest: Manifest) -> bytes:
    return manifest.model_dump_json().encode()


def _manifest(compiled: CompiledJob, package: Package, sources: Sources) -> Manifest:
    job, model, tally, plan_builder = compiled.job, compiled.model, compiled.corpus.tally, compiled.plan_builder
    losses, settings = dict(compiled.outcome.lanes.losses), job.training.settings
    pieces, specs, stages = ModelShards.of(compiled.outcome.model), compiled.weight_specs, compiled.outcome.lanes.stages
    lists = {key: ", ".join(f"{x:g}" for x in each) for key, each in settings.items() if isinstance(each, list)}
    settings |= {key: textwrap.shorten(each, 300) for key, each in lists.items()}
    settings |= job.model.adapters
    # Their numbers alone, as the folders are paths on this machine.
    settings |= {"replace": ", ".join(job.model.replace)} if job.model.replace else {}
    source = sources.files[0].path.name if sources.files else f"{job.training.lanes} holders' data"
    default_name = f"{model.name.rpartition('/')[2]} on {source}"
    return Manifest(
        name=job.model.name or default_name.encode(errors="replace").decode()[:100],
        base=model.name,
        base_source="scratch" if model.is_scratch else "folder" if model.folder else "hub",
        base_revision=model.revision,
        settings=settings | {"seed": str(job.training.seed), "sequence_length": job.data.sequence_length},
        data_root=f"0x{compiled.corpus.root.hex()}",
        rows=tally.rows,
        tokens=tally.tokens,
        trained_tokens=tally.trained_tokens,
        memory_bytes=max(recipe.demand.memory_bytes for recipe in plan_builder.recipes.values()),
        model=list(pieces.outputs),
        homes=list(pieces.homes),
        spots=[Spot(*place, losses.get(task), stages.get(task)) for task, place in enumerate(plan_builder.places)],
        tensors={name: spec.shape for name, spec in zip(package.names, specs, strict=True)},
        layout={name: (shape, list(slices)) for name, (shape, slices) in package.layout.items()},
        files=stored(package.files),
    )
