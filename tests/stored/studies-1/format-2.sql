PRAGMA application_id = 1836217204;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE answers (
    person TEXT NOT NULL,
    turn INTEGER NOT NULL,
    showing TEXT NOT NULL,
    response TEXT NOT NULL,
    correct INTEGER,
    seconds REAL NOT NULL,
    hidden_seconds REAL NOT NULL,
    input TEXT NOT NULL,
    window_width INTEGER NOT NULL,
    answered_at TEXT NOT NULL,
    PRIMARY KEY (person, turn),
    FOREIGN KEY (person, turn) REFERENCES turns
);
INSERT INTO "answers" VALUES('link-01',1,'1','"A"',0,0.5,0.0,'mouse',900,'2026-12-31T22:10:46.463+00:00');
INSERT INTO "answers" VALUES('link-01',2,'1','"A"',1,1.5,0.0,'mouse',900,'2026-12-31T22:10:46.518+00:00');
INSERT INTO "answers" VALUES('link-01',3,'1','"A"',0,2.5,0.0,'mouse',900,'2026-12-31T22:10:46.590+00:00');
INSERT INTO "answers" VALUES('link-01',4,'1','"A"',1,3.5,0.0,'mouse',900,'2026-12-31T22:10:46.642+00:00');
INSERT INTO "answers" VALUES('link-01',5,'1','"A"',0,4.5,0.0,'mouse',900,'2026-12-31T22:10:46.679+00:00');
INSERT INTO "answers" VALUES('link-02',1,'1','"A"',0,0.5,0.0,'mouse',900,'2026-12-31T22:10:46.742+00:00');
INSERT INTO "answers" VALUES('link-02',2,'1','"A"',1,1.5,0.0,'mouse',900,'2026-12-31T22:10:46.803+00:00');
INSERT INTO "answers" VALUES('link-02',3,'1','"A"',1,2.5,0.0,'mouse',900,'2026-12-31T22:10:46.863+00:00');
CREATE TABLE holds (
    person TEXT NOT NULL,
    turn INTEGER NOT NULL,
    since REAL NOT NULL,
    PRIMARY KEY (person, turn),
    FOREIGN KEY (person, turn) REFERENCES turns
);
CREATE TABLE items (
    fingerprint TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    images TEXT NOT NULL,
    content TEXT NOT NULL
);
INSERT INTO "items" VALUES('7a3ae4c855120a40','choice','j7','["e40a5160867aaf38", "e40a5160867aaf38"]','{"question": "Along which arrow does the camera look?", "options": ["A", "B"], "answer": "B"}');
INSERT INTO "items" VALUES('0e9c78814123749e','choice','j0','["afd95fb5345133fe", "afd95fb5345133fe"]','{"question": "Along which arrow does the camera look?", "options": ["A", "B"], "answer": "A"}');
INSERT INTO "items" VALUES('e52a61dc2ffafd0a','choice','j3','["3ac3fd39562ec13a", "3ac3fd39562ec13a"]','{"question": "Along which arrow does the camera look?", "options": ["A", "B"], "answer": "B"}');
INSERT INTO "items" VALUES('01924be6247bd304','choice','j2','["1b060a4534bafe62", "1b060a4534bafe62"]','{"question": "Along which arrow does the camera look?", "options": ["A", "B"], "answer": "A"}');
INSERT INTO "items" VALUES('acb5ddb33a7eb4fd','choice','j1','["d24f6ae39035e1f2", "d24f6ae39035e1f2"]','{"question": "Along which arrow does the camera look?", "options": ["A", "B"], "answer": "B"}');
CREATE TABLE memory (name TEXT PRIMARY KEY, value TEXT NOT NULL);
INSERT INTO "memory" VALUES('items','{"m2sv": ["j0", "j1", "j2", "j3"]}');
INSERT INTO "memory" VALUES('port','43323');
INSERT INTO "memory" VALUES('researcher','"58fe4a61452741b28db60603e1958baf"');
INSERT INTO "memory" VALUES('kinds','["choice"]');
INSERT INTO "memory" VALUES('changes','["study.items=4", "study.practice=1", "study.people=3", "study.port=0"]');
CREATE TABLE people (
    person TEXT PRIMARY KEY,
    folded TEXT NOT NULL UNIQUE,
    token TEXT NOT NULL UNIQUE
);
INSERT INTO "people" VALUES('link-01','link-01','94ea77e974f5e88f230ab2a3a8d6649c');
INSERT INTO "people" VALUES('link-02','link-02','51f8c132840b5c12a76715eefbec934a');
INSERT INTO "people" VALUES('link-03','link-03','1925c348e346b1fc667304380864ed52');
CREATE TABLE showings (
    person TEXT NOT NULL,
    turn INTEGER NOT NULL,
    showing TEXT NOT NULL,
    PRIMARY KEY (person, turn, showing),
    FOREIGN KEY (person, turn) REFERENCES turns
);
INSERT INTO "showings" VALUES('link-01',1,'1');
INSERT INTO "showings" VALUES('link-01',2,'1');
INSERT INTO "showings" VALUES('link-01',3,'1');
INSERT INTO "showings" VALUES('link-01',4,'1');
INSERT INTO "showings" VALUES('link-01',5,'1');
INSERT INTO "showings" VALUES('link-02',1,'1');
INSERT INTO "showings" VALUES('link-02',2,'1');
INSERT INTO "showings" VALUES('link-02',3,'1');
CREATE TABLE turns (
    person TEXT NOT NULL REFERENCES people,
    turn INTEGER NOT NULL,
    fingerprint TEXT NOT NULL REFERENCES items,
    task TEXT NOT NULL,
    practice INTEGER NOT NULL,
    PRIMARY KEY (person, turn),
    UNIQUE (person, fingerprint, practice)
);
INSERT INTO "turns" VALUES('link-01',1,'7a3ae4c855120a40','m2sv',1);
INSERT INTO "turns" VALUES('link-01',2,'0e9c78814123749e','m2sv',0);
INSERT INTO "turns" VALUES('link-01',3,'e52a61dc2ffafd0a','m2sv',0);
INSERT INTO "turns" VALUES('link-01',4,'01924be6247bd304','m2sv',0);
INSERT INTO "turns" VALUES('link-01',5,'acb5ddb33a7eb4fd','m2sv',0);
INSERT INTO "turns" VALUES('link-02',1,'7a3ae4c855120a40','m2sv',1);
INSERT INTO "turns" VALUES('link-02',2,'01924be6247bd304','m2sv',0);
INSERT INTO "turns" VALUES('link-02',3,'0e9c78814123749e','m2sv',0);
INSERT INTO "turns" VALUES('link-02',4,'e52a61dc2ffafd0a','m2sv',0);
COMMIT;
