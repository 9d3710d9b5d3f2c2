"""Xenium output bundles of software 1.x to 4.x, read by what they contain. Start at `bundle.open_bundle`."""
