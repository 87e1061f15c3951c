"""Makes a job ready to post: compiles its plan, packages its model's files and writes its manifest."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from pydantic import ValidationError

from assay.config.job_file import JobFile
from assay.data.sources import Sources
from assay.market import job_terms, keeping
from assay.market.manifest import Manifest, TaskPosition, stored
from assay.market.privacy.job_access import JobAccess, access_of
from assay.models.export import Package
from assay.training.compile_job import compile_job
from assay.training.data_report import DataReport
from assay.training.job_compiler import CompiledJob
from assay.training.plans.model_shards import ModelShards
from assay.util.validation import first_fault
from assay_protocol.chain import Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import NOBODY, JobTerms
from assay_protocol.layout import LAYOUT, MAX_MANIFEST_BYTES, Layout
from assay_protocol.plan import Plan
from assay_protocol.store import FILE, Store


@dataclass(frozen=True)
class PreparedJob:
    compiled: CompiledJob
    plan: Plan
    audit_settings: job_terms.AuditSettings
    package: Package
    manifest: Manifest
    data: DataReport
    access: JobAccess

    @cached_property
    def layout(self) -> Layout:
        """What its keepers hold. The post names the manifest, which two homes may word differently."""
        files = [data for _, data in sorted(self.package.files.items())]
        return keeping.layout_of(self.compiled.plan_builder, self.manifest.pieces.outputs, files)

    def keep_pay(self, gas_price: Fraction = Fraction(0)) -> int:
        payment = self.compiled.job.payment
        return keeping.keep_pay(self.layout, self.plan, payment.rate, payment.keep_s, gas_price)

    def terms(self, chain: Chain, keep_pay: int | None = None) -> JobTerms:
        """Returns the on-chain terms that the job file decides, whether a builder or a campaign posts the job.

        `keep_pay` is that of a quote, which may know the price of gas.
        """
        job, plan_builder = self.compiled.job, self.compiled.plan_builder
        terms = job_terms.terms_for(
            chain, plan_builder, self.plan, job.payment.rate, self.audit_settings, job.payment.keep_s
        )
        terms = keeping.with_keeping(terms, self.layout, self.keep_pay() if keep_pay is None else keep_pay)
        terms = self.access.restrict(chain, terms)
        return terms._replace(guardian=Address(job.halting.guardian or NOBODY), equity=job.payment.equity_points)

    def escrow(self, terms: JobTerms) -> int:
        work = job_terms.escrow_for(self.plan.counted, terms.rate, terms.audit_rate, terms.audit_segments, terms.equity)
        return work + terms.keep_pay

    def publish(self, store: Store) -> str:
        """Stores the job's files, and returns what the chain records: the catalogue and the manifest's root."""
        manifest, *files = (store.put(FILE, each) for each in (_encoded(self.manifest), *self.package.files.values()))
        others = [manifest, *files, store.put(LAYOUT, self.layout)]
        return f"{job_terms.publish(store, self.compiled.plan_builder, self.plan, others)}#{manifest.hex()}"


def prepare_job(
    job: JobFile, sources: Sources, usual: job_terms.AuditSettings, say: Callable[[str], None]
) -> PreparedJob:
    """`usual` gives the audit settings that the job file's `[verification]` table leaves out."""
    audit_settings = replace(usual, **job.verification.model_dump(exclude_unset=True))
    say("Tracing the model, its gradient and its optimiser")
    compiled = compile_job(job, screened=audit_settings.share < 1, sources=sources)
    package = compiled.package()
    try:
        manifest = _manifest(compiled, package)
    except ValidationError as error:
        raise job.error("model.base", f"it cannot be described ({first_fault(error)}). Choose another model") from None
    if len(_encoded(manifest)) > MAX_MANIFEST_BYTES:
        raise job.error("model.base", "it has too many tensors to be described. Choose a smaller model")
    report = compiled.setup.report
    return PreparedJob(compiled, compiled.plan, audit_settings, package, manifest, report, access_of(compiled))


def _encoded(manifest: Manifest) -> bytes:
    return manifest.model_dump_json().encode()


def _manifest(compiled: CompiledJob, package: Package) -> Manifest:
    job, origin, report, plan_builder = (
        compiled.job,
        compiled.setup.origin,
        compiled.setup.report,
        compiled.plan_builder,
    )
    lanes, settings = compiled.outcome.lanes, job.training.settings
    pieces, specs = ModelShards.of(compiled.outcome.model), compiled.weight_specs
    lists = {key: ", ".join(f"{x:g}" for x in each) for key, each in settings.items() if isinstance(each, list)}
    settings |= {key: textwrap.shorten(each, 300) for key, each in lists.items()}
    settings |= job.model.adapters
    # Only the experts' numbers are published, as their folders are paths on this machine.
    settings |= {"replace": ", ".join(job.model.replace)} if job.model.replace else {}
    default_name = f"{origin.name.rpartition('/')[2]} on {compiled.setup.data_name}"
    return Manifest(
        name=job.model.name or default_name.encode(errors="replace").decode()[:100],
        base=origin.name,
        base_source=origin.source,
        base_revision=origin.revision,
        settings=settings | {"seed": str(job.training.seed), "sequence_length": job.data.sequence_length},
        data_root=report.data_root,
        rows=report.rows,
        tokens=report.tokens,
        trained_tokens=report.trained_tokens,
        memory_bytes=max(recipe.demand.memory_bytes for recipe in plan_builder.recipes.values()),
        model=list(pieces.outputs),
        homes=list(pieces.homes),
        spots=[
            TaskPosition(*place, lanes.leaf_losses.get(leaf), lanes.leaf_stages.get(leaf))
            for leaf, place in enumerate(plan_builder.leaf_places)
        ],
        rule=plan_builder.rule,
        rounds_in_period=plan_builder.rounds_in_period,
        tensors={name: spec.shape for name, spec in zip(package.names, specs, strict=True)},
        layout={name: (shape, list(slices)) for name, (shape, slices) in package.layout.items()},
        files=stored(package.files),
    )
