"""Each cell's type, from markers or a trained model."""
