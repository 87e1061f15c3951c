"""Formats the SDK's reports as lines of text."""

import math
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import TYPE_CHECKING, TypeVar

from assay.cli import terminal
from assay.cli.terminal import row
from assay.util.amounts import round_tokens, show_price
from assay.util.text_files import printable
from assay.util.units import show_period, show_size

if TYPE_CHECKING:
    from assay.client import Cancellation, Client
    from assay.devnet.demo.run import DemoReport
    from assay.market.download import Download
    from assay.market.job_status import DisputeSummary, JobStatus, JobSummary
    from assay.market.privacy.allowlist import Access
    from assay.market.quote import Quote
    from assay.market.replay import Verification
    from assay.market.submit import Submission
    from assay.training.run_job import TrainingReport

R = TypeVar("R")

_SHOWN_LOSSES, _PROGRESS_STEPS = 8, 1000


def show(report: R, lines_of: Callable[[R], Iterable[str]], as_json: bool) -> None:
    if as_json:
        terminal.print_json(report)
    else:
        for line in lines_of(report):
            print(printable(line, keeps_lines=False))
    terminal.print_warnings(getattr(report, "warnings", ()))


def show_list(
    key: str, items: list[R], lines_of: Callable[[list[R]], Iterable[str]], empty: str, as_json: bool
) -> None:
    """In JSON, the list is under `key`. In words, an empty list is the line `empty`."""
    show({key: items}, lambda _: lines_of(items) if items else [empty], as_json)


def with_symbol(client: "Client", lines_of: Callable[[R, str], Iterable[str]]) -> Callable[[R], Iterable[str]]:
    """Gives a formatter the symbol of the client's token."""
    return lambda report: lines_of(report, client.symbol)


def quote_lines(quote: "Quote", symbol: str) -> Iterator[str]:
    basis = (
        f"{quote.recent_leases:,} recent leases"
        if quote.recent_leases
        else "gas alone, so it is the least that could do"
    )
    suggested = (
        f"{round_tokens(quote.suggested_price, symbol)}, from {basis}"
        if quote.suggested_price
        else "none without leases"
    )
    coins = "" if quote.gas_coins is None else f", or {round_tokens(quote.gas_coins)} of the gas coin"
    yield row("Work", f"{quote.work:,} units, in {quote.tasks:,} tasks")
    yield row("Price", f"{show_price(quote.price, symbol)}. Suggested: {suggested}")
    amounts = (round_tokens(each, symbol) for each in (quote.pay, quote.audit_fees, quote.keeping))
    parts = "{} in pay, about {} in audit fees, and {} to keep the model".format(*amounts)
    yield row("Total", f"{round_tokens(quote.total, symbol)}: {parts}")
    yield row("Escrow", f"{round_tokens(quote.escrow, symbol)}. What is not spent comes back")
    yield row("Gas", f"up to {quote.gas:,}{coins}. A solver spends about {quote.task_gas:,} a training task")
    steps, *others = (round_tokens(each, symbol) for each in vars(quote.cost_parts).values())
    above = "{} for merges, {} for audits, {} for keeping and {} for your gas".format(*others)
    yield row("Cost", f"{quote.cost_multiple:,.2f} times that of the training steps alone: {steps}, then {above}")
    solvers = (
        "this network's solvers, at" if quote.nodes and quote.nodes.solvers else "a solver for each lane, assuming"
    )
    pace = f"{solvers} {quote.solver_speed:,} units a second"
    yield row("Time", f"about {show_period(quote.seconds)} from the post to the last claim, with {pace}")
    yield row("Hardware", f"speed = {quote.speed:,} and bandwidth = {quote.bandwidth:,} Mbit/s, or more, on each node")
    yield row("Nodes", quote.nodes or "not known without a network")
    odds = f"{quote.task_audit_chance:.0%} of tasks are audited, and {quote.step_audit_chance:.0%} of steps replayed"
    yield row("Audit odds", f"{odds}. Verifiers needed: {quote.verifiers}")
    stakes = round_tokens(quote.solver_stake, symbol), round_tokens(quote.stake, symbol)
    yield row("Stake", "{} at most for a lane's solver, and {} for a verifier's seat".format(*stakes))
    if quote.guardian:
        yield row("Guardian", f"{quote.guardian} can halt new work at any time")
    if quote.shares:
        yield row("Shares", quote.shares)
    if quote.is_private:
        yield row("Private", "its data, weights and updates are encrypted for those that you admit")
    yield from (row(f"Lane {each.lane}", each) for each in quote.lanes)
    sizes = map(show_size, (quote.upload_bytes, quote.update_bytes, quote.download_bytes))
    yield row("Traffic", "{} from you to each node, {} of updates, and {} to download".format(*sizes))
    yield row("Memory", f"{show_size(quote.memory_bytes)} on each node")
    if quote.advice:
        yield row("Recommended", quote.advice)


