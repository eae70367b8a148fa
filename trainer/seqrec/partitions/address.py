"""The address of a Ray cluster, as users give it."""

import re

from seqrec.errors import InputError, require_extra

_ADDRESS = re.compile(r"(?:ray://)?([\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})")


def host_and_port(address: str) -> tuple[str, int] | None:
    """None for `auto`, which is the cluster that this machine is a node of."""
    if address == "auto":
        return None
    found = _ADDRESS.fullmatch(address)
    if not found or int(found[2]) > 65535:
        raise InputError(
            f"'{address}' is not the address of a Ray cluster. Give ray://HOST:10001 or, on one "
            "of its nodes, HOST:6379 or auto."
        )
    return found[1].strip("[]"), int(found[2])


def check_address(address: str) -> None:
    """Refuses, before any work, an address that is none or that this installation cannot use."""
    host_and_port(address)
    modules = ("ray", "grpc") if address.startswith("ray://") else ("ray",)
    require_extra("ray", "Running on a Ray cluster", *modules)
