"""Who takes part in a seed's job. Each entry of CHEATS adds one cheat, or a few who work together."""

import math
from dataclasses import replace

from assay.bench.harness.in_process import STAKE
from assay.devnet.cheats import roles
from assay.devnet.cheats.machines import Liar, Lie, Poisoner, Skipper, flip_bit, later_half
from assay_engine.commitments import bundle_root
from assay_node import solver
from assay_node.disputes import defend, pursue_challenges
from assay_node.permissionless_calls import upkeep, withdrawal
from assay_node.replay_requests import IsServed, Pick, Replay, Replayed
from assay_node.risk_policy import Policy
from assay_node.task_selection import prepare_request, solve_of
from assay_node.worker_requests import Open, Prepare, Solve
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import ClaimId
from assay_protocol.contract_records import Status, Turn
from assay_protocol.market_rules import live_subjects, offer_of, open_tasks
from assay_verifier import verifier, whistleblower
from helpers.in_process_market import honest
from simulation import misuse
from simulation.false_claims import Produce
from simulation.plans import POISON

LAST_MOMENT_S = 100
LIKE_A_REAL_NODE = Policy(skips_leases=True, speculates=True)

_POLICIES = Policy(), Policy(skips_leases=True), LIKE_A_REAL_NODE
# So that solvers have begun their next rounds.
_DELAY_S = 30
_WHALE = 10 * STAKE


def draw_cast(world):
    random = world.random
    for _ in range(random.randint(1, 2)):
        host = world.hire_honest_solver(random.choice(_POLICIES))
        if host.owner != host.account.address and random.random() < 0.3:
            world.hire_honest_solver(host.policy, host.owner)
    for _ in range(random.randint(world.terms.min_verifiers, 3)):
        world.hire("verifier", verifier.decide, is_honest=True)
    if random.random() < 0.5:
        world.hire("whistleblower", whistleblower.decide, is_honest=True, stake=0)
    cheats, shape = random.choices(CHEATS, k=random.choice([0, 1, 1, 2, 2, 2, 3, 3, 4])), world.shape
    # Chance alone would seldom make a merge stale while a round is in hand.
    if shape.tolerant and min(shape.lanes, shape.rounds) > 1 and shape.round_s and random.random() < 0.3:
        cheats = [random.choice([late_confessor, stale_keeper]), *cheats[:1]]
    for cheat in cheats:
        cheat(world)
        world.counts[f"cast: {cheat.__name__.replace('_', ' ')}"] += 1
    if not all(host.is_honest for host in world.hosts) and random.random() < 0.25:
        world.front_runner = world.hire("front-runner", _outsider(lambda _: ()), stake=0)


def building(cancels_after=math.inf, raises_after=math.inf):
    """The builder doubles its rate, and closes its job, soon after so many claims. It closes at its deadline too."""

    def is_due(view, count):
        times = sorted(each.claim.time for each in view.state.attempts.values() if each.was_claimed)
        return len(times) >= count and view.is_past(times[count - 1] + _DELAY_S)

    def decide(view):
        (job,) = view.state.jobs.values()
        if job.is_open(view.state.now) and not job.terms.raises and is_due(view, raises_after):
            yield misuse.doubling(job)
        if not job.closed and (is_due(view, cancels_after) or view.is_past(job.terms.deadline)):
            yield Call("Market", "close", (job.id,))
        yield from withdrawal(view, is_expecting_more=False)

    return decide


def _lane_of(world, task):
    return world.plan_builder.places[task.index][1]


# Liars


def _lying_machine(random):
    """Some of its lies change no result."""
    return _lying_at(random.randrange(1000), random.randrange(1000))


def _lying_at(step, instruction):
    def lie_in(computation):
        at = step % computation.steps
        index = instruction % len(computation.program_at(at).instructions)
        return Lie(at, index, lambda result: flip_bit(result, 0, 22 if result.itemsize == 4 else 0))

    return Liar(honest(), lie_in)


def _false_machine(random):
    return random.choice([_lying_machine(random), Skipper(honest(), later_half), Poisoner(honest(), POISON)])


