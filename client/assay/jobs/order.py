"""A job file made ready to post: its plan, its files and its description."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace

from pydantic import ValidationError

from assay import builder
from assay.compiled import CompiledJob, compile_job
from assay.data.reading import Sources
from assay.export import Package
from assay.federation.cards import LaneCard
from assay.federation.compiled import FederatedJob
from assay.jobfile import JobFile
from assay.jobs.checking import DataReport, report_on
from assay.jobs.manifest import FILE, MAX_MANIFEST_BYTES, Manifest, Spot, stored
from assay.json_files import first_fault
from assay.pieces import Pieces
from assay.privacy.host import Guests, guests_of
from assay.privacy.table import PrivacyTable
from assay_protocol.chain import Chain
from assay_protocol.plan import Plan
from assay_protocol.records import NOBODY, Terms
from assay_protocol.statements import Address
from assay_protocol.store import Store


@dataclass(frozen=True)
class Order:
    compiled: CompiledJob
    plan: Plan
    scrutiny: builder.Scrutiny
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

    def terms(self, chain: Chain) -> Terms:
        """All that the job file decides of them, whether a builder posts it or a campaign."""
        job, blueprint = self.compiled.job, self.compiled.blueprint
        terms = builder.terms_for(chain, blueprint, self.plan, job.payment.rate, self.scrutiny, job.payment.keep_s)
        if job.privacy:
            gate = chain.deployment.address("Federations" if self.cards else "Admissions")
            terms = terms._replace(gate=gate, bond=job.privacy.bond_units)
        return terms._replace(guardian=Address(job.halting.guardian or NOBODY), equity=job.payment.equity_points)

    def escrow(self, terms: Terms) -> int:
        return builder.escrow_for(self.plan.tasks, terms.rate, terms.audit_rate, terms.audit_segments, terms.equity)

    def publish(self, store: Store) -> str:
        """Returns what the chain records: the catalogue, and the manifest's root."""
        manifest, *files = (store.put(FILE, each) for each in (_encoded(self.manifest), *self.package.files.values()))
        return f"{builder.publish(store, self.compiled.blueprint, self.plan, [manifest, *files])}#{manifest.hex()}"


def order_for(job: JobFile, sources: Sources, usual: builder.Scrutiny, say: Callable[[str], None]) -> Order:
    """`usual` stands for whatever the job file leaves unsaid about verification."""
    scrutiny = replace(usual, **job.verification.model_dump(exclude_unset=True))
    say("Tracing the model, its gradient and its optimiser")
    compiled = compile_job(job, screened=scrutiny.share < 1, sources=sources)
    package = compiled.package()
    try:
        manifest = _manifest(compiled, package, sources)
    except ValidationError as error:
        raise job.error("model.base", f"it cannot be described ({first_fault(error)}). Choose another model") from None
    if len(_encoded(manifest)) > MAX_MANIFEST_BYTES:
        raise job.error("model.base", "it has too many tensors to be described. Choose a smaller model")
    plan, data = compiled.blueprint.plan(job.payment.keep_s), report_on(job, compiled.model, sources, compiled.corpus)
    return Order(compiled, plan, scrutiny, package, manifest, data)


def _encoded(manifest: Manifest) -> bytes:
    return manifest.model_dump_json().encode()


def _manifest(compiled: CompiledJob, package: Package, sources: Sources) -> Manifest:
    job, model, tally, blueprint = compiled.job, compiled.model, compiled.corpus.tally, compiled.blueprint
    losses, settings = dict(compiled.outcome.lanes.losses), job.training.settings
    pieces, specs, stages = Pieces.of(compiled.outcome.model), compiled.weight_specs, compiled.outcome.lanes.stages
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
        memory_bytes=max(recipe.demand.memory_bytes for recipe in blueprint.recipes.values()),
        model=list(pieces.outputs),
        homes=list(pieces.homes),
        spots=[Spot(*place, losses.get(task), stages.get(task)) for task, place in enumerate(blueprint.places)],
        tensors={name: spec.shape for name, spec in zip(package.names, specs, strict=True)},
        layout={name: (shape, list(slices)) for name, (shape, slices) in package.layout.items()},
        files=stored(package.files),
    )
