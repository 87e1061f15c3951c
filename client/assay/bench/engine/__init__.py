"""Times a training step on this processor, beside stock PyTorch."""