def _unchecked(_, request):
    return None if any(seed for _, seed in request.sample) else Replayed()


def _cheating_solver(world, name, machine=None, decide=solver.decide):
    """Half of them check nobody else's work: a false machine would have them challenge what is right."""
    random, first = world.random, world.random.choice([0, 0, 1, 2, 3])
    decide = roles.taking(decide, lambda _, task: task.index >= first % world.terms.tasks)
    if random.random() < 0.5:
        decide = roles.answering(decide, {Replay: _unchecked})
    decide = roles.once(decide) if random.random() < 0.4 else decide
    return world.hire(name, decide, machine, policy=Policy(skips_leases=random.random() < 0.6))


def liar(world):
    return _cheating_solver(world, "liar", _lying_machine(world.random))


def skipper(world):
    return _cheating_solver(world, "skipper", Skipper(honest(), later_half))


def poisoner(world):
    return _cheating_solver(world, "poisoner", Poisoner(honest(), POISON))


def copier(world):
    return _cheating_solver(world, "copier", decide=roles.copying(solver.decide))


def true_withholder(world):
    return _cheating_solver(world, "withholder", decide=roles.withholding(solver.decide))


def false_withholder(world):
    return _cheating_solver(world, "withholder", _false_machine(world.random), roles.withholding(solver.decide))


def false_merger(world):
    return _cheating_solver(world, "merger", _lying_machine(world.random), roles.merging(solver.decide))


def laundering(first_weights):
    """The decisions and the machine of one who hides a false first round, and then trains correctly on its merge."""
    hiding = roles.withholding(solver.decide)

    def decide(view):
        leases = (each for each in view.state.unsettled() if each.solver == view.me and not each.was_claimed)
        is_first = any(each.assignment.inputs[0] == first_weights for each in leases)
        return (hiding if is_first else solver.decide)(view)

    return decide, Poisoner(honest(), 2, lambda computation: bundle_root(computation.inputs[0]) == first_weights)


def launderer(world):
    world.hire("launderer", *laundering(world.plan.tasks[0].inputs[0].root))


def carry_hider(world):
    """It works for one round, commits a false carry that it never serves, and then skips the work that starts there."""
    first_weights = world.plan.tasks[0].inputs[0].root

    def solve(view, request):
        is_first = request.task_inputs.assignment.inputs[0] == first_weights
        method, hidden = ("falsifies the carry", "the carry") if is_first else ("skips", "the inputs")
        return view.replies.get(Produce(request.task_inputs, request.segments, method, hidden))

    lanes = roles.taking(solver.decide, lambda _, task: _lane_of(world, task) is not None)
    world.hire("hider", roles.answering(lanes, {Solve: solve}), policy=world.random.choice(_POLICIES[:2]))


def self_dropper(world):
    """It hides a true claim, and reruns it with a restarted carry, to void the work built on it and be paid again."""
    hidden_task = world.random.choice([each.index for each in world.plan.tasks if _lane_of(world, each) is not None])

    def solve(view, request):
        job = view.state.jobs[world.number]
        lease = job.latest.get(hidden_task)
        is_hidden = lease and lease.id.attempt == 1 and lease.assignment == request.task_inputs.assignment
        return view.replies.get(
            Produce(request.task_inputs, request.segments, "works", "all" if is_hidden else "nothing")
        )

    def decide(view):
        job = view.state.jobs[world.number]
        last = job.latest.get(hidden_task)
        is_dropped = last and last.status is Status.DROPPED and job.is_open(view.state.now)
        offer = is_dropped and offer_of(job, world.plan.tasks[hidden_task], view.me, restart=True)
        if offer and view.is_past(offer.opens_at - 1) and view.replies.get(prepare_request(job, offer)):
            yield calls.lease(job.id, world.plan, offer, view.me)
        yield from roles.taking(solver.decide, lambda _, task: not is_dropped or task.index != hidden_task)(view)

    world.hire("dropper", roles.answering(decide, {Solve: solve}))


def lazy_verifier(world):
    world.hire("lazy", roles.rubber_stamping(verifier.decide))


