"""What the tests in tests/ and chain-tests/ share."""
