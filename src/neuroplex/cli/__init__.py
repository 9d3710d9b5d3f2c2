"""The `neuroplex` command: a thin layer over `neuroplex.api`."""
