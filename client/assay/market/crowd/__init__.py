"""Crowdfunding: many backers pay for one job, and share its model."""
