"""`python -m streamfold.app` is the `streamfold` command."""

from .cli import main

main()
