-- 100,000 rows of a little over 100 bytes.
CREATE TABLE account (id INTEGER PRIMARY KEY, balance INTEGER, holder TEXT);
INSERT INTO account SELECT value, 5000, printf('holder %093d', value) FROM generate_series(1, 100000);
