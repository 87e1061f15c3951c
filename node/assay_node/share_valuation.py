"""What a solver makes of pay that comes in shares of the model. Only its operator can say what those are worth."""

from collections.abc import Mapping
from fractions import Fraction

from assay_protocol.claims import Address
from assay_protocol.contract_records import BASIS_POINTS, Job

ShareValues = Mapping[int | Address | None, int]
"""One share's worth in the token's smallest units: in a job, in a builder's jobs, or with None in any other."""

NO_VALUE = "it pays in shares, and --share-value gives them no value"


def unit_worth(job: Job, values: ShareValues) -> Fraction | None:
    """A unit of work's pay, in tokens and shares together. None if this solver has not opted in to them."""
    rate, equity = job.terms.rate, Fraction(job.terms.equity, BASIS_POINTS)
    if not equity:
        return Fraction(rate)
    value = next((values[key] for key in (job.id, job.builder, None) if key in values), None)
    if value is None or job.shares is None:
        return None
    # Stakes follow the price, so they guard no pay above it.
    in_shares = min(value * (1 - Fraction(job.shares.founder, BASIS_POINTS)), Fraction(rate))
    return (1 - equity) * rate + equity * in_shares
