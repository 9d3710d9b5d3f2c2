"""From raw scans to a registered image."""
