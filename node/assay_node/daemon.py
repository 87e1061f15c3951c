"""Read, decide, send. A daemon keeps nothing that it could not read again, so a restart is one more read."""

import hmac
import logging
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from eth_account.signers.local import LocalAccount

from assay_node.answers import Pool
from assay_node.policy import Policy
from assay_node.view import Decide, View
from assay_protocol.chain import Call, Chain
from assay_protocol.errors import ChainError, RevertError
from assay_protocol.ledger import Ledger
from assay_protocol.snapshot import Snapshot
from assay_protocol.statements import Address

_REFUSAL_S = 5

log = logging.getLogger(__name__)


class Rest(NamedTuple):
    """A daemon has seen this many events by this time, and has nothing to do before the next event or its alarm."""

    events: int
    now: int
    alarm: int | None


class Daemon:
    def __init__(
        self,
        chain: Chain,
        account: LocalAccount,
        decide: Decide,
        workers: Pool,
        policy: Policy,
        owner: Address | None = None,
    ) -> None:
        """`account` signs. It is the stake's `owner`, unless another is named who has made it a worker."""
        self._chain, self._account, self._decide, self._workers = chain, account, decide, workers
        self._ledger, self._policy, self._me = Ledger(chain), policy, owner or Address(account.address)
        self._secret = hmac.digest(bytes(account.key), b"assay private choices", "sha256")
        self._stake = cache(self._read_stake)
        self._refused_until: dict[Call, int] = {}
        self.rest: Rest | None = None

    def run(self, poll_s: float, goes_on: Callable[[], bool] = lambda: True) -> None:
        try:
            while goes_on():
                try:
                    is_busy = self.step()
                except ChainError as error:
                    log.warning("%s", error)
                    is_busy = False
                self._workers.wait(0 if is_busy else poll_s)
        finally:
            self._workers.close()

    def step(self) -> bool:
        """Tries the most pressing call, if there is one. After it, the chain is read afresh."""
        self.rest = None
        has_news = bool(self._ledger.sync())
        return self.act(self._ledger.snapshot, has_news)

    def act(self, state: Snapshot, has_news: bool) -> bool:
        if has_news:
            self._stake.cache_clear()
        self._refused_until = {} if has_news else {c: at for c, at in self._refused_until.items() if at > state.now}
        view = View(
            state=state,
            me=self._me,
            worker=Address(self._account.address),
            referees={self._chain.deployment.address("Referee")},
            policy=self._policy,
            answers=self._workers,
            stake=self._stake,
            secret=self._secret,
            refused=self._refused_until,
        )
        calls = [call for call in self._decide(view) if call not in self._refused_until]
        is_computing = self._workers.dispatch()
        self.rest = None if calls or is_computing else Rest(state.events, state.now, min(view.alarms, default=None))
        if not calls:
            return False
        try:
            self._chain.send(self._account, calls[0], state.block)
            log.info("sent %s", calls[0])
        except RevertError as error:
            log.info("%s", error)
            self._refused_until[calls[0]] = state.now + _REFUSAL_S
        return True

    def _read_stake(self) -> int:
        free, locked, *_ = self._chain.read(Call("Vault", "stakes", (self._me,)))
        return int(free + locked)
