"""The pages and JSON routes of shares, campaigns, deals and pools. They call contracts, as events are not enough."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse

from assay.chain.indexer import NotFoundError
from assay.explorer.api import MAX_LIMIT, Index, Offset, Paging
from assay.explorer.pages import render
from assay.explorer.views import Page, Views, Window
from assay.market.backing.deals import Deal, addresses_of, deal_numbers, find_deal, read_deals
from assay.market.bonus.pools import Pool, PoolSummary, find_pool, pool_numbers, read_pools
from assay.market.crowd.campaigns import CampaignReader
from assay.market.crowd.status import CampaignSummary, summary_of
from assay.market.shares.holdings import ModelShares, shares_of
from assay.util.addresses import parse_address
from assay_protocol.chain import Chain
from assay_protocol.errors import ChainError

_ROWS, _LOCK_TIMEOUT_S = 50, 10


def funding_routes(views: Views) -> APIRouter:
    view = views.network_view
    router, lock = APIRouter(), threading.Lock()
    reader = CampaignReader(view.connection.chain, view.indexer)

    @contextmanager
    def reading() -> Iterator[Chain]:
        """Allows one reader at a time. A chain error is not shown, as it may hold the endpoint's key."""
        busy = HTTPException(503, "The chain cannot be read just now")
        if views.fault or not lock.acquire(timeout=_LOCK_TIMEOUT_S):
            raise busy
        try:
            yield view.connection.chain
        except ChainError:
            raise busy from None
        finally:
            lock.release()

    def described(number: int) -> CampaignSummary:
        found = reader.campaign(number)
        return summary_of(found, view.cache.manifest(found.draft), view.symbol)

    @router.get("/api/jobs/{job}/shares", summary="A model's shares, their revenue, and who earned them")
    def shares(job: Index) -> ModelShares:
        with views.lock:
            if (found := view.indexer.job(job)).shares is None:
                raise NotFoundError(f"job {job} has no shares")
        with reading() as chain:
            return shares_of(chain, view.indexer, found)

    @router.get("/api/campaigns", summary="Crowdfunding campaigns, the latest first")
    def campaigns(window: Paging) -> Page[CampaignSummary]:
        with reading():
            numbers = reader.numbers()
            shown = [*map(described, numbers[window.offset :][: min(window.limit, _ROWS)])]
            return Page(shown, len(numbers), window.offset, min(window.limit, _ROWS))

    @router.get("/api/campaigns/{number}", summary="A campaign's terms, and how it stands")
    def campaign(number: Index) -> CampaignSummary:
        with reading():
            return described(number)

    @router.get("/api/backing", summary="Sponsors' deals, the latest first")
    def deals(window: Paging) -> Page[Deal]:
        with reading() as chain:
            numbers = deal_numbers(chain, block := chain.block().number)
            shown = addresses_of(chain, numbers[window.offset :][: window.limit], block)
            return Page(read_deals(chain, shown, block), len(numbers), window.offset, window.limit)

    @router.get("/api/backing/{address}", summary="A deal's terms, what each party is due, and what is at risk")
    def deal(address: str) -> Deal:
        with reading() as chain:
            return find_deal(chain, parse_address(address))

    @router.get("/api/bonuses", summary="Bonus pools, the latest first")
    def pools(window: Paging) -> Page[PoolSummary]:
        with reading() as chain:
            numbers = pool_numbers(chain, block := chain.block().number)
            shown = read_pools(chain, numbers[window.offset :][: window.limit], block)
            return Page(shown, len(numbers), window.offset, window.limit)

    @router.get("/api/bonuses/{number}", summary="A pool's schedule, and the latest jobs that it has named")
    def pool(number: Index) -> Pool:
        with reading() as chain:
            return find_pool(chain, number, MAX_LIMIT)

    @router.get("/jobs/{job}/shares", include_in_schema=False)
    def shares_page(job: Index) -> HTMLResponse:
        return render(views, "shares", model=shares(job))

    @router.get("/campaigns", include_in_schema=False)
    def campaigns_page(offset: Offset = 0) -> HTMLResponse:
        return render(views, "campaigns", page=campaigns(Window(offset, _ROWS)))

    @router.get("/campaigns/{number}", include_in_schema=False)
    def campaign_page(number: Index) -> HTMLResponse:
        return render(views, "campaign", campaign=campaign(number))

    @router.get("/backing", include_in_schema=False)
    def deals_page(offset: Offset = 0) -> HTMLResponse:
        return render(views, "deals", page=deals(Window(offset, _ROWS)))

    @router.get("/backing/{address}", include_in_schema=False)
    def deal_page(address: str) -> HTMLResponse:
        return render(views, "deal", deal=deal(address))

    @router.get("/bonuses", include_in_schema=False)
    def pools_page(offset: Offset = 0) -> HTMLResponse:
        return render(views, "pools", page=pools(Window(offset, _ROWS)))

    @router.get("/bonuses/{number}", include_in_schema=False)
    def pool_page(number: Index) -> HTMLResponse:
        return render(views, "pool", pool=pool(number))

    return router
