"""Writes the synthetic logs of the tutorial and the guides, under `data/` in the working folder."""

import argparse
import csv
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count, islice
from pathlib import Path

DATA = Path("data")
FIRST_DAY = datetime(2025, 1, 1)
SHOP_DAYS = 59

AISLES = {
    "baby": "nappies wipes formula puree rusks lotion",
    "baking": "flour sugar yeast butter vanilla cocoa",
    "breakfast": "oats muesli jam honey yoghurt juice",
    "cleaning": "soap bleach sponges polish bags gloves",
    "coffee": "beans filters milk syrup biscotti decaf",
    "curry": "rice lentils ghee cumin naan chutney",
    "pasta": "penne pesto passata parmesan olives basil",
    "pets": "kibble litter treats chews shampoo toys",
}
BRANDS = ("alder", "birch", "cedar", "larch")
KINDS = [kind for kinds in AISLES.values() for kind in kinds.split()]
SKUS = [f"{brand}-{kind}" for kind in KINDS for brand in BRANDS]

Row = tuple[object, ...]


@dataclass
class Customer:
    """Someone who shops in two aisles, prefers one brand, and buys again what runs out."""

    name: str
    aisles: list[str]
    brand: str
    first_day: int
    bought_on: dict[str, int]

    def basket(self, rng: random.Random, day: int) -> list[str]:
        run_out = [sku for sku, then in self.bought_on.items() if day - then >= lasts(sku)]
        basket = [sku for sku in run_out if rng.random() < 0.6]
        if rng.random() < 0.7 or not basket:
            brand = self.brand if rng.random() < 0.9 else rng.choice(BRANDS)
            basket.append(f"{brand}-{rng.choice(AISLES[rng.choice(self.aisles)].split())}")
        self.bought_on |= dict.fromkeys(basket, day)
        if rng.random() < 0.3:
            basket.append(rng.choice(SKUS))
        return list(dict.fromkeys(basket))


def lasts(sku: str) -> int:
    """The days until an item runs out."""
    return 7 + 5 * (KINDS.index(sku.partition("-")[2]) % 6)


def moment(day: int, seconds: float) -> datetime:
    return FIRST_DAY + timedelta(days=day, seconds=int(seconds))


def customers() -> list[Customer]:
    rng = random.Random(0)
    people = []
    for number in range(500):
        aisles = rng.sample(sorted(AISLES), 2)
        first_day = max(rng.randrange(-400, 80), 0)
        people.append(Customer(f"c{1001 + number}", aisles, rng.choice(BRANDS), first_day, {}))
    return people


def shop_days() -> Iterator[list[Row]]:
    """Each day's order lines, without end. They are the same on every call."""
    rng = random.Random(1)
    people = customers()
    # The shop opened before the log begins, so the customers' cupboards are already stocked.
    for day in count(-60):
        rows: list[Row] = []
        for person in people:
            is_customer = person.first_day == 0 or person.first_day <= day
            if is_customer and rng.random() < 0.15:
                time = moment(day, rng.triangular(7, 23, 18) * 3600)
                device = rng.choice(("phone", "laptop"))
                for sku in person.basket(rng, day):
                    rows.append((time, person.name, sku, rng.randint(1, 3), device))
        if day >= 0:
            yield sorted(rows)


def write_day(day: int, rows: list[Row]) -> Path:
    path = DATA / "orders" / f"{moment(day, 0):%Y-%m-%d}.csv"
    write(path, ("created_at", "customer_id", "sku", "quantity", "device"), rows)
    return path


def shop() -> None:
    """A grocer's orders with a file for each day, and tables of its products and customers."""
    for day, rows in enumerate(islice(shop_days(), SHOP_DAYS)):
        write_day(day, rows)
    print(f"Wrote {SHOP_DAYS} days of orders to {DATA / 'orders'}")
    rng = random.Random(2)
    products = [
        (f"{brand}-{kind}", f"{brand} {kind}".title(), brand, aisle, rng.randrange(20))
        for aisle, kinds in AISLES.items()
        for kind in kinds.split()
        for brand in BRANDS
    ]
    write_log("products.csv", ("sku", "title", "brand", "aisle", "stock"), products)
    people = [(person.name, person.aisles[0]) for person in customers()]
    write_log("customers.csv", ("customer_id", "interest"), people)


