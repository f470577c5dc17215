-- The sources. Each fault that a test should find is marked.
CREATE SCHEMA raw;
CREATE TABLE raw.customers AS FROM (VALUES
    (1, 'ann@example.com', 'DE', true), (2, NULL, 'FR', true), (3, NULL, 'de', false),  -- no email twice, lower case
    (4, 'dan@example.com', NULL, NULL), (5, 'dan@example.com', 'DE', true)              -- one email twice
) AS t (id, email, country, "Is Active");
CREATE TABLE raw.orders AS FROM (VALUES
    (1, 1, 'paid', 10.50, DATE '2026-03-01', NULL), (2, 2, 'paid', 20.00, DATE '2026-03-01', 1),
    (3, 9, 'lost', 30.00, DATE '2026-03-02', 1), (3, 9, 'lost', 30.00, DATE '2026-03-02', 1),  -- no customer 9
    (3, 9, 'lost', 30.00, DATE '2026-03-02', 1),                                               -- order 3 thrice
    (4, NULL, 'new', -5.00, DATE '2026-03-03', 2), (5, 4, NULL, 900.00, DATE '2026-03-03', 77) -- no order 77
) AS t (id, customer_id, status, amount, day, follows);
ALTER TABLE raw.orders ADD loaded_at TIMESTAMP;
UPDATE raw.orders SET loaded_at = (now() AT TIME ZONE 'UTC') - INTERVAL 30 HOUR;
CREATE TABLE raw.clicks AS SELECT now() - INTERVAL 2 HOUR AS seen_at, 'web' AS channel
    UNION ALL SELECT now() - INTERVAL 9 DAY, 'app';
CREATE TABLE raw.refunds (order_id INTEGER, loaded_at TIMESTAMP);  -- never loaded
