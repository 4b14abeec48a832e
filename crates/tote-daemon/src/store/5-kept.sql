-- An earlier tote must not open this state, since it would delete what is kept for `tote undo`.

-- By folder, as JSON: what the person has said of its set-up, and how its last set-up here ended.
CREATE TABLE setup_choices (id TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE setups (id TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