def next_day() -> None:
    """One more day of the grocer's orders."""
    day = days_exported()
    print(f"Wrote {write_day(day, orders_of(day))}")


def broken_day() -> None:
    """One more day, from an export job whose product lookup has failed for most rows."""
    day = days_exported()
    rng = random.Random(day)
    rows = [
        (time, name, "NOT-FOUND" if rng.random() < 0.8 else sku, *rest)
        for time, name, sku, *rest in orders_of(day)
    ]
    print(f"Wrote {write_day(day, rows)}")


def mend() -> None:
    """The newest day once more, as it should have been."""
    day = days_exported() - 1
    print(f"Wrote {write_day(day, orders_of(day))}")


def orders_of(day: int) -> list[Row]:
    return next(islice(shop_days(), day, None))


def days_exported() -> int:
    days = len(list(DATA.glob("orders/2025-??-??.csv")))
    if not days:
        raise SystemExit(f"There are no orders in {DATA / 'orders'} yet. Ask for `shop` first.")
    return days


def browse(rng: random.Random, brand: str) -> list[str]:
    """The items of one visit, which mostly goes along the shelves of one brand."""
    place = rng.randrange(len(KINDS))
    items = []
    for _ in range(rng.randint(2, 7)):
        place += rng.choice((1, 1, 2)) if rng.random() < 0.85 else rng.randrange(len(KINDS))
        items.append(f"{brand}-{KINDS[place % len(KINDS)]}")
    return items


def sessions() -> None:
    """Clicks of visitors who never log in."""
    rng = random.Random(3)
    rows = []
    for number in range(2500):
        start = rng.uniform(0, 21 * 86400)
        for step, sku in enumerate(browse(rng, rng.choice(BRANDS))):
            rows.append((moment(0, start + 40 * step), f"s{number}", sku))
    write_log("sessions.csv", ("timestamp", "session_id", "item_id"), sorted(rows))


def news() -> None:
    """Reads of articles that appear every two hours, and are mostly forgotten within two days."""
    rng = random.Random(4)
    appeal = [rng.lognormvariate(0, 1) for _ in range(12 * 30)]
    reads = {}
    for hour in range(24 * 30):
        published = range(hour // 2 + 1)
        weights = [appeal[article] * 0.5 ** ((hour - 2 * article) / 8) for article in published]
        for article in rng.choices(published, weights, k=14):
            reader = rng.randrange(400)
            seconds = (hour + rng.random()) * 3600
            reads.setdefault((f"r{reader}", f"article-{article}"), moment(0, seconds))
            if rng.random() < 0.15:  # They go on to an explainer on their topic, which never ages.
                explainer = f"explainer-{reader % 8}-{rng.randrange(10)}"
                reads.setdefault((f"r{reader}", explainer), moment(0, seconds + 90))
    rows = sorted((time, *read) for read, time in reads.items())
    write_log("news.csv", ("timestamp", "user_id", "item_id"), rows)


def purchases() -> None:
    """Views, of which a few lead to a purchase."""
    rng = random.Random(5)
    rows = []
    for person in customers():
        for _ in range(rng.randint(2, 6)):
            start = rng.uniform(0, 42 * 86400)
            items = browse(rng, person.brand)
            for step, sku in enumerate(items):
                rows.append((moment(0, start + 40 * step), person.name, sku, "view"))
            if rng.random() < 0.6:
                bought = rng.choice(items[-2:])
                rows.append(
                    (moment(0, start + rng.uniform(600, 86400)), person.name, bought, "buy")
                )
    write_log("clicks.csv", ("timestamp", "user_id", "item_id", "action"), sorted(rows))


def write_log(name: str, header: Sequence[str], rows: Sequence[Row]) -> None:
    write(DATA / name, header, rows)
    print(f"Wrote {len(rows):,} rows to {DATA / name}")


def write(path: Path, header: Sequence[str], rows: Iterable[Row]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for make in (shop, next_day, broken_day, mend, sessions, news, purchases):
        name = make.__name__.replace("_", "-")
        commands.add_parser(name, help=make.__doc__).set_defaults(make=make)
    parser.parse_args().make()


if __name__ == "__main__":
    main()
