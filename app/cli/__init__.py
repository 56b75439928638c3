"""The `streamfold` command."""
