"""The JSON routes."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query

from assay.explorer.views import (
    AccountSummary,
    AccountView,
    AttemptView,
    Cell,
    DisputeView,
    JobView,
    Network,
    Page,
    TaskView,
    Views,
    Window,
)
from assay.market.job_status import DisputeSummary, JobSummary

MAX_LIMIT = 500

Offset = Annotated[int, Query(ge=0, lt=1 << 40)]
Index = Annotated[int, Path(ge=0, lt=1 << 63)]


def _window(offset: Offset = 0, limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = 50) -> Window:
    return Window(offset, limit)


Paging = Annotated[Window, Depends(_window)]


def api_routes(views: Views) -> APIRouter:
    router = APIRouter(prefix="/api", responses={404: {"description": "The chain has no such thing"}})

    @router.get("/network", summary="The chain, and the last block read")
    def network() -> Network:
        with views.lock:
            return views.network()

    @router.get("/jobs", summary="Jobs, the latest first")
    def jobs(window: Paging, builder: str | None = None) -> Page[JobSummary]:
        with views.lock:
            return views.jobs(window, builder)

    @router.get("/jobs/{job}", summary="A job's progress, losses, money and disputes")
    def job(job: Index) -> JobView:
        with views.lock:
            return views.job(job)

    @router.get("/jobs/{job}/tasks", summary="A job's tasks, in the order of its plan")
    def tasks(job: Index, window: Paging) -> Page[Cell]:
        with views.lock:
            return views.tasks(job, window)

    @router.get("/jobs/{job}/tasks/{task}", summary="A task, with its attempts")
    def task(job: Index, task: Index) -> TaskView:
        with views.lock:
            return views.task(job, task)

    @router.get("/disputes", summary="Disputes, the latest first")
    def disputes(window: Paging) -> Page[DisputeSummary]:
        with views.lock:
            return views.disputes(window)

    @router.get("/disputes/{dispute}", summary="A dispute's path down to one number")
    def dispute(dispute: Index) -> DisputeView:
        with views.lock:
            return views.dispute(dispute)

    @router.get("/accounts", summary="Accounts, the best paid first")
    def accounts(window: Paging) -> Page[AccountSummary]:
        with views.lock:
            return views.accounts(window)

    @router.get("/accounts/{address}", summary="An account's earnings and losses")
    def account(address: str) -> AccountView:
        with views.lock:
            return views.account(address)

    @router.get("/accounts/{address}/attempts", summary="An account's attempts and appeals, the latest first")
    def attempts(address: str, window: Paging) -> Page[AttemptView]:
        with views.lock:
            return views.attempts(address, window)

    return router