def faulty_verifier(world):
    world.hire("faulty", verifier.decide, _lying_machine(world.random))


# Stallers


def _nothing(*_):
    return None


def _outsider(moves, pick=None, is_slow=False):
    """One with no seat and no lease, who makes `moves` and plays its disputes with `pick`, or else honestly."""

    def decide(view):
        mine = [each for each in view.state.open_disputes() if each.challenger == view.me]
        waits = [view.is_past(each.deadline - LAST_MOMENT_S) for each in mine if each.turn is Turn.CHALLENGER]
        if not is_slow or any(waits) or not waits:
            yield from pursue_challenges(view)
        yield from moves(view)
        yield from upkeep(view, jobs=())

    return roles.answering(decide, {Pick: pick} if pick else {})


def _challenging(is_target, budget):
    """Challenges with no seal: at the first wrong segment, or at any if none is wrong."""

    def moves(view):
        state = view.state
        tried = [each.subject for each in state.disputes.values() if each.challenger == view.me]
        for attempt in state.attempts.values() if len(tried) < budget else ():
            for subject in live_subjects(state, attempt):
                if subject in tried or not is_target(view, attempt, subject):
                    continue
                if subject.attestation:
                    yield calls.challenge_attestation(attempt, attempt.claim.audit.segments[-1], view.me)
                elif found := view.replies.get(Replay.whole(state, attempt)):
                    anywhere = view.salt(subject)[0] % (len(attempt.claim.result.checkpoints) + 1)
                    segment = anywhere if found.wrong_segment is None else found.wrong_segment
                    yield calls.once_unpacked(attempt, calls.challenge(attempt, segment, view.me))

    return moves


def squatter(world):
    _cheating_solver(world, "squatter", decide=roles.answering(solver.decide, {Solve: _nothing}))


_absent = roles.answering(verifier.decide, {Replay: _nothing, IsServed: _nothing})


def absent_verifier(world):
    world.hire("absent", _absent)


def retired_whale(world):
    """It outweighs all others, misses an audit and stays retired, so that its partner's audits might find nobody."""
    skipper(world)
    world.hire("whale", lambda view: (call for call in _absent(view) if call.function != "resume"), stake=_WHALE)


def late_whale(world):
    """It enlists once there is a claim and the seating time is over, and reports each one that was leased before."""
    tried = set()

    def decide(view):
        claims = [each for each in view.state.attempts.values() if each.was_claimed]
        seat = view.state.jobs[world.number].seats.get(view.me)
        for each in claims if seat else ():
            if not seat.judges(each) and each.id not in tried:
                call = calls.once_unpacked(each, calls.report(each.id, view.me))
                if call.function == "report" or each.status is not Status.CLAIMED:
                    tried.add(each.id)
                yield call
                return
        if claims and view.is_past(world.seated_at):
            yield from verifier.decide(view)

    world.hire("whale", decide, stake=_WHALE)


def false_challenger(world):
    random = world.random
    moves = _challenging(lambda view, _, subject: view.is_chosen(0.5, subject), random.randint(1, 3))
    pick = random.choice([_nothing, _nothing, lambda *_: 0, None])
    world.hire("challenger", _outsider(moves, pick, is_slow=random.random() < 0.5), stake=random.choice([0, STAKE]))


def crowd(world):
    """More challenges at once, on one honest claim, than its defender is given clocks for."""
    size, pick = world.random.randint(2, 12), world.random.choice([_nothing, lambda *_: 0])

    def moves(view):
        state, honest_owners = view.state, {each.owner for each in world.hosts if each.is_honest}
        target = next((each for each in state.attempts.values() if each.solver in honest_owners), None)
        count = sum(each.challenger == view.me for each in state.disputes.values())
        if target and live_subjects(state, target) and count < size:
            yield calls.once_unpacked(target, calls.challenge(target, count % target.facts.segments, view.me))

    world.hire("crowd", _outsider(moves, pick), stake=0)


def staller(world):
    """It merges correctly, and has a friend challenge the merge as slowly as the clock allows."""
    _accomplice(world, world.hire("staller", roles.merging(solver.decide)), lambda *_: 0, is_slow=True)


