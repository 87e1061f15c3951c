"""Read, decide, send. A daemon keeps nothing that it could not read again, so a restart is one more read."""

import logging
import time
from collections.abc import Callable

from eth_account.signers.local import LocalAccount

from assay_node.answers import Pool
from assay_node.policy import Policy, Purse
from assay_node.view import Decide, View
from assay_protocol.chain import Call, Chain
from assay_protocol.errors import ChainError, RevertError
from assay_protocol.ledger import Ledger
from assay_protocol.statements import Address

_REFUSAL_S = 5
# Tokens can arrive with no event of the market's.
_PURSE_S = 60

log = logging.getLogger(__name__)


class Daemon:
    def __init__(self, chain: Chain, account: LocalAccount, decide: Decide, workers: Pool, policy: Policy) -> None:
        self._chain, self._account, self._decide, self._workers = chain, account, decide, workers
        self._ledger, self._policy, self._me = Ledger(chain), policy, Address(account.address)
        self._purse, self._purse_until = Purse(0, 0), 0.0
        self._refused_until: dict[Call, float] = {}

    def run(self, poll_s: float, should_stop: Callable[[], bool] = lambda: False) -> None:
        try:
            while not should_stop():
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
        has_news, now = bool(self._ledger.sync()), time.monotonic()
        self._refused_until = {} if has_news else {c: until for c, until in self._refused_until.items() if until > now}
        if has_news or now > self._purse_until:
            self._purse, self._purse_until = self._read_purse(), now + _PURSE_S
        referees, state = {self._chain.deployment.address("Referee")}, self._ledger.snapshot
        view = View(state, self._me, referees, self._policy, self._purse, self._workers, self._refused_until)
        calls = [call for call in self._decide(view) if call not in self._refused_until]
        self._workers.dispatch()
        if not calls:
            return False
        try:
            self._chain.send(self._account, calls[0])
            log.info("sent %s", calls[0])
        except RevertError as error:
            log.info("%s", error)
            self._refused_until[calls[0]] = now + _REFUSAL_S
        return True

    def _read_purse(self) -> Purse:
        free, locked, *_ = self._chain.read(Call("Vault", "stakes", (self._me,)))
        return Purse(free + locked, self._chain.read(Call("Token", "balanceOf", (self._me,))))
