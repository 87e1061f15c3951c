"""Counts a job's rows and tokens, and collects the warnings about its data, model and settings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from assay.config.job_file import JobFile
from assay.data.corpus import Corpus, Sample
from assay.data.sources import Sources
from assay.training.default_rates import rate_warnings

if TYPE_CHECKING:
    from assay.models.loading import Model


@dataclass(frozen=True)
class DataReport:
    """What a job would train on."""

    data_root: str
    """The Merkle root of the tokens as the plan reads them: shuffled, packed, and including the held-out ones."""
    rows: int
    tokens: int
    trained_tokens: int
    held_out_tokens: int
    """These are included in the counts above."""
    truncated_rows: int
    dropped_rows: int
    passes: float
    """How often the job reads its training data."""
    samples: list[Sample]
    from_scratch: bool
    warnings: list[str]

    def lines(self) -> list[str]:
        """Returns the report as text: the samples, with trained tokens in double square brackets, then the counts."""
        lines = []
        for each in self.samples:
            lines.append(f"{each.place}: {each.trained_tokens:,} of {each.tokens:,} tokens [[trained]]")
            lines += [f"  | {line}" for line in each.marked_text().removesuffix("\n").split("\n")]
        return [
            *lines,
            f"Rows            {self.rows:,}, with {self.truncated_rows:,} truncated and {self.dropped_rows:,} dropped",
            f"Tokens          {self.tokens:,}: {self.trained_tokens:,} trained, {self.held_out_tokens:,} held out",
            f"Passes          {self.passes:,.2f} over the data",
            f"Data root       {self.data_root}",
            *(["Weights         random, as the model's folder has no safetensors"] if self.from_scratch else []),
        ]


def data_report(job: JobFile, model: "Model", sources: Sources, corpus: Corpus) -> DataReport:
    tally, training = corpus.tally, job.training
    steps = len(training.trained_lanes) * training.rounds * training.steps
    warnings = []
    if tally.truncated_rows:
        cut = _listed(tally.truncated_rows, f"cut to {job.data.sequence_length:,} tokens", tally.truncated_at)
        warnings.append(f"{cut}. The longest has {tally.longest:,}. To keep all, raise data.sequence_length")
    if tally.dropped_rows:
        dropped = _listed(tally.dropped_rows, "dropped, having no token to train on", tally.dropped_at)
        if tally.longest > job.data.sequence_length and not tally.truncated_rows:
            dropped += (
                f". If an answer starts too late, raise data.sequence_length. The longest row has {tally.longest:,}"
            )
        warnings.append(dropped)
    return DataReport(
        data_root=f"0x{corpus.root.hex()}",
        rows=tally.rows,
        tokens=tally.tokens,
        trained_tokens=tally.trained_tokens,
        held_out_tokens=tally.held_out_tokens,
        truncated_rows=tally.truncated_rows,
        dropped_rows=tally.dropped_rows,
        passes=steps * training.accumulation * training.batch_size / tally.sequences,
        samples=tally.samples,
        from_scratch=model.is_scratch,
        warnings=[*warnings, *tally.warnings, *sources.warnings, *model.warnings, *rate_warnings(job, model)],
    )


def _listed(count: int, fate: str, places: list[str]) -> str:
    rows = "1 row is" if count == 1 else f"{count:,} rows are"
    return f"{rows} {fate}: {'; '.join(places)}{'; and more' if count > len(places) else ''}"