def submission_lines(posted: "Submission", symbol: str) -> Iterator[str]:
    yield row("Job", posted.job)
    yield row("Builder", posted.builder)
    yield row("Escrow", round_tokens(posted.escrow, symbol))
    yield row("Data root", posted.data_root)


def _loss(loss: float | None) -> str:
    return "not finite" if loss is None else f"{loss:.3f}"


def progress_line(status: "JobStatus", symbol: str) -> str:
    money = status.money
    loss = f", loss {_loss(status.losses[-1].loss)} in round {status.losses[-1].round}" if status.losses else ""
    spending = f"{round_tokens(money.spent, symbol)} spent and {round_tokens(money.reserved, symbol)} reserved"
    halt = f"Halted by {status.halted_by}. " if status.halted_by and status.phase != "halted" else ""
    finish = f"It should be trained by {status.finishes_at}. " if status.finishes_at and not status.is_trained else ""
    return f"{status.done:,} of {status.tasks:,} tasks{loss}, {spending}. {halt}{finish}{status.reason}"


def progress_step(status: "JobStatus") -> tuple[int, str] | None:
    """What must change before a long job gets another line at once. None for a short one, which always does."""
    if status.tasks <= _PROGRESS_STEPS:
        return None
    return status.done * _PROGRESS_STEPS // status.tasks, "training" if status.phase == "waiting" else status.phase


def dispute_line(dispute: "DisputeSummary") -> str:
    subject = f"{dispute.defender}'s {dispute.subject} on task {dispute.task}"
    outcome = {
        "open": "is challenged",
        "convicted": "is convicted",
        "upheld": "is upheld",
        "moot": "had fallen already, so nothing was decided",
    }
    return f"Dispute {dispute.dispute}: {subject} {outcome[dispute.verdict]}"


def status_lines(status: "JobStatus", symbol: str) -> Iterator[str]:
    money = {name: round_tokens(amount, symbol) for name, amount in vars(status.money).items()}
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
    forgone = f". {status.forgone:,} came too late for their rounds" if status.forgone else ""
    yield row("Tasks", f"{status.done:,} of {status.tasks:,} done, and {status.settled:,} settled{forgone}")
    if status.finishes_at:
        yield row("Trained at", status.finishes_at if status.is_trained else f"about {status.finishes_at}")
    if shown := status.losses[-_SHOWN_LOSSES:]:
        yield row("Loss", ", ".join(f"{_loss(each.loss)} in round {each.round}" for each in shown))
    yield row("Price", show_price(status.price, symbol))
    sums = "{funded} funded: {spent} spent, {reserved} reserved, {left} left and {refunded} refunded"
    yield row("Escrow", sums.format(**money))
    yield from map(dispute_line, status.disputes)
    yield row("Kept until", status.kept_until) if status.kept_until else row("Deadline", status.deadline)
    if keeping := status.keeping:
        paid = f"{round_tokens(keeping.paid, symbol)} of {round_tokens(keeping.pay, symbol)} has been paid"
        yield row("Keeping", f"{keeping}. {paid}")


def access_lines(access: "Access") -> Iterator[str]:
    yield row("Private", f"{access.keys:,} keys besides its builder's can read it")
    for guest in access.admitted:
        yield row("Admits" if guest.roles else "Has barred", f"{guest.owner} {' and '.join(guest.roles)}".rstrip())


