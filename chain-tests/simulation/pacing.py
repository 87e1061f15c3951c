"""Makes a solver's rounds take time on the chain's clock, so that things happen while it has one in hand."""

from dataclasses import replace

from assay_node.worker_requests import Solve


class Paced:
    """A solver's decisions, with each task of one recipe done `seconds` after it was first asked for."""

    def __init__(self, decide, recipe, seconds):
        self._decide, self._recipe, self._seconds = decide, recipe, seconds
        self._view, self._started, self._asked, self._done = None, {}, set(), set()
        self.begun = {}
        """When it first began each assignment."""

    def __call__(self, view):
        self._view, self._asked = view, set()
        yield from self._decide(replace(view, replies=self))
        # A worker gives up what it is no longer asked for.
        self._started = {each: at for each, at in self._started.items() if each in self._asked}

    def get(self, request):
        view = self._view
        if type(request) is Solve and request.task_inputs.assignment.recipe == self._recipe:
            self._asked.add(request)
            self.begun.setdefault(request.task_inputs.assignment, view.state.now)
            ends_at = self._started.setdefault(request, view.state.now) + self._seconds
            if request not in self._done and not view.is_past(ends_at - 1):
                return None
            self._done.add(request)
        return view.replies.get(request)

    def peek(self, request):
        if request in self._started:
            return self.get(request)
        return self._view.replies.peek(request)

    def was_requested(self, request):
        return request in self._started or self._view.replies.was_requested(request)

    def has_failed(self, request):
        return self._view.replies.has_failed(request)
