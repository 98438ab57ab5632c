-- One row. Every change takes the next version, as with a Kubernetes resourceVersion.
CREATE TABLE clock (
    version INTEGER NOT NULL,
    -- Removals up to this version are forgotten, so a reader that is further behind must list again.
    horizon INTEGER NOT NULL
) STRICT;
INSERT INTO clock VALUES (0, 0);

CREATE TABLE objects (
    -- hostleases, baremetalinstances, hosts, cordons, statuses, wipes or guards.
    collection TEXT NOT NULL,
    -- Empty unless it is a lease. So is uid, but for a wipe.
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    uid TEXT NOT NULL,
    version INTEGER NOT NULL UNIQUE,
    body TEXT NOT NULL,
    -- The manifest last applied, which tells the next one what to remove.
    applied TEXT NOT NULL,
    PRIMARY KEY (collection, namespace, name)
) STRICT;

CREATE TABLE removals (
    version INTEGER PRIMARY KEY,
    collection TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    uid TEXT NOT NULL
) STRICT;

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    at TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    uid TEXT NOT NULL,
    type TEXT NOT NULL,
    reason TEXT NOT NULL,
    message TEXT NOT NULL
) STRICT;

PRAGMA user_version = 1;
