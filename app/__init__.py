"""The service: command line, embedded runner, Faust application and web page."""
