-- The queries of nexmark.py, for DuckDB. Each row is a key, a value, and the end of its window, or 0 if it waits for none.

CREATE VIEW q1 AS
SELECT NULL, json_array(auction, bidder, (price * 0.908)::TEXT, time), 0 FROM bids;

CREATE VIEW q3 AS
SELECT a.id, json_array(p.name, p.city, p.state), 0
FROM auctions a JOIN people p ON p.id = a.seller
WHERE a.category = 10 AND p.state IN ('CA', 'ID', 'OR');

CREATE VIEW q4 AS
SELECT category::TEXT, to_json(sum(price) / count(*)), 0
FROM (
    SELECT a.id, a.category, max(b.price) AS price
    FROM auctions a JOIN bids b ON b.auction = a.id AND b.time BETWEEN a.time AND a.expires
    GROUP BY ALL
)
GROUP BY category;

CREATE VIEW q5 AS
SELECT start::TEXT, json_object('score', max(total), 'names', list(auction ORDER BY auction)), start + 10000
FROM (
    SELECT time - time % 2000 - back AS start, auction, count(*) AS total
    FROM bids, range(0, 10000, 2000) AS hops(back)
    GROUP BY start, auction
    QUALIFY total = max(total) OVER (PARTITION BY start)
)
GROUP BY start;

CREATE VIEW q7 AS
SELECT start::TEXT, json_object('score', max(price), 'names', list(bidder ORDER BY bidder)), start + 10000
FROM (SELECT time - time % 10000 AS start, * FROM bids QUALIFY price = max(price) OVER (PARTITION BY start))
GROUP BY start;

CREATE VIEW q8 AS
SELECT DISTINCT p.id, json_array(p.name, p.time - p.time % 10000), 0
FROM people p JOIN auctions a ON a.seller = p.id AND a.time // 10000 = p.time // 10000;

CREATE VIEW q11 AS
SELECT bidder, json_array(min(time), max(time), count(*)), max(time)
FROM (
    SELECT *, count_if(pause > 10000) OVER (PARTITION BY bidder ORDER BY time) AS session
    FROM (SELECT *, coalesce(time - lag(time) OVER (PARTITION BY bidder ORDER BY time), 0) AS pause FROM bids)
)
GROUP BY bidder, session;
