"""The Faust tables `sections` and `cells`, their changelogs, and what workers agree on through NAME-profile."""
