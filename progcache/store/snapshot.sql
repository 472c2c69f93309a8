-- Made by `make snapshot`. Do not edit.
BEGIN TRANSACTION;
CREATE TABLE binaries (
	"key" TEXT NOT NULL,
	checksum TEXT NOT NULL,
	kernels BLOB NOT NULL,
	log BLOB NOT NULL,
	facts BLOB NOT NULL,
	vendor_binary BLOB NOT NULL,
	machine_code BLOB NOT NULL, origin TEXT, signer TEXT,
	PRIMARY KEY ("key"),
	FOREIGN KEY("key") REFERENCES entries ("key") ON DELETE CASCADE
);
CREATE TABLE counters (
	name TEXT NOT NULL,
	value DOUBLE NOT NULL,
	PRIMARY KEY (name)
);
CREATE TABLE entries (
	"key" TEXT NOT NULL,
	module TEXT NOT NULL,
	name TEXT NOT NULL,
	device TEXT NOT NULL,
	device_kind TEXT NOT NULL,
	driver TEXT NOT NULL,
	state TEXT NOT NULL,
	reason TEXT,
	refusals INTEGER NOT NULL,
	size BIGINT NOT NULL,
	compile_seconds DOUBLE NOT NULL,
	created DOUBLE NOT NULL,
	last_used DOUBLE NOT NULL,
	hits BIGINT NOT NULL,
	ingredients TEXT NOT NULL, source TEXT,
	PRIMARY KEY ("key")
);
CREATE TABLE events (
	id INTEGER NOT NULL,
	time DOUBLE NOT NULL,
	run TEXT NOT NULL,
	"key" TEXT,
	module TEXT NOT NULL,
	name TEXT NOT NULL,
	status TEXT NOT NULL,
	reason TEXT NOT NULL,
	detail TEXT NOT NULL,
	nearest TEXT, site TEXT DEFAULT '' NOT NULL, test TEXT DEFAULT '' NOT NULL, changed TEXT DEFAULT '' NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE hints (
	"key" TEXT NOT NULL,
	used_after BLOB NOT NULL,
	PRIMARY KEY ("key"),
	FOREIGN KEY("key") REFERENCES entries ("key") ON DELETE CASCADE
);
CREATE TABLE leases (
	"key" TEXT NOT NULL,
	holder TEXT NOT NULL,
	expires DOUBLE NOT NULL,
	PRIMARY KEY ("key")
);
CREATE TABLE meta (
	name TEXT NOT NULL,
	value TEXT NOT NULL,
	PRIMARY KEY (name)
);
INSERT INTO "meta" VALUES('format','3');
INSERT INTO "meta" VALUES('oldest_format','3');
CREATE TABLE modules (
	module TEXT NOT NULL,
	status TEXT NOT NULL,
	count BIGINT NOT NULL,
	last_used DOUBLE NOT NULL,
	PRIMARY KEY (module, status)
);
CREATE TABLE progcache_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT progcache_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "progcache_version" VALUES('4');
CREATE TABLE recipes (
	"key" TEXT NOT NULL,
	recipe BLOB NOT NULL,
	PRIMARY KEY ("key"),
	FOREIGN KEY("key") REFERENCES entries ("key") ON DELETE CASCADE
);
CREATE TABLE removals (
	id INTEGER NOT NULL,
	"key" TEXT NOT NULL,
	time DOUBLE NOT NULL,
	reason TEXT NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE signatures (
	"key" TEXT NOT NULL,
	signature BLOB NOT NULL,
	PRIMARY KEY ("key"),
	FOREIGN KEY("key") REFERENCES entries ("key") ON DELETE CASCADE
);
CREATE TABLE tasks (
	"key" TEXT NOT NULL,
	kind TEXT NOT NULL,
	owner BIGINT NOT NULL,
	due DOUBLE NOT NULL, state TEXT DEFAULT 'waiting' NOT NULL, problem TEXT,
	PRIMARY KEY ("key", kind),
	FOREIGN KEY("key") REFERENCES entries ("key") ON DELETE CASCADE
);
CREATE INDEX entries_by_use ON entries (last_used);
CREATE INDEX entries_by_name ON entries (module, name, last_used);
CREATE INDEX entries_by_source ON entries (module, source, last_used);
COMMIT;