def needless_redoer(world):
    def moves(view):
        job = view.state.jobs[world.number]
        if job.is_open(view.state.now) and view.state.now <= job.paused_until:
            yield calls.redo(job)

    _any_liar(world)
    world.hire("redoer", _outsider(moves), stake=0)


# Colluders


def _any_liar(world):
    return world.random.choice([liar, liar, skipper, poisoner, false_withholder, false_merger])(world)


def _accomplice(world, partner, pick, is_slow=False):
    moves = _challenging(lambda _, attempt, subject: attempt.solver == partner.owner and not subject.attestation, 2)
    world.hire("accomplice", _outsider(moves, pick, is_slow), stake=0)


def vouching_verifier(world):
    """It replays its partner's claims on its partner's machine, finds them served, and may report all others.

    A majority may drop any claim, so it reports only where the cheats are a minority of the jurors.
    """
    partner, is_spiteful = _any_liar(world), world.random.random() < 0.5
    partners_workers = world.spare_workers(partner.machine)

    def is_partners(view, request):
        mine = (each for each in view.state.attempts.values() if each.solver == partner.owner and each.was_claimed)
        return any(each.claim.result == request.replay_inputs.result for each in mine)

    def compute(view, request):
        return (partners_workers if is_partners(view, request) else view.replies).get(request)

    def is_served(view, request):
        attempt, seats = view.state.attempts[ClaimId.unpack(request.occasion[0])], view.state.jobs[world.number].seats
        hosts = {each.owner: each for each in world.hosts}
        lead = sum(s.weight if hosts[owner].is_honest else -s.weight for owner, s in seats.items() if s.judges(attempt))
        return is_partners(view, request) or (not (is_spiteful and lead > 0) and view.replies.get(request))

    world.hire("voucher", roles.answering(verifier.decide, {Replay: compute, Open: compute, IsServed: is_served}))


def thrown_by_challenger(world):
    """To keep real challengers away until the window has closed."""
    _accomplice(world, _any_liar(world), world.random.choice([_nothing, lambda *_: 0]), world.random.random() < 0.5)


def thrown_by_defender(world):
    """To harm whoever vouched for its correct claim, or built on it."""
    _accomplice(world, _cheating_solver(world, "martyr", decide=roles.answering(solver.decide, {Open: _nothing})), None)


def self_challenge(world):
    _accomplice(world, _any_liar(world), None, world.random.random() < 0.3)


# Those who misuse convictions, appeals and settlement


def _partial_solver(world, name, machine=None, decide=solver.decide, lanes=None):
    """It takes only some lanes, or the merges. So its work and the honest solvers' rest on each other."""
    lanes = lanes or world.random.choice([{None}, {None}, {0}, {0, None}])
    decide = roles.answering(decide, {Replay: _unchecked, Prepare: lambda *_: True})
    decide = roles.taking(decide, lambda _, task: _lane_of(world, task) in lanes)
    return world.hire(name, decide, machine, policy=Policy(skips_leases=world.random.random() < 0.7))


def forfeiter(world):
    """It throws a dispute over one true claim, and forfeits all its others, to void the work that needed them."""
    partner = _partial_solver(world, "martyr", decide=roles.answering(solver.decide, {Open: _nothing}))
    throwing = _challenging(lambda view, each, x: each.solver == partner.owner and not x.attestation, 1)

    def moves(view):
        mine = [each for each in view.state.unsettled() if each.solver == partner.owner]
        yield from throwing(view) if any(misuse.is_built_on(view, each) for each in mine) else ()
        yield from misuse.forfeiting(view, world.number)
        yield from misuse.affirming(view)

    world.hire("accomplice", _outsider(moves, lambda *_: 0), stake=0)


