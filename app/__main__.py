"""`python -m streamfold.app` is the `streamfold` command."""

from .cli.main import main

main()
