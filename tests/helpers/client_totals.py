"""Holds the client's totals of money to the contracts' own views."""

from assay.market.claim_states import standing_claims
from assay.market.job_status import summary_of
from assay_protocol.chain import Call


def check_totals(chain, indexer):
    """Every token in the vault's pool is where the totals put it, to the unit."""
    indexer.sync()
    state, books = indexer.state, indexer.accounting

    def read(contract, function, *arguments):
        return chain.read(Call(contract, function, arguments), state.block.number)

    pool = sum(each.repairs for each in (*books._prices.values(), *books._fees.values()))
    for job in state.jobs.values():
        book, (escrow, *_, repairs, _) = books.jobs[job.id], read("Market", "jobs", job.id)
        assert (book.left, book.repairs) == (escrow, repairs)
        assert job.funded == book.spent + book.reserved + book.left + book.refunded
        assert summary_of(indexer, job, None).done == len(standing_claims(state, job))
        pool += book.left + book.repairs + book.reserved
    pool += sum(read("Disputes", "bondFor", each.claim.packed) for each in state.open_disputes())
    pool += sum(read("Disputes", "seals", *each)[0] for each in state.seals)
    assert pool == read("Vault", "pool")


def check_accounts(indexer, *nodes):
    """For nodes that have no bond out."""
    indexer.sync()
    for node in nodes:
        book = indexer.accounting.accounts[node.address]
        assert book.earned - book.slashed - book.forfeited == node.net
