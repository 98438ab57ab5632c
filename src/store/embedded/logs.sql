-- The first entry makes this table. The schema keeps its number, since a release that has no logs can ignore them.
CREATE TABLE IF NOT EXISTS logs (
    -- history or usage.
    log TEXT NOT NULL,
    -- index, or the number of a page.
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (log, name)
) STRICT;
