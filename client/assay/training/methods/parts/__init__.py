"""What methods are made of: lanes, inner optimisers, codecs and merges."""
