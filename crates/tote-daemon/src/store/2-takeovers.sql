-- For each cover that landed here, as JSON: what its old owner needs to know to give way.
CREATE TABLE takeovers (id TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