def jobs_table(jobs: list["JobSummary"], symbol: str) -> list[str]:
    rows = []
    for job in jobs:
        price, spent, left = (round_tokens(each, symbol) for each in (job.price, job.money.spent, job.money.left))
        phase = f"{job.phase}, halted" if job.halted_by and job.phase != "halted" else job.phase
        rows.append((job.job, phase, f"{job.done}/{job.tasks}", price, spent, left, job.guardian or "", job.name or ""))
    return terminal.table(("Job", "Phase", "Tasks", "Price", "Spent", "Left", "Guardian", "Name"), rows)


def cancellation_lines(done: "Cancellation", symbol: str) -> Iterator[str]:
    yield row("Job", f"{done.job} is closed")
    yield row("Withdrawn", round_tokens(done.withdrawn, symbol))
    if done.reserved:
        later = f"Once that ends, `assay job cancel {done.job}` collects whatever was not paid"
        yield row(
            "Reserved", f"{round_tokens(done.reserved, symbol)}, for work under way or for keeping its model. {later}"
        )


def download_lines(done: "Download") -> Iterator[str]:
    yield row("Model", f"{done.out}, from job {done.job}. All its {show_size(done.size_bytes)} match the chain")
    yield row("Model root", done.model_root)
    yield row("Settled", "yes" if done.is_settled else f"not before {done.challengeable_until}")
    yield row("Kept until", done.kept_until)


def verification_lines(found: "Verification") -> Iterator[str]:
    yield row("Job", f"{found.job} is {'verified' if found.verified else 'NOT verified'}")
    yield from (row("Fault", each) for each in found.faults)
    yield row("Model root", found.model_root or "none, as it is in pieces and no folder of it has passed")
    yield row("Data root", found.data_root)
    share = f"{found.replayed_share:.0%} of the work"
    yield row("Replayed", f"{found.replayed_segments:,} of {found.segments:,} segments, which is {share}")
    checked = ["the folder"] if found.checked_folder else []
    if found.checked_job_file:
        checked.append("the job file")
    yield row("Compared", " and ".join(checked) or "no folder and no job file")
    yield row("Settled", "yes" if found.is_settled else "not yet")
    if found.convicted_inputs:
        yield row("Healed", f"{found.convicted_inputs} convicted updates lie behind work that was kept")
    if found.forfeited_inputs:
        fell = f"{found.forfeited_inputs} updates that fell with no dispute"
        yield row("Unchecked", f"{fell} lie behind work that was kept. They were not replayed")


def training_lines(report: "TrainingReport") -> Iterator[str]:
    yield row("Held-out loss", _held_out_loss(report))
    yield row("Trained", f"{report.tokens_trained:,} tokens in {report.train_seconds:.1f} s")
    yield row("Updates", f"{report.update_bytes / 1e6:,.1f} MB")
    yield row("Model root", report.model_root)


def _held_out_loss(report: "TrainingReport") -> str:
    start, end = report.eval_loss_start, report.eval_loss_end
    if math.isnan(start) and math.isnan(end):
        return "not measured"
    change = f"{start:.3f} -> {end:.3f} nats a token"
    if not math.isfinite(end):
        return f"{change}: the training diverged"
    return f"{change}: WORSE than it began" if end > start else change


def demo_lines(report: "DemoReport") -> Iterator[str]:
    yield ""
    yield from training_lines(report)
    for dispute in report.disputes:
        yield row("Dispute", f"the {dispute.winner} won, in {dispute.moves} moves and {dispute.gas:,} gas")
    if report.dropped_claims:
        yield row("Dropped claims", report.dropped_claims)
    has_shares = any(account.shares for account in report.accounts)
    rows = [(x.name, _signed(x.net), f"{x.shares:,.2f}" if has_shares else "") for x in report.accounts]
    rows.append(("Burned", round_tokens(Decimal(report.burned)), ""))
    yield ""
    yield from terminal.table(("Account", "Net ASY", "Shares"), rows, right=("Net ASY", "Shares"))


def _signed(amount: float) -> str:
    return ("+" if amount >= 0 else "") + round_tokens(Decimal(amount))
