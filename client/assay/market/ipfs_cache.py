"""Fetches and caches jobs' manifests, plans and losses from IPFS. It fetches in the background, so no call waits."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from assay.market.manifest import Manifest, fetch_manifest
from assay_engine.errors import AssayError, MalformedError
from assay_engine.tensor import DType, Spec, specs_of
from assay_node.task_runner import encoded_bytes
from assay_protocol.contract_records import Attempt, Job
from assay_protocol.plan import MAX_PLAN_BYTES, Plan
from assay_protocol.store import BUNDLE, PLAN, Store

T = TypeVar("T")

_LOSS = (Spec(DType.F32, ()),)
_MAX_TASK_BYTES = 1 << 13
_MAX_CACHED_LEAVES, _MAX_CACHED_PLAN_BYTES = 20_000, 1 << 25
_KEPT_ENTRIES = 1 << 20
_RETRY_S = 30.0


class _Fetcher:
    """Runs fetches in threads of its own, the latest request first, and keeps the latest results."""

    def __init__(self, kept: int, threads: int, entries_in: Callable[[Any], int] | None = None) -> None:
        """With `entries_in`, it keeps fewer results if they are large."""
        self._entries_in = entries_in
        self._kept, self._idle, self._busy = kept, threads, set[Hashable]()
        self._found: OrderedDict[Hashable, tuple[Any, float]] = OrderedDict()
        self._wanted: OrderedDict[Hashable, Callable[[], Any]] = OrderedDict()
        self._changed = threading.Condition()

    def get(self, key: Hashable, fetch: Callable[[], T]) -> T | None:
        with self._changed:
            value, retry_at = self._found.get(key, (None, 0.0))
            if key in self._found:
                self._found.move_to_end(key)
            if time.monotonic() >= retry_at and key not in self._busy:
                self._put(self._wanted, key, fetch)
                if self._idle:
                    self._idle -= 1
                    threading.Thread(target=self._work, daemon=True).start()
            return value  # type: ignore[no-any-return]

    def has_failed(self, key: Hashable) -> bool:
        with self._changed:
            return key in self._found and self._found[key][0] is None

    def wait(self, until: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._wanted and not self._busy, until - time.monotonic())

    def close(self) -> None:
        with self._changed:
            self._wanted.clear()

    def _put(self, table: OrderedDict[Hashable, Any], key: Hashable, value: Any) -> None:
        table[key] = value
        table.move_to_end(key)
        if len(table) > self._kept:
            table.popitem(last=False)

    def _trim(self) -> None:
        if entries_in := self._entries_in:
            while sum(entries_in(value) for value, _ in self._found.values() if value is not None) > _KEPT_ENTRIES:
                self._found.popitem(last=False)

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._wanted:
                    self._idle += 1
                    return
                key, fetch = self._wanted.popitem()
                self._busy.add(key)
            try:
                found = fetch(), math.inf
            except (AssayError, OSError):
                found = None, time.monotonic() + _RETRY_S
            with self._changed:
                self._put(self._found, key, found)
                self._trim()
                self._busy.remove(key)
                self._changed.notify_all()


class IpfsCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._manifests = _Fetcher(256, 4, lambda manifest: len(manifest.leaf_spots) + len(manifest.tensors))
        self._plans, self._losses = _Fetcher(8, 2), _Fetcher(1 << 16, 4)

    def manifest(self, job: Job) -> Manifest | None:
        if not job.manifest or job.is_locked:
            return None
        key = job.manifest, job.catalogue, job.terms.tasks, job.scope
        return self._manifests.get(key, lambda: fetch_manifest(self._store, job))

    def plan(self, job: Job) -> Plan | None:
        """Returns None for the longest lists of leaves, as a stranger's plan could fill the memory."""
        if job.terms.tasks - job.terms.rule.added > _MAX_CACHED_LEAVES or job.is_locked:
            return None
        return self._plans.get(_plan_key(job), lambda: fetch_plan(self._store, job, _MAX_CACHED_PLAN_BYTES))

    def lacks_plan(self, job: Job) -> bool:
        return self._plans.has_failed(_plan_key(job))

    def loss(self, job: Job, attempt: Attempt, output: int) -> float | None:
        if output >= len(attempt.claim.result.outputs):
            return None
        root, catalogue = attempt.claim.result.outputs[output], attempt.claim.catalogue

        def fetch() -> float:
            bundle = self._store.within(job.scope).get(BUNDLE, root, catalogue, encoded_bytes((_LOSS,)))
            if specs_of(bundle) != _LOSS:
                raise MalformedError("it is not one number")
            return float(bundle[0])

        return self._losses.get((root, catalogue, job.scope), fetch)

    def wait(self, until: float) -> None:
        """Waits until every fetch has finished or failed, or until that time on the monotonic clock."""
        for each in (self._manifests, self._plans, self._losses):
            each.wait(until)

    def close(self) -> None:
        for each in (self._manifests, self._plans, self._losses):
            each.close()


def fetch_plan(store: Store, job: Job, max_bytes: int = MAX_PLAN_BYTES) -> Plan:
    most = min((job.terms.tasks - job.terms.rule.added) * _MAX_TASK_BYTES, max_bytes)
    plan = store.within(job.scope).get(PLAN, job.terms.plan, job.catalogue, most)
    return plan.with_rule(job.terms.rule, job.terms.tasks)


def _plan_key(job: Job) -> Hashable:
    return job.terms.plan, job.catalogue, job.terms.tasks, job.terms.rule, job.scope
