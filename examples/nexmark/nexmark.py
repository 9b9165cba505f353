"""Seven queries of the Nexmark benchmark, over the people, auctions and bids of an auction site."""

from datetime import timedelta
from decimal import Decimal

from msgspec import Struct

from tailrace import JoinWindows, SessionWindows, StreamsBuilder, TimeWindows

TEN_SECONDS = timedelta(seconds=10)
LONGEST_AUCTION = timedelta(minutes=1)
EUROS_PER_DOLLAR = Decimal("0.908")


class Person(Struct, frozen=True):
    id: str
    name: str
    city: str
    state: str
    time: int


class Auction(Struct, frozen=True):
    id: str
    seller: str
    category: int
    time: int
    expires: int


class Bid(Struct, frozen=True):
    auction: str
    bidder: str
    price: int
    time: int


class Offer(Struct, frozen=True, order=True):
    price: int
    category: int


class Average(Struct, frozen=True):
    total: int = 0
    count: int = 0


class Leaders(Struct, frozen=True):
    """The highest score, and all who have it."""

    score: int = 0
    names: tuple[str, ...] = ()


def leading(one: Leaders, other: Leaders) -> Leaders:
    if one.score == other.score:
        return Leaders(one.score, tuple(sorted(one.names + other.names)))
    return one if one.score > other.score else other


builder = StreamsBuilder()
people = builder.stream("people", value=Person)  # keyed by their ids, as auctions are; bids have no key
auctions = builder.stream("auctions", value=Auction)
bids = builder.stream("bids", value=Bid)

# q1: every bid, in euros.
bids.map_values(lambda bid: (bid.auction, bid.bidder, bid.price * EUROS_PER_DOLLAR, bid.time)).to("q1")

# q3: who sells in category 10 from three states. A join of tables does not mind which row comes first.
sellers = people.filter(lambda _id, person: person.state in ("CA", "ID", "OR")).to_table(name="q3-sellers")
(
    auctions.filter(lambda _id, auction: auction.category == 10)
    .to_table(name="q3-auctions")
    .join(sellers, lambda _, seller: [seller.name, seller.city, seller.state], on=lambda _id, a: a.seller, name="q3")
    .to_stream()
    .to("q3")
)


# q4: the average winning price in each category. A higher bid takes the place of the last one in the average.
def offer(auction: Auction, bid: Bid) -> Offer | None:
    return Offer(bid.price, auction.category) if bid.time <= auction.expires else None


bids_by_auction = bids.select_key(lambda _key, bid: bid.auction).repartition(name="bids-by-auction")
while_open = JoinWindows(before=timedelta(0), after=LONGEST_AUCTION)
(
    auctions.join(bids_by_auction, offer, window=while_open, name="q4-offers", value=Offer)
    .drop_nulls()
    .group_by_key()
    .reduce(max, name="q4-winners")
    .group_by(lambda _id, winner: (str(winner.category), winner.price), value=int)
    .aggregate(
        Average,
        lambda _category, price, average: Average(average.total + price, average.count + 1),
        lambda _category, price, average: Average(average.total - price, average.count - 1),
        name="q4",
    )
    .to_stream()
    .map_values(lambda average: average.total / average.count)
    .to("q4")
)

# q5: the auctions with the most bids in the last ten seconds, every two. A count is dated by its last bid, so all the
# counts of one window lie within ten seconds, and one session gathers them.
(
    bids_by_auction.group_by_key()
    .windowed_by(TimeWindows(TEN_SECONDS, advance=timedelta(seconds=2)))
    .count(name="q5-counts", emit="close")
    .to_stream()
    .map(lambda window, count: (str(window.start), Leaders(count, (window.key,))), value=Leaders)
    .group_by_key()
    .windowed_by(SessionWindows(TEN_SECONDS))
    .reduce(leading, name="q5", emit="close")
    .to_stream()
    .select_key(lambda session, _leaders: session.key)
    .to("q5")
)

# q7: the highest bid of each ten seconds. Each auction's is found first, so that no one task reads every bid.
(
    bids_by_auction.map_values(lambda bid: Leaders(bid.price, (bid.bidder,)), value=Leaders)
    .group_by_key()
    .windowed_by(TimeWindows(TEN_SECONDS))
    .reduce(leading, name="q7-by-auction", emit="close")
    .to_stream()
    .group_by(lambda _window, _leaders: "all")
    .windowed_by(TimeWindows(TEN_SECONDS))
    .reduce(leading, name="q7", emit="close")
    .to_stream()
    .select_key(lambda window, _leaders: str(window.start))
    .to("q7")
)


# q8: the people who opened an auction in the very ten-second window in which they joined.
def newcomer(person: Person, auction: Auction) -> tuple[str, int] | None:
    start = person.time - person.time % 10_000
    return (person.name, start) if start <= auction.time < start + 10_000 else None


(
    people.join(
        auctions.select_key(lambda _id, auction: auction.seller), newcomer, window=JoinWindows(TEN_SECONDS), name="q8"
    )
    .drop_nulls()
    .deduplicate(within=timedelta(minutes=1), name="q8-once")
    .to("q8")
)

# q11: how many bids each bidder made in each session.
(
    bids.group_by(lambda _key, bid: bid.bidder)
    .windowed_by(SessionWindows(TEN_SECONDS))
    .count(name="q11", emit="close")
    .to_stream()
    .map(lambda session, count: (session.key, (session.start, session.end, count)))
    .to("q11")
)
