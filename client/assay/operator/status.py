"""Reports an operator's earnings and stake at risk, from the chain and from the node if that is running."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from assay.chain.keys import Keyring
from assay.util.amounts import show_tokens
from assay.util.errors import InputError
from assay.util.units import show_period
from assay_engine.backends import Choice
from assay_node.service.data_dir import DataDir
from assay_node.service.duties import Duty, duties_of, guardian_notes, proofs_due
from assay_node.service.status_report import StatusReport
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address
from assay_protocol.deployment import NO_SYMBOL
from assay_protocol.ledger import Ledger

_DOING = {
    "Survey": "checking a job",
    "Prepare": "fetching and compiling a task",
    "Solve": "training",
    "Replay": "replaying a claim",
    "Open": "defending a dispute",
    "Pick": "pressing a dispute",
}
_WHY_WAIT = {
    "lease": "its lease ends, and that claim's window",
    "claim": "its last claim's challenge window closes",
    "audit": "its audit is done, and that attestation's window",
    "attestation": "its last attestation's challenge window closes",
    "dispute": "its dispute ends",
    "seat": "the job that it sits in is done, or reaches its deadline",
    "seal": "it has made the challenge that it sealed",
}

SILENCE = "the node does not answer: it is starting, frozen or overloaded"


@dataclass(frozen=True)
class OperatorStatus:
    """Amounts are decimal strings of tokens, and times are by the chain's clock."""

    owner: Address
    now: int
    is_running: bool
    is_safe_to_power_off: bool
    safe_at: int | None
    """If nobody challenges, and no more work is taken."""
    next_deadline: int | None
    duties: list[dict[str, Any]]
    earned: str
    lost: str
    symbol: str = NO_SYMBOL
    withdrawable: str | None = None
    stake_free: str | None = None
    stake_at_risk: str | None = None
    collaterals: dict[int, str] = field(default_factory=dict)
    """For each job, the stake that backs all its claims and attestations there."""
    role: str | None = None
    url: str | None = None
    is_healthy: bool = False
    is_draining: bool = False
    is_taking_work: bool = False
    is_stalled: bool = False
    backends: list[Choice] = field(default_factory=list)
    work: list[str] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    declined: dict[int, str] = field(default_factory=dict)
    guarded: dict[int, str] = field(default_factory=dict)
    proofs_due: dict[int, int] = field(default_factory=dict)
    """For each job that it keeps, the last second for its next proof."""


def read_status(data_dir: DataDir, report: StatusReport | None, owner: Address, chain: Chain | None) -> OperatorStatus:
    """Needs `chain`, or else a `report` from a node of `owner` that has read the chain."""
    is_silent = report is None and data_dir.is_occupied and _may_work_for(data_dir, owner)
    report = report if report and report.owner == owner else None
    seen = report if report and report.block else _from_chain(data_dir, owner, chain)
    extra: dict[str, Any] = {}
    if chain:
        free, locked, *_ = chain.read(Call("Vault", "stakes", (owner,)))
        amounts = {
            "stake_free": free,
            "stake_at_risk": locked,
            "withdrawable": chain.deployment.round_down(chain.read(Call("Vault", "credits", (owner,)))),
        }
        extra |= {name: show_tokens(amount) for name, amount in amounts.items()}
        jobs = sorted({each.job for each in seen.duties if each.job})
        extra["collaterals"] = {job: show_tokens(stake) for job in jobs if (stake := _collateral_in(chain, job, owner))}
    if is_silent:
        extra |= {"faults": {"loop": SILENCE}, "is_draining": data_dir.is_draining}
    if report:
        extra |= report.model_dump(include={"role", "is_draining", "is_taking_work", "faults", "warnings", "declined"})
        extra |= {"url": data_dir.url(), "is_healthy": not report.faults, "backends": report.backends}
        extra["is_stalled"] = any(each.is_stalled for each in report.activities)
        extra["work"] = [
            f"{_DOING[each.question]} for {show_period(each.seconds)}{', and stalled' if each.is_stalled else ''}"
            for each in report.activities
            if each.question in _DOING
        ]
    return OperatorStatus(
        owner=owner,
        now=seen.now,
        is_running=is_silent or report is not None,
        # The chain does not show what a silent node is about to send.
        is_safe_to_power_off=seen.is_safe_to_stop and not is_silent,
        safe_at=max((each.until for each in seen.duties), default=None),
        next_deadline=min((each.due for each in seen.duties if each.due), default=None),
        duties=[each._asdict() for each in seen.duties],
        guarded=seen.guarded,
        proofs_due=seen.proofs_due,
        earned=show_tokens(seen.paid),
        lost=show_tokens(seen.seized),
        symbol=chain.deployment.symbol if chain else seen.symbol,
        **extra,
    )


