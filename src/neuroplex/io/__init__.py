"""File formats, one a module. Readers hide each vendor's quirks behind `scan.Scan`."""
