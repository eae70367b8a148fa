"""The URLs of tables in a database or an Iceberg catalogue, and keeping their passwords apart."""

import os
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote, unquote, unquote_plus

from seqrec.errors import InputError
from seqrec.store.locations.base import StandaloneLocation

PASSWORD_VARIABLE = "SEQREC_DATABASE_PASSWORD"

# Iceberg, and the databases that connectorx speaks. SQLAlchemy's URLs add a driver after a plus.
_SCHEME = re.compile(
    r"(iceberg|postgres|postgresql|redshift|mysql|mssql|oracle|sqlite|clickhouse|trino|bigquery)"
    r"(\+\w+)?://"
)
_HOST = re.compile(r"(\[[^]]*\]|[^:;=]*)(:\d*)?")

# The passwords that came in URLs, by `TableUrl.address`. Only this process ever has them.
_passwords: dict[str, str] = {}


@dataclass(frozen=True)
class TableUrl(StandaloneLocation):
    """A table that a database or a catalogue holds. It is no file, and only a connector reads it.

    It never holds a password, so it can be logged and stored.
    """

    scheme: str
    user: str
    place: str
    """The host, its port and the path."""
    options: str
    """What follows the question mark."""
    is_remote: ClassVar[bool] = True

    def __str__(self) -> str:
        return f"{self.address}?{self.options}" if self.options else self.address

    @property
    def address(self) -> str:
        """The URL without its options."""
        login = f"{self.user}@" if self.user else ""
        return f"{self.scheme}://{login}{self.place}"

    @property
    def system(self) -> str:
        """`iceberg`, or the kind of database."""
        name = self.scheme.partition("+")[0]
        return "postgresql" if name == "postgres" else name

    def parameters(self) -> dict[str, str]:
        """The options by name. A query with spaces is not encoded, and runs to the URL's end."""
        options = self.options
        found = {}
        if typed := re.search(r"(?:^|&)query=([^&]*\s.*)", options, re.S):
            found["query"] = typed[1]
            options = options[: typed.start()]
        for option in filter(None, options.split("&")):
            name, _, value = option.partition("=")
            found[name] = unquote_plus(value)
        return found

    def password(self) -> str | None:
        """The one that this process was given in the URL, or else the environment's."""
        usual = os.environ.get("PGPASSWORD") if self.system == "postgresql" else None
        return _passwords.get(self.address) or os.environ.get(PASSWORD_VARIABLE) or usual

    def address_with_password(self) -> str:
        """For connectorx alone, which knows no drivers. Trino's plus chooses HTTPS."""
        scheme = self.scheme if self.system == "trino" else self.system
        if not self.user:
            return f"{scheme}://{self.place}"
        password = self.password()
        login = f"{self.user}:{quote(password, safe='')}" if password else self.user
        return f"{scheme}://{login}@{self.place}"

    def is_file(self) -> bool:
        return False

    def version(self) -> str:
        raise self._no_file()

    def _local_copy(self, cached: bool) -> AbstractContextManager[Path]:
        raise self._no_file()

    def _no_file(self) -> InputError:
        return InputError(f"{self} is a table, and a file is needed here. Name one.")


def is_table_url(text: str) -> bool:
    return bool(_SCHEME.match(text))


def table_url(text: str) -> TableUrl:
    """Take a URL apart. A password in it, even one that is not escaped, stays in this process."""
    scheme, _, rest = text.partition("://")
    address, *after = re.split(r"\?(?=\w+=)", rest, maxsplit=1)
    # A file's path may hold an @.
    login, _, place = ("", "", address) if address.startswith("/") else address.rpartition("@")
    if not _HOST.fullmatch(place.partition("/")[0]):
        # Not quoted, since it may hold a password.
        raise InputError(
            f"A {scheme}:// URL cannot be read. Write it like {scheme}://USER@HOST:PORT/DATABASE"
            f"?table=NAME, and put the password in {PASSWORD_VARIABLE}."
        )
    user, _, password = login.partition(":")
    options = []
    for option in "".join(after).split("&"):
        name, _, value = option.partition("=")
        if name.lower() in ("password", "pwd"):
            password = value
        elif name == "user" and not user:
            user = quote(unquote(value), safe="")
        else:
            options.append(option)
    url = TableUrl(scheme, user, place, "&".join(options))
    if password:
        _passwords[url.address] = unquote(password)
    return url