def _collateral_in(chain: Chain, job: int, owner: Address) -> int:
    asked = Call("Market", "collateralOf", (job, owner)), Call("Audits", "collaterals", (job, owner))
    return sum(chain.read(each)[0] for each in asked)


def _may_work_for(data_dir: DataDir, owner: Address) -> bool:
    """Guesses whose a silent node is. In a home that names no owner, or is damaged, it could be anyone's."""
    keyring = Keyring(data_dir.folder.parent)
    try:
        return keyring.owner in (None, owner) or keyring.backing == owner
    except InputError:
        return True


def _from_chain(data_dir: DataDir, owner: Address, chain: Chain | None) -> StatusReport:
    assert chain is not None
    ledger = Ledger(chain, data_dir.journal, forgets=True, owner=owner, is_read_only=True)
    ledger.sync()
    state = ledger.snapshot
    duties, paid, seized = duties_of(state, owner), state.accounts.paid, state.accounts.seized
    figures: dict[str, Any] = {"now": state.now, "paid": paid.get(owner, 0), "seized": seized.get(owner, 0)}
    figures |= {
        "guarded": guardian_notes(state, duties),
        "proofs_due": proofs_due(state, owner, chain.deployment.beacon),
    }
    return StatusReport(role="", owner=owner, worker=owner, duties=duties, is_safe_to_stop=not duties).model_copy(
        update=figures
    )


def status_lines(status: OperatorStatus) -> Iterator[tuple[str, str]]:
    duties = [Duty(**each) for each in status.duties]
    yield "Owner", status.owner
    yield "Node", _state_of(status)
    yield from (("Fault", each) for each in status.faults.values())
    yield from (("Warning", each) for each in status.warnings)
    if status.role:
        yield "Back end", "; ".join(map(str, status.backends)) or "none is open yet"
        yield "Work", "; ".join(status.work) or "none just now"
    yield from (("Passed over", f"job {job}: {reason}") for job, reason in status.declined.items())
    yield from (("Guardian", f"job {job}: {guard}") for job, guard in status.guarded.items())
    for job, due in status.proofs_due.items():
        yield "Keeping", f"job {job}: its next proof is due {_when(due, status.now)}. A miss costs only pay"
    symbol = status.symbol
    ready = (
        f", of which {status.withdrawable} {symbol} can be withdrawn" if status.withdrawable not in (None, "0") else ""
    )
    yield "Earned", f"{status.earned} {symbol}{ready}"
    if status.lost != "0":
        yield "Lost", f"{status.lost} {symbol}"
    if status.stake_free is not None:
        held = "at risk" if duties else "locked"
        yield "Stake", f"{status.stake_at_risk} {symbol} {held}, and {status.stake_free} {symbol} free"
    for job, stake in status.collaterals.items():
        yield "Collateral", f"job {job}: {stake} {symbol} backs all its open work there, and one conviction takes it"
    if duties:
        counts = Counter(each.kind for each in duties)
        yield "Open", ", ".join(f"{count} {kind}{'s' if count > 1 else ''}" for kind, count in counts.items())
    if status.next_deadline:
        first = duties[0]
        yield (
            "Next deadline",
            f"{_when(status.next_deadline, status.now)}: {first.kind} in job {first.job}, task {first.task}",
        )
    yield "Power off", _advice(status, duties)


def _state_of(status: OperatorStatus) -> str:
    if not status.is_running:
        return "not running"
    if not status.role:
        return "running, UNHEALTHY"
    intake = "draining" if status.is_draining else "taking work" if status.is_taking_work else "taking no new work"
    return f"{status.role}, {'healthy' if status.is_healthy else 'UNHEALTHY'}, {intake}. Metrics: {status.url}/metrics"


def _advice(status: OperatorStatus, duties: list[Duty]) -> str:
    takes_work = status.is_running and not status.is_draining
    drain = " Run `assay drain` first, or it will take more work" if takes_work else ""
    if status.is_safe_to_power_off:
        return f"safe now.{drain}"
    if not duties:
        return "not yet: the node cannot be sure that nothing is at risk"
    last = max(duties, key=lambda each: each.until)
    start = "" if status.is_running else " Start the node: it loses any dispute that it does not answer"
    when = _when(last.until, status.now) if last.until > status.now else "soon"
    return f"not yet. Safe {when}, once {_WHY_WAIT[last.kind]}.{drain}{start}"


def _when(time: int, now: int) -> str:
    return f"in {show_period(time - now)} ({datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC)"
