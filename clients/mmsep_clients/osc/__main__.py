"""`mmsep osc`."""

import socket
import sys
from argparse import ArgumentTypeError
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from mmsep_clients.client import Client
from mmsep_clients.osc.arguments import USAGE
from mmsep_clients.osc.bridge import Bridge
from mmsep_clients.osc.folders import Folders
from mmsep_protocol.console import Parser, run_command
from mmsep_protocol.errors import Code, MmsepError

PORT = 9400
LOOPBACK = "127.0.0.1"


def build_parser() -> Parser:
    messages = "; ".join(f"/mmsep/{verb} {usage}" for verb, usage in USAGE.items())
    parser = Parser(
        prog="mmsep osc",
        description="Takes jobs over OSC, on UDP, until Ctrl-C.",
        epilog=f"Messages: {messages}",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--port", type=_port, default=PORT, metavar="N", help="default: %(default)s; 0 finds one")
    add("--reply-port", type=_port, metavar="N", help="for answers (default: the sender's own)")
    add("-o", "--output", type=Path, default=Path(), metavar="DIR", help="for stems (default: .)")
    add("--host", type=_host, default=LOOPBACK, metavar="IP", help="default: %(default)s")
    add(
        "--allow", type=Path, action="append", default=[], metavar="DIR",
        help="read only inside this folder; repeat for more. Any --host but loopback needs it",
    )  # fmt: skip
    return parser


def main() -> None:
    args = build_parser().parse_args()
    folders = Folders(args.host, args.allow)
    family = socket.AF_INET if args.host.version == 4 else socket.AF_INET6
    with socket.socket(family, socket.SOCK_DGRAM) as udp, Client() as client:
        try:
            udp.bind((str(args.host), args.port))
        except OSError as error:
            raise MmsepError(
                Code.BAD_REQUEST,
                f"The bridge cannot listen on {args.host} port {args.port} ({error.strerror}). "
                "End the program that has the port, or give another --port or --host.",
            ) from None
        client.status()  # The first request must not wait for the daemon to start.
        with suppress(KeyboardInterrupt):  # Jobs go on in the daemon.
            print(f"Listening for OSC on {args.host} port {udp.getsockname()[1]}.", file=sys.stderr)
            Bridge(udp, client, folders, args.output, args.reply_port).serve()


def _port(text: str) -> int:
    if not text.isdecimal() or len(text) > 5 or int(text) > 65535:
        raise ArgumentTypeError(f'"{text}" is not a port, from 0 to 65535')
    return int(text)


def _host(text: str) -> IPv4Address | IPv6Address:
    try:
        return ip_address(LOOPBACK if text == "localhost" else text)
    except ValueError:
        raise ArgumentTypeError(f'"{text}" is not an IP address, such as {LOOPBACK}') from None


if __name__ == "__main__":
    sys.exit(run_command(main))
