"""The flags with which `demo` and `watch` serve the live page."""

import click

serve_option = click.option("--serve", is_flag=True, help="Show the stream on a live page, to this machine only.")
port_option = click.option(
    "--web-port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="The port for --serve. By default the first free one from 6066.",
)
