"""All sections together."""
