"""Database URLs, and SQLite. tests/integration/test_connectors.py has Postgres."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from helpers import walks
from lakehouses import events_of
from seqrec.errors import InputError
from seqrec.store.locations import absolute, locate, without_password


@pytest.fixture(autouse=True)
def _no_passwords(monkeypatch):
    monkeypatch.setattr("seqrec.store.locations.table_urls._passwords", {})


@pytest.mark.parametrize(
    "url, password",
    [
        ("postgresql://shop:a%40b@db:5432/shop?table=t", "a@b"),
        ("postgresql://shop:a@b/c:d#e?f@db:5432/shop?table=t", "a@b/c:d#e?f"),
        ("postgresql://shop:a+b@db:5432/shop?table=t", "a+b"),
        ("postgresql://shop@db:5432/shop?password=a@b&table=t", "a@b"),
        ("postgresql://db:5432/shop?user=shop&table=t&Password=a", "a"),
    ],
)
def test_a_password_leaves_the_url_and_stays_in_the_process(url, password):
    clean = "postgresql://shop@db:5432/shop?table=t"
    assert absolute(url) == without_password(url) == clean
    assert locate(clean).password() == password
    assert locate(clean.replace("db", "other")).password() is None


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://shop:secret?a=b@db/shop?table=t",
        "postgresql://shop:secret/shop?table=t",
        "jdbc:postgresql://db/shop?password=secret",
        "host=db user=shop password=secret",
        "mssql://db;user=shop;password=secret",
        "snowflake://shop:secret@db/shop",
    ],
)
def test_a_url_that_is_refused_is_not_quoted(url):
    with pytest.raises(InputError) as refusal:
        absolute(url)
    assert "secret" not in str(refusal.value)


def test_only_postgres_gets_pgpassword(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "a/b")
    assert locate("postgres://me@db/x").address_with_password() == "postgresql://me:a%2Fb@db/x"
    assert locate("mysql+pymysql://me@db/x").address_with_password() == "mysql://me@db/x"


@pytest.mark.parametrize(
    "written", ["SELECT a+1 WHERE b LIKE '%20' & c", "SELECT+a%2B1%20WHERE+b+LIKE+'%2520'+%26+c"]
)
def test_a_query_is_typed_plainly_or_encoded(written):
    parameters = locate(f"postgresql://db/x?sslmode=require&query={written}").parameters()
    assert parameters == {"sslmode": "require", "query": "SELECT a+1 WHERE b LIKE '%20' & c"}


def test_sqlite(cli):
    log = walks(users=5)
    with closing(sqlite3.connect("my shop.db")) as database, database:
        database.execute("CREATE TABLE events (user TEXT, item TEXT, time INTEGER)")
        database.executemany("INSERT INTO events VALUES (?, ?, ?)", log.rows())
    url = f"sqlite://{Path('my shop.db').absolute()}"
    assert events_of(cli("ingest", "--data", f"{url}?table=events", "--json").json) == log.rows()
    cli("ingest", "--data", url).refused("?table=NAME")
    cli("ingest", "--data", f"{url}?table=events;DROP TABLE events").refused("a name like")
    cli("ingest", "--data", f"{url}x?table=events").refused("does not exist")
    cli("ingest", "--data", f"{url}?table=events", "--set=data.version=1").refused("data.version")
