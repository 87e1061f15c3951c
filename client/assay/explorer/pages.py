"""The web pages. They are rendered on the server, so they need no scripts, and all text in them is escaped."""

from itertools import groupby
from typing import Any

import jinja2
from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from assay.explorer.api import MAX_LIMIT, Index, Offset
from assay.explorer.chart import chart_of
from assay.explorer.views import Views, Window
from assay.util.amounts import round_tokens, show_part
from assay.util.text_files import printable

_ROWS = 50

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("assay.explorer"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "tokens": jinja2.pass_context(lambda page, amount: round_tokens(amount, page["network"].symbol)),
    "shares": round_tokens,
    "part": show_part,
    "count": "{:,}".format,
    "plain": lambda text: printable(str(text), keeps_lines=False),
    "when": lambda time: f"{time[:10]} {time[11:16]} UTC",
}


def render(views: Views, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    with views.lock:
        network = views.network()
    return HTMLResponse(_templates.get_template(f"{template}.html").render(network=network, **values), status)


def page_routes(views: Views) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/")
    def jobs(offset: Offset = 0) -> HTMLResponse:
        with views.lock:
            page = views.jobs(Window(offset, _ROWS))
        return render(views, "jobs", page=page)

    @router.get("/jobs/{number}")
    def job(number: Index, offset: Offset = 0) -> HTMLResponse:
        with views.lock:
            found, page = views.job(number), views.tasks(number, Window(offset, MAX_LIMIT))
        rounds = [(round_, list(cells)) for round_, cells in groupby(page.items, lambda cell: cell.round)]
        return render(views, "job", job=found, page=page, rounds=rounds, chart=chart_of(found.losses))

    @router.get("/jobs/{number}/tasks/{index}")
    def task(number: Index, index: Index) -> HTMLResponse:
        with views.lock:
            found = views.task(number, index)
        return render(views, "task", task=found)

    @router.get("/disputes")
    def disputes(offset: Offset = 0) -> HTMLResponse:
        with views.lock:
            page = views.disputes(Window(offset, _ROWS))
        return render(views, "disputes", page=page)

    @router.get("/disputes/{number}")
    def dispute(number: Index) -> HTMLResponse:
        with views.lock:
            found = views.dispute(number)
        return render(views, "dispute", dispute=found)

    @router.get("/accounts")
    def accounts(offset: Offset = 0) -> HTMLResponse:
        with views.lock:
            page = views.accounts(Window(offset, _ROWS))
        return render(views, "accounts", page=page)

    @router.get("/accounts/{address}")
    def account(address: str, offset: Offset = 0) -> HTMLResponse:
        with views.lock:
            found, posted = views.account(address), views.jobs(Window(0, _ROWS), address)
            page = views.attempts(address, Window(offset, _ROWS))
        return render(views, "account", account=found, posted=posted, page=page)

    @router.get("/api")
    def api(request: Request) -> HTMLResponse:
        return render(views, "api", paths=request.app.openapi()["paths"], most=MAX_LIMIT)

    return router
