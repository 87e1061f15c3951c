"""Mixtures that train in a few seconds."""

import numpy as np
import torch

import assay
from assay.config.job_file import load_job
from assay.models.export import export
from assay.training.compile_job import compile_job
from assay.training.plans.local_runner import run_plan
from assay_engine.reference import ReferenceBackend
from assay_protocol.computation import ExactMachine
from assay_protocol.task import Need
from helpers.tiny_jobs import CONFIG, write_job

BACKEND = ReferenceBackend()
REFERENCE = ExactMachine(BACKEND)
SHORT = {"steps": 2, "prefix": 6, "data": {"held_out": 0.02}}
DIPACO, DMOE = SHORT | {"method": "dipaco"}, SHORT | {"method": "dmoe", "lanes": 3}


class Trained:
    def __init__(self, folder, config=CONFIG, **options):
        self.folder, self.compiled = folder, compile_job(load_job(write_job(folder, config, **options)))
        self.plan_builder, self.outcome = self.compiled.plan_builder, self.compiled.outcome
        self.model = self.run()

    def run(self, machine=REFERENCE, absences=None, out="out"):
        run = run_plan(self.plan_builder, machine, self.outcome.model, absences=absences)
        export(self.compiled.package(), run.bundle, run.root, self.folder / out)
        return self.outcome.mixture.holding(run.bundle)

    def loss(self, model=None):
        return self.compiled.held_out_loss(BACKEND, list((model or self.model).tensors.values()))

    def windows(self, places):
        return torch.from_numpy(self.compiled.setup.corpus.whole.tokens[places.reshape(-1, 1) + np.arange(17)]).long()

    def without(self, *labels):
        gone = {self.plan_builder.labels.index(each) for each in labels}
        return {
            task.index: [at for at, x in enumerate(task.inputs) if x.need is Need.OPTIONAL and x.source in gone]
            for task in self.plan_builder.tasks
        }


def loaded_loss(trained, out="out", **options):
    model, tokens = assay.load_mixture(trained.folder / out, **options), trained.compiled.setup.corpus.held_out.tokens
    return loss_of(model, tokens)


def loss_of(model, tokens):
    windows = [torch.from_numpy(tokens[None, at : at + 17]).long() for at in range(0, len(tokens) - 1, 16)]
    return -sum(model(x[:, :-1]).gather(-1, x[:, 1:, None]).sum().item() for x in windows) / (len(tokens) - 1)


def is_same(first, second):
    return first.keys() == second.keys() and all(first[name].tobytes() == second[name].tobytes() for name in first)
