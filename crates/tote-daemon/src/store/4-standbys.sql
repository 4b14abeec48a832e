-- What `tote standby` has said of each folder, as JSON.
CREATE TABLE standbys (id TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;
