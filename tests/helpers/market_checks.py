"""Reads what the contracts hold of an in-process market, holds the ledger to that, and throws disputes."""

from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import Subject
from assay_protocol.contract_records import AuditStage, Form, Status


def locked(node):
    return node._network.chain.read(Call("Vault", "stakes", (node.address,)))[1]


def pay_of(market, node):
    """What all its claims were to be paid, whatever became of them."""
    return sum(each.amounts.pay for each in market.state.attempts.values() if each.solver == node.address)


def throw(market, attempt):
    """Has a claim convicted whatever its truth, as its solver answers no challenge."""
    friend = market.solver()
    friend.send(calls.challenge(attempt, 0, friend.address))
    market.network.skip(market.terms.clock_s + 10)
    friend.send(calls.finish(*market.state.open_disputes()))


def check_ledger(chain, state):
    def read(function, *arguments, contract="Market"):
        return chain.read(Call(contract, function, arguments), state.block.number)

    for job in state.jobs.values():
        unsettled = [each for each in state.unsettled() if each.id.job == job.id]
        assert read("jobs", job.id)[1:3] == (len(unsettled), job.closed)
        _, paused_until, first, end, *_ = read("progress", job.id)
        assert (paused_until, range(first, end)) == (job.paused_until, job.redone)
        for solver, collateral in job.collaterals.items():
            stake, retained, _, claimed, is_convicted, *_, cleared, _ = read("collateralOf", job.id, solver)
            assert (stake, retained, is_convicted) == (collateral.stake, collateral.retained, collateral.is_convicted)
            assert is_convicted or list(collateral.uncleared) == list(range(cleared + 1, claimed + 1))
        placed = [x for x in job.latest.values() if x.stands or (x.status is Status.LEASED and not x.standing)]
        assert job.placed_price == sum(each.amounts.price for each in placed)
        assert job.tasks_left == job.terms.tasks - sum(each.stands for each in placed)

    for claim, attempt in state.attempts.items():
        status, standing, form, _, _, solver, deadline, _, awaits_audit, is_disputed, *_ = read(
            "attemptOf", claim.packed
        )
        assert (status, standing, form + 1) == (attempt.status.value, attempt.standing, attempt.form.value), claim
        if not claim.is_appeal:
            assert read("appeals", claim.packed) == (attempt.appeals, attempt.appealable_until)
        if attempt.form is not Form.PACKED:
            assert (solver, deadline, is_disputed) == (
                attempt.solver,
                attempt.deadline,
                state.is_disputed(Subject(claim)),
            )
            assert awaits_audit == (attempt.was_claimed and attempt.claim.audit.stage is not AuditStage.CLOSED)
            assert read("amountsOf", claim.packed) == attempt.amounts
