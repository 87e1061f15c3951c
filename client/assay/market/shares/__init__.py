"""A model's shares: their terms, who has them, and the revenue that they split."""
