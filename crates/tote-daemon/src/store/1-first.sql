-- This machine's id.
CREATE TABLE identity (id TEXT NOT NULL) STRICT;
INSERT INTO identity VALUES (lower(hex(randomblob(8))));

-- Custody and other local facts, and what `ls` shows, as JSON.
CREATE TABLE chats (id TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- `hash` covers the chat's log up to and including this line.
CREATE TABLE records (
    chat TEXT NOT NULL,
    seq INTEGER NOT NULL,
    streamed INTEGER NOT NULL,
    hash BLOB NOT NULL,
    line TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX records_in_order ON records (chat, seq);
CREATE INDEX records_to_fold ON records (chat, streamed, seq) WHERE streamed = 0;

-- Transfers that landed here or never will. Nothing is ever deleted from it.
CREATE TABLE ledger (id TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- These three hold JSON: agents that may be running, other machines, and moves that we carry.
CREATE TABLE launches (id TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE machines (id TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE jobs (id TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- Whole messages, and in `searched` the last record of each chat that has gone into them.
CREATE VIRTUAL TABLE messages USING fts5 (text, chat UNINDEXED, seq UNINDEXED);
CREATE TABLE searched (id TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- What the user has switched on by a command, as JSON.
CREATE TABLE services (id TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
