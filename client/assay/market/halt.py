"""A guardian's one power: to end a job's new work."""

from dataclasses import dataclass

from assay.chain.staking import StakingStep
from assay.chain.transactor import Transactor
from assay.util.amounts import round_tokens
from assay.util.errors import InputError
from assay_protocol.chain import Call
from assay_protocol.contract_records import NOBODY, Job, Status


@dataclass(frozen=True)
class GuardianPurse(Transactor):
    def halt(self, number: int) -> None:
        """A job that is closed already is left as it is, so this may be run again."""
        self.catch_up()
        job = self.indexer.job(number)
        if job.terms.guardian == NOBODY:
            raise InputError(f"job {number} names no guardian. Only its builder can stop it, with `assay job cancel`")
        if job.terms.guardian != self.owner:
            whose = f"job {number}'s guardian is {job.terms.guardian}, and this key is {self.owner}'s"
            raise InputError(f"{whose}. Give the guardian's --keystore")
        if job.closed:
            self.say(f"Job {number} is closed already, so nothing is sent")
            return
        left = round_tokens(self.indexer.books.jobs[number].left)
        says = f"halt job {number} for good, and return the {left} tokens that no lease has reserved to {job.builder}"
        self.ask([step := StakingStep(says, Call("Market", "close", (number,)))], *_consequences(job))
        self.send([step], "JobNotOpen")


def _consequences(job: Job) -> list[str]:
    statuses = [each.status for each in job.latest.values()]
    leased, claimed = statuses.count(Status.LEASED), statuses.count(Status.CLAIMED)
    untaken = job.terms.tasks - leased - sum(each.stands for each in job.latest.values())
    notes = {
        f"leave the job unfinished: {untaken:,} of its {job.terms.tasks:,} tasks will never be run": untaken,
        "NOT stop the job's result: every task has been leased or done": not untaken,
        f"let {leased:,} leased and {claimed:,} claimed tasks run their course. One that falls is not run again": (
            leased + claimed
        ),
    }
    return [text for text, holds in notes.items() if holds]
