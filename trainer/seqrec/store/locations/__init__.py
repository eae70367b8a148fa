"""The files, folders and tables that a user names, by a path or a URI.

`locate` gives a `Location`, so that no code outside the store has to tell a disk from a bucket.
"""

import os
import re

from seqrec.errors import InputError
from seqrec.store.locations.base import Location, PathOrUri, name_matches
from seqrec.store.locations.buckets import KEY_VARIABLES, BucketPath, bucket_path
from seqrec.store.locations.frames import FrameFile
from seqrec.store.locations.local import LocalPath, local_path
from seqrec.store.locations.table_urls import TableUrl, is_table_url, table_url

__all__ = [
    "BucketPath",
    "LocalPath",
    "Location",
    "PathOrUri",
    "TableUrl",
    "absolute",
    "local_path",
    "locate",
    "name_matches",
    "without_password",
]

_URL_WITH_SECRET = re.compile(r"[\w+:]+://([^/]*:.*@|.*[?&;](password|pwd|sig)=)", re.I | re.S)
# Like libpq's `host=db password=x`, or ODBC's with semicolons.
_CONNECTION_STRING = re.compile(r"([\w ]+=[^/]*[ ;])?(password|pwd)=", re.I)


def locate(uri: PathOrUri) -> Location:
    """Check the spelling of a path or a URI. Nothing is opened yet."""
    text = os.fspath(uri)
    if text.startswith(tuple(f"{scheme}://" for scheme in KEY_VARIABLES)):
        return bucket_path(text)
    if text.startswith("frame://"):
        return FrameFile.of(text)
    if is_table_url(text):
        return table_url(text)
    if _CONNECTION_STRING.match(text):
        # Not quoted, since it holds a password.
        raise InputError("Name a database by a URL, like postgresql://USER@HOST/DB?table=NAME.")
    return LocalPath(local_path(text))


def absolute(uri: PathOrUri) -> str:
    """A spelling that means the same from any working directory, and holds no password."""
    location = locate(uri)
    return str(location.path.absolute() if isinstance(location, LocalPath) else location)


def without_password(text: str) -> str:
    """Any text as it is, but a URL less its password. Only a database's may have one."""
    may_have_one = _URL_WITH_SECRET.match(text) or _CONNECTION_STRING.match(text)
    return str(locate(text)) if may_have_one else text