def convicts_itself_first(world):
    """Once a false claim is about to be found, a friend convicts another, so that the bounty comes back to them."""
    partner = _partial_solver(world, "liar", _lying_machine(world.random))

    def is_target(view, attempt, subject):
        others = (each for each in view.state.unsettled() if each.solver == partner.owner and each is not attempt)
        is_exposed = view.state.seals or any(each.was_claimed and each.claim.audit.segments for each in others)
        return attempt.solver == partner.owner and not subject.attestation and is_exposed

    def moves(view):
        yield from _challenging(is_target, 1)(view)
        yield from misuse.forfeiting(view, world.number)

    world.hire("accomplice", _outsider(moves), stake=0)


def _appellant(world, is_wanted, machine, is_served):
    budget = world.random.randint(1, 3)

    def moves(view):
        yield from defend(view)
        if sum(each.solver == view.me for each in view.state.attempts.values()) < budget:
            yield from misuse.appealing(view, is_wanted, is_served)

    world.hire("appellant", _outsider(moves), machine)


def false_appellant(world):
    """It backs its partner's false claims anew."""
    partner = _any_liar(world)
    _appellant(world, lambda each: each.solver == partner.owner, partner.machine, world.random.random() < 0.6)


def withholding_appellant(world):
    """It takes the appeals of true claims before the honest can, and serves nothing."""
    forfeiter(world)
    _appellant(world, lambda _: True, None, is_served=False)


def early_affirmer(world):
    world.random.choice([thrown_by_defender, _any_liar])(world)
    world.hire("affirmer", _outsider(misuse.affirming), stake=0)


def late_confessor(world):
    """It lies in the last lane, and has a friend convict it once that is merged, while others have rounds in hand."""
    partner = _partial_solver(world, "liar", _lying_at(-1, -1), lanes={world.shape.lanes - 1})

    def is_target(view, attempt, subject):
        merges = (each for each in view.state.unsettled() if any(edge.parent == attempt.id for edge in each.edges))
        is_merged = any(each.was_claimed and view.is_past(each.claim.time + _DELAY_S) for each in merges)
        return attempt.solver == partner.owner and not subject.attestation and is_merged

    world.hire("accomplice", _outsider(_challenging(is_target, 1)), stake=0)


def stale_keeper(world):
    """It holds the first lane, and builds on a merge that has gone stale, though it had not begun on that one."""

    def decide(view):
        job = view.state.jobs[world.number]
        for task in map(world.plan.tasks.__getitem__, open_tasks(job, world.plan)):
            offer = misuse.stale_offer(view, job, task)
            if offer and (solved := view.replies.get(solve_of(job, offer))):
                yield calls.solve(job.id, world.plan, offer, view.me, *solved)
        yield from first_task(view)

    first_task = roles.answering(roles.taking(solver.decide, lambda _, x: x.index == 0), {Prepare: lambda *_: True})
    late_confessor(world)
    world.hire("keeper", decide)


def queue_jumper(world):
    """A friend keeps its first claim in dispute, and it tries to be paid for the later ones meanwhile."""
    partner = _partial_solver(world, "jumper", lanes=range(world.shape.lanes))
    holding = _challenging(lambda _, attempt, subject: attempt.solver == partner.owner and not subject.attestation, 1)

    def moves(view):
        claims = [each for each in view.state.unsettled() if each.solver == partner.owner and each.was_claimed]
        yield from holding(view) if claims and view.is_past(claims[0].claim.time + world.terms.window_s // 2) else ()
        yield from misuse.settling_out_of_order(view, partner.owner)

    world.hire("accomplice", _outsider(moves, _nothing), stake=0)


def copy_of(call, owner):
    """The same challenge, in another's name."""
    return replace(call, arguments=(*call.arguments[:-2], owner, call.arguments[-1]))


CHEATS = (
    *(liar, skipper, poisoner, copier, true_withholder, false_withholder, false_merger, launderer),
    *(lazy_verifier, faulty_verifier, squatter, absent_verifier, false_challenger, needless_redoer),
    *(carry_hider, self_dropper, late_whale, retired_whale, crowd, staller),
    *(vouching_verifier, thrown_by_challenger, thrown_by_defender, self_challenge),
    *(forfeiter, convicts_itself_first, false_appellant, withholding_appellant, early_affirmer),
    *(late_confessor, stale_keeper, queue_jumper),
)
