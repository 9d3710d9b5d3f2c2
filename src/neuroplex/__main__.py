"""`python -m neuroplex` is the `neuroplex` command."""

from neuroplex.cli.main import main

main()
