-- Prints 12 transactions of 200 updates each, on rows scattered by a multiplicative hash.
SELECT 'PRAGMA journal_mode = WAL;';
SELECT iif(value % 200 = 0, 'BEGIN; ', '')
    || printf('UPDATE account SET balance = balance + %d WHERE id = %d;', value + 1, value * value * 2654435761 % 99991 + 1)
    || iif(value % 200 = 199, ' COMMIT;', '')
FROM generate_series(0, 12 * 200 - 1);
