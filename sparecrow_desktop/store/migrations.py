"""One migration for each database format. A released migration is never modified.

A row stores a domain type as JSON in `body`. The queried fields are generated columns.
"""

from collections.abc import Callable
from sqlite3 import Connection

lazy from sparecrow_desktop.store import format_3

# A step is an SQL statement or a function. The lambda defers the import until a migration runs.
MIGRATIONS: tuple[tuple[str | Callable[[Connection], None], ...], ...] = (
    (
        """CREATE TABLE tasks (
            body TEXT NOT NULL,
            rank INTEGER,  -- the queue order; NULL for a finished task
            id TEXT AS (json_extract(body, '$.id')) STORED UNIQUE
        )""",
        "CREATE INDEX tasks_queued ON tasks (rank) WHERE rank IS NOT NULL",
        """CREATE TABLE runs (
            number INTEGER PRIMARY KEY,
            ended REAL NOT NULL,
            body TEXT NOT NULL,
            task_id TEXT AS (json_extract(body, '$.task_id')) STORED,
            name TEXT AS (json_extract(body, '$.name')) STORED,
            target TEXT AS (json_extract(body, '$.target')) STORED,
            outcome TEXT AS (json_extract(body, '$.outcome')) STORED
        )""",
        "CREATE INDEX runs_by_end ON runs (ended)",
        "CREATE INDEX runs_by_task ON runs (task_id)",
        "CREATE INDEX runs_by_name ON runs (name)",
        "CREATE INDEX runs_by_target ON runs (target)",
        "CREATE INDEX runs_by_outcome ON runs (outcome)",
        """CREATE TABLE readings (
            number INTEGER PRIMARY KEY,
            taken REAL NOT NULL,
            own_cost REAL NOT NULL,  -- the cumulative task cost at that time
            body TEXT NOT NULL
        )""",
        "CREATE INDEX readings_by_time ON readings (taken)",
        """CREATE TABLE unwritten_events (
            number INTEGER PRIMARY KEY,
            day TEXT NOT NULL,
            body TEXT NOT NULL
        )""",
        """CREATE TABLE reviews (
            created REAL NOT NULL,
            closed REAL,
            body TEXT NOT NULL,
            id TEXT AS (json_extract(body, '$.id')) STORED UNIQUE,
            target TEXT AS (json_extract(body, '$.target')) STORED,
            state TEXT AS (json_extract(body, '$.state')) STORED
        )""",
        "CREATE INDEX reviews_by_end ON reviews (closed)",
        "CREATE INDEX reviews_by_target ON reviews (target, created)",
        """CREATE TABLE mentions (
            received REAL NOT NULL,
            body TEXT NOT NULL,
            id TEXT AS (json_extract(body, '$.id')) STORED UNIQUE,
            state TEXT AS (json_extract(body, '$.state')) STORED
        )""",
        "CREATE INDEX mentions_by_state ON mentions (state)",
        "CREATE TABLE state (key TEXT PRIMARY KEY, body TEXT NOT NULL)",
    ),
    (
        "ALTER TABLE tasks ADD COLUMN follows TEXT AS (json_extract(body, '$.follows'))",
        "CREATE INDEX tasks_by_review ON tasks (follows) WHERE follows IS NOT NULL",
        """CREATE TABLE discards (
            body TEXT NOT NULL,
            review_id TEXT AS (json_extract(body, '$.review_id')) STORED UNIQUE
        )""",
    ),
    (lambda connection: format_3.migrate_to_format_3(connection),),
)
