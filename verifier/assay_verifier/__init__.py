"""The verifier and whistleblower roles: audits, and spot checks of other nodes' work."""
