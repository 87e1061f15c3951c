"""The SDK's reports in words."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from assay.cli import terminal
from assay.util.amounts import round_tokens

if TYPE_CHECKING:
    from assay.client import Cancellation
    from assay.market.download import Download
    from assay.market.job_status import DisputeSummary, JobStatus
    from assay.market.privacy.allowlist import Access
    from assay.market.quote import Quote
    from assay.market.replay import Verification
    from assay.market.submit import Submission

R = TypeVar("R")

_SHOWN_LOSSES = 8


@dataclass(frozen=True)
class Listing:
    jobs: list[Any]


def show(report: R, lines_of: Callable[[R], Iterable[str]], as_json: bool) -> None:
    if as_json:
        terminal.print_json(report)
    for line in () if as_json else lines_of(report):
        print(terminal.printable(line, keeps_lines=False))
    terminal.print_warnings(getattr(report, "warnings", ()))


def row(label: str, text: object) -> str:
    return f"{label:16}{text}"


def quote_lines(quote: "Quote") -> Iterator[str]:
    from assay.util.units import show_size

    basis = (
        f"{quote.recent_leases:,} recent leases"
        if quote.recent_leases
        else "gas alone, so it is the least that could do"
    )
    suggested = (
        f"{round_tokens(quote.suggested_price)}, from {basis}" if quote.suggested_price else "none without leases"
    )
    coins = "" if quote.gas_coins is None else f", or {round_tokens(quote.gas_coins)} of the gas coin"
    yield row("Work", f"{quote.work:,} units, in {quote.tasks:,} tasks")
    yield row("Price", f"{round_tokens(quote.price)} tokens a unit. Suggested: {suggested}")
    parts = f"{round_tokens(quote.pay)} in pay, and about {round_tokens(quote.audit_fees)} in audit fees"
    yield row("Total", f"{round_tokens(quote.total)} tokens: {parts}")
    yield row("Escrow", f"{round_tokens(quote.escrow)} tokens. What is not spent comes back")
    yield row("Gas", f"up to {quote.gas:,}{coins}. A solver spends about {quote.task_gas:,} a training task")
    yield row("Cost", f"{quote.cost_multiple:,.2f} times that of the training steps alone")
    odds = f"{quote.task_audit_chance:.0%} of tasks are audited, and {quote.step_audit_chance:.0%} of steps replayed"
    yield row("Audit odds", f"{odds}. Verifiers needed: {quote.verifiers}")
    yield row("Stake", f"{round_tokens(quote.stake)} tokens for a verifier's seat, and up to that for a task")
    if quote.guardian:
        yield row("Guardian", f"{quote.guardian} can halt new work at any time")
    if quote.shares:
        yield row("Shares", quote.shares)
    if quote.is_private:
        yield row("Private", "its data, weights and updates are sealed to those that you admit")
    yield from (row(f"Lane {each.lane}", each) for each in quote.lanes)
    sizes = map(show_size, (quote.upload_bytes, quote.update_bytes, quote.download_bytes))
    yield row("Traffic", "{} from you to each node, {} of updates, and {} to download".format(*sizes))
    yield row("Memory", f"{show_size(quote.memory_bytes)} on each node")
    if quote.advice:
        yield row("Recommended", quote.advice)


def submission_lines(posted: "Submission") -> Iterator[str]:
    yield row("Job", posted.job)
    yield row("Builder", posted.builder)
    yield row("Escrow", f"{round_tokens(posted.escrow)} tokens")
    yield row("Data root", posted.data_root)


def _loss(loss: float | None) -> str:
    return "not finite" if loss is None else f"{loss:.3f}"


def progress_line(status: "JobStatus") -> str:
    money = status.money
    loss = f", loss {_loss(status.losses[-1].loss)} in round {status.losses[-1].round}" if status.losses else ""
    spending = f"{round_tokens(money.spent)} spent and {round_tokens(money.reserved)} reserved"
    halt = f"Halted by {status.halted_by}. " if status.halted_by and status.phase != "halted" else ""
    return f"{status.done:,} of {status.tasks:,} tasks{loss}, {spending}. {halt}{status.reason}"


def dispute_line(dispute: "DisputeSummary") -> str:
    subject = f"{dispute.defender}'s {dispute.subject} on task {dispute.task}"
    outcome = {
        "open": "is challenged",
        "convicted": "is convicted",
        "upheld": "is upheld",
        "moot": "had fallen already",
    }
    return f"Dispute {dispute.dispute}: {subject} {outcome[dispute.verdict]}"


def status_lines(status: "JobStatus") -> Iterator[str]:
    money = {name: round_tokens(amount) for name, amount in vars(status.money).items()}
    yield row("Job", f"{status.job}: {status.name}" if status.name else status.job)
    yield row(status.phase.capitalize(), status.reason)
    if status.guardian:
        yield row("Guardian", f"{status.guardian} {'has halted it' if status.halted_by else 'can halt new work'}")
    if status.campaign:
        yield row("Funded by", f"campaign {status.campaign}")
    if status.shares:
        yield row("Shares", status.shares)
    if status.access:
        yield from access_lines(status.access)
    yield from (row(f"Lane {each.lane}", each) for each in status.lanes)
    forgone = f". {status.forgone:,} came too late for their rounds" * bool(status.forgone)
    yield row("Tasks", f"{status.done:,} of {status.tasks:,} done, and {status.settled:,} settled{forgone}")
    if shown := status.losses[-_SHOWN_LOSSES:]:
        yield row("Loss", ", ".join(f"{_loss(each.loss)} in round {each.round}" for each in shown))
    yield row("Price", f"{round_tokens(status.price)} tokens a unit")
    sums = "{funded} funded: {spent} spent, {reserved} reserved, {left} left and {refunded} refunded"
    yield row("Tokens", sums.format(**money))
    yield from map(dispute_line, status.disputes)
    yield row("Kept until", status.kept_until) if status.kept_until else row("Deadline", status.deadline)


def access_lines(access: "Access") -> Iterator[str]:
    yield row("Private", f"{access.keys:,} keys besides its builder's can read it")
    for guest in access.admitted:
        yield row("Admits" if guest.roles else "Has barred", f"{guest.owner} {' and '.join(guest.roles)}".rstrip())


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    return table_lines([headings, *rows])


def table_lines(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The first row has the headings. A column with nothing under its heading is left out."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True))


def listing_lines(listing: Listing) -> Iterator[str]:
    rows = [("Job", "Phase", "Tasks", "Price", "Spent", "Left", "Guardian", "Name")]
    for job in listing.jobs:
        price, spent, left = map(round_tokens, (job.price, job.money.spent, job.money.left))
        phase = job.phase + ", halted" * bool(job.halted_by and job.phase != "halted")
        tasks = f"{job.done}/{job.tasks}"
        rows.append((str(job.job), phase, tasks, price, spent, left, job.guardian or "", job.name or ""))
    yield from table_lines(rows) if listing.jobs else ["No jobs. `--all` lists those of every key"]


def cancellation_lines(done: "Cancellation") -> Iterator[str]:
    yield row("Job", f"{done.job} is closed")
    yield row("Withdrawn", f"{round_tokens(done.withdrawn)} tokens")
    if done.reserved:
        later = f"Once that ends, `assay job cancel {done.job}` collects whatever was not paid"
        yield row("Reserved", f"{round_tokens(done.reserved)} tokens, for work under way. {later}")


def download_lines(done: "Download") -> Iterator[str]:
    from assay.util.units import show_size

    yield row("Model", f"{done.out}, from job {done.job}. All its {show_size(done.size_bytes)} match the chain")
    yield row("Model root", done.model_root)
    yield row("Settled", "yes" if done.is_settled else f"not before {done.challengeable_until}")
    yield row("Kept until", f"{done.kept_until}, by the solver that made it")


def verification_lines(found: "Verification") -> Iterator[str]:
    yield row("Job", f"{found.job} is {'verified' if found.verified else 'NOT verified'}")
    yield from (row("Fault", each) for each in found.faults)
    yield row("Model root", found.model_root or "none, as it is in pieces and no folder of it has passed")
    yield row("Data root", found.data_root)
    share = f"{found.replayed_share:.0%} of the work"
    yield row("Replayed", f"{found.replayed_segments:,} of {found.segments:,} segments, which is {share}")
    checked = ["the folder"] * found.checked_folder + ["the job file"] * found.checked_job_file
    yield row("Compared", " and ".join(checked) or "no folder and no job file")
    yield row("Settled", "yes" if found.is_settled else "not yet")
    if found.convicted_inputs:
        yield row("Healed", f"{found.convicted_inputs} convicted updates lie behind work that was kept")
