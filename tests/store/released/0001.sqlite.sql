BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE attempts (
	id TEXT NOT NULL, 
	job_id TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	cluster TEXT NOT NULL, 
	state TEXT NOT NULL, 
	live BOOLEAN NOT NULL, 
	pods JSON NOT NULL, 
	awaits JSON NOT NULL, 
	admitted_at DOUBLE NOT NULL, 
	running_at DOUBLE, 
	unready_since DOUBLE, 
	stop_at DOUBLE, 
	ended_at DOUBLE, 
	outcome TEXT, 
	reason TEXT, 
	message TEXT NOT NULL, 
	unconfirmed BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT attempts_pkey PRIMARY KEY (id), 
	CONSTRAINT attempts_job_id_fkey FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "attempts" VALUES('a-full','j-full',3,'east','Stopping',1,'[{"serial":7,"set":"worker","index":1,"rank":2,"node":"gpu-0","bookedAt":1700000000.3,"state":"Releasing","stopAt":1700000001.3,"exitCode":137,"log":"/logs/1","message":"killed"}]','["a-victim"]',1700000000.3,1700000001.3,1700000002.3,1700000003.3,1700000004.3,'failed','PodFailed','exit 137',1);
CREATE TABLE clusters (
	name TEXT NOT NULL, 
	spec JSON NOT NULL, 
	cordoned BOOLEAN NOT NULL, 
	drain_at DOUBLE, 
	backend TEXT, 
	offers JSON, 
	records_id TEXT, 
	CONSTRAINT clusters_pkey PRIMARY KEY (name)
);
INSERT INTO "clusters" VALUES('east','{"name":"east","cost":0.7,"startTimeout":30.0}',1,1700000000.3,'kubernetes','["a"]','r1');
CREATE TABLE decisions (
	id INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	kind TEXT NOT NULL, 
	actor TEXT NOT NULL, 
	job_id TEXT, 
	attempt_id TEXT, 
	queue TEXT, 
	cluster TEXT, 
	reason TEXT NOT NULL, 
	message TEXT NOT NULL, 
	claimant_id TEXT, 
	requests JSON NOT NULL, 
	deserved JSON NOT NULL, 
	allocated JSON NOT NULL, 
	nodes JSON NOT NULL, 
	verdicts JSON, 
	CONSTRAINT decisions_pkey PRIMARY KEY (id)
);
INSERT INTO "decisions" VALUES(1,1700000000.3,'admit','ada','j-full','a-full','vision','east','Chosen','it fits','j-claimant','{"cpu":1}','{"cpu":2}','{"cpu":3}','{"gpu-0":4}','{"NoRoom":[1],"Chosen":[2]}');
INSERT INTO "decisions" VALUES(2,1700000000.3,'token','admin',NULL,NULL,NULL,NULL,'Created','created the token ada, for the queues vision',NULL,'{}','{}','{}','{}',NULL);
CREATE TABLE doubts (
	cluster TEXT NOT NULL, 
	seen JSON NOT NULL, 
	older_copy BOOLEAN NOT NULL, 
	settled BOOLEAN NOT NULL, 
	CONSTRAINT doubts_pkey PRIMARY KEY (cluster)
);
INSERT INTO "doubts" VALUES('west','["another",2,41]',0,0);
CREATE TABLE epochs (
	epoch INTEGER NOT NULL, 
	commits_before BIGINT NOT NULL, 
	recovered BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT epochs_pkey PRIMARY KEY (epoch)
);
INSERT INTO "epochs" VALUES(1700000000300,0,1);
CREATE TABLE jobs (
	seq INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	user_name TEXT NOT NULL, 
	spec_id BIGINT NOT NULL, 
	terms_id TEXT NOT NULL, 
	submitted_at DOUBLE NOT NULL, 
	queue TEXT NOT NULL, 
	priority BIGINT NOT NULL, 
	state TEXT NOT NULL, 
	live BOOLEAN NOT NULL, 
	reason TEXT, 
	message TEXT NOT NULL, 
	cluster TEXT, 
	attempts BIGINT NOT NULL, 
	failures BIGINT NOT NULL, 
	refusals BIGINT NOT NULL, 
	avoid JSON NOT NULL, 
	waiting_since DOUBLE NOT NULL, 
	not_before DOUBLE, 
	overtaken_at DOUBLE, 
	finished_at DOUBLE, 
	CONSTRAINT jobs_pkey PRIMARY KEY (seq), 
	CONSTRAINT jobs_spec_id_fkey FOREIGN KEY(spec_id) REFERENCES specs (id), 
	CONSTRAINT jobs_terms_id_fkey FOREIGN KEY(terms_id) REFERENCES terms (id)
);
INSERT INTO "jobs" VALUES(1,'j-full','träin-0','ada',1,'00fc35d3bee77ea8439b69b44cdf5ba1',1700000000.3,'vision',-5,'Stopping',1,'Backoff','waits','east',3,2,1,'["west"]',1700000001.3,1700000002.3,1700000003.3,1700000004.3);
CREATE TABLE labels (
	spec_id BIGINT NOT NULL, 
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	CONSTRAINT labels_pkey PRIMARY KEY (spec_id, "key"), 
	CONSTRAINT labels_spec_id_fkey FOREIGN KEY(spec_id) REFERENCES specs (id)
)
 WITHOUT ROWID

;
INSERT INTO "labels" VALUES(1,'sweep','träin');
INSERT INTO "labels" VALUES(1,'project','x');
CREATE TABLE lease (
	database_id TEXT NOT NULL, 
	epoch BIGINT NOT NULL, 
	commits BIGINT NOT NULL, 
	pruned_until DOUBLE, 
	CONSTRAINT lease_pkey PRIMARY KEY (database_id)
);
INSERT INTO "lease" VALUES('released',1700000000300,2,NULL);
CREATE TABLE log_tails (
	attempt_id TEXT NOT NULL, 
	pod TEXT NOT NULL, 
	data BLOB NOT NULL, 
	ends JSON NOT NULL, 
	cut BOOLEAN NOT NULL, 
	CONSTRAINT log_tails_pkey PRIMARY KEY (attempt_id, pod), 
	CONSTRAINT log_tails_attempt_id_fkey FOREIGN KEY(attempt_id) REFERENCES attempts (id)
);
CREATE TABLE nodes (
	cluster TEXT NOT NULL, 
	name TEXT NOT NULL, 
	allocatable JSON NOT NULL, 
	used JSON NOT NULL, 
	labels JSON NOT NULL, 
	taints JSON NOT NULL, 
	usable BOOLEAN NOT NULL, 
	CONSTRAINT nodes_pkey PRIMARY KEY (cluster, name)
);
INSERT INTO "nodes" VALUES('east','gpu-0','{"cpu":8000}','{"cpu":1}','{"rack":"a"}','[{"key":"spot","value":"true","effect":"NoExecute"}]',0);
CREATE TABLE queue_usage (
	queue TEXT NOT NULL, 
	value DOUBLE NOT NULL, 
	measured_at DOUBLE NOT NULL, 
	rate DOUBLE NOT NULL, 
	CONSTRAINT queue_usage_pkey PRIMARY KEY (queue)
);
INSERT INTO "queue_usage" VALUES('vision',3.33333333333333314829e-01,1700000000.3,2.85714285714285698425e-01);
CREATE TABLE queues (
	name TEXT NOT NULL, 
	spec JSON NOT NULL, 
	CONSTRAINT queues_pkey PRIMARY KEY (name)
);
INSERT INTO "queues" VALUES('vision','{"name":"vision","parent":"research","weight":0.1,"guarantee":{"cpu":1},"capability":{"cpu":5,"nvidia.com/gpu":0},"minRuntime":60.0,"reclaimFreelyFor":0.0,"maxPriority":10,"maxTimeLimit":3600.0,"allowNonPreemptible":false,"namespaces":["ml"],"kinds":["Thing"],"privileged":true}');
CREATE TABLE rooms (
	id INTEGER NOT NULL, 
	uses BIGINT NOT NULL, 
	cluster TEXT NOT NULL, 
	available JSON NOT NULL, 
	preemptable JSON NOT NULL, 
	CONSTRAINT rooms_pkey PRIMARY KEY (id)
);
INSERT INTO "rooms" VALUES(1,1,'west','{"cpu":0}','{}');
INSERT INTO "rooms" VALUES(2,1,'east','{"cpu":5}','{"cpu":6}');
CREATE TABLE settings (
	id INTEGER NOT NULL, 
	settings JSON NOT NULL, 
	CONSTRAINT settings_pkey PRIMARY KEY (id)
);
INSERT INTO "settings" VALUES(1,'{"usageHalfLife":3600.0,"priorityClasses":{"high":100}}');
CREATE TABLE specs (
	id INTEGER NOT NULL, 
	spec JSON NOT NULL, 
	CONSTRAINT specs_pkey PRIMARY KEY (id)
);
INSERT INTO "specs" VALUES(1,'{"name":"träin","queue":"vision","priority":-5,"podSets":[{"name":"worker","count":4,"min":2,"priority":1,"requests":{"cpu":1500,"memory":1125899906842624},"nodes":{"selector":{"gpu":"a100"},"affinity":[[{"key":"zone","operator":"In","values":["a","b"],"onName":true}]],"tolerations":[{"key":"spot","value":"true","effect":"NoExecute"},{}]},"image":"train:1","command":["python","it''s \"quoted\"; %s ?"],"env":{"EPOCHS":"3"},"template":"{}"}],"minAvailable":3,"clusters":["east","west"],"preferClusters":["west"],"sameDomain":"rack","timeLimit":0.30000000000000004,"grace":5.0,"preemptible":false,"retries":2,"requeueAfterLost":600.0,"copies":2,"namespace":"ml","labels":{"project":"x"},"workingDirectory":"/home/ada","manifests":["{\"kind\": \"Pod\"}"],"priorityClass":"high","needs":["a","b"]}');
CREATE TABLE submission_keys (
	user_name TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	first_seq BIGINT NOT NULL, 
	last_seq BIGINT NOT NULL, 
	CONSTRAINT submission_keys_pkey PRIMARY KEY (user_name, "key")
);
INSERT INTO "submission_keys" VALUES('ada','nightly','digest',1,1);
CREATE TABLE terms (
	id TEXT NOT NULL, 
	terms JSON NOT NULL, 
	CONSTRAINT terms_pkey PRIMARY KEY (id)
);
INSERT INTO "terms" VALUES('00fc35d3bee77ea8439b69b44cdf5ba1','{"gang":{"sets":[{"name":"worker","shape":{"requests":{"cpu":1500,"memory":1125899906842624,"pods":1},"nodes":{"selector":{"gpu":"a100"},"affinity":[[{"key":"zone","operator":"In","values":["a","b"],"onName":true}]],"tolerations":[{"key":"spot","value":"true","effect":"NoExecute"},{}]}},"count":4,"min":2,"priority":1}],"minPods":3,"clusters":["east","west"],"preferClusters":["west"],"sameDomain":"rack","backend":"kubernetes","needs":["a","b"]},"timeLimit":0.30000000000000004,"grace":5.0,"preemptible":false,"retries":2,"requeueAfterLost":600.0}');
CREATE TABLE tokens (
	name TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	admin BOOLEAN NOT NULL, 
	queues JSON NOT NULL, 
	cluster TEXT, 
	created_at DOUBLE NOT NULL, 
	CONSTRAINT tokens_pkey PRIMARY KEY (name)
);
INSERT INTO "tokens" VALUES('ada','digest',0,'["vision"]',NULL,1700000000.3);
CREATE TABLE victims (
	decision_id BIGINT NOT NULL, 
	place BIGINT NOT NULL, 
	job_id TEXT NOT NULL, 
	queue TEXT NOT NULL, 
	priority BIGINT NOT NULL, 
	cluster TEXT NOT NULL, 
	rule TEXT NOT NULL, 
	pods BIGINT NOT NULL, 
	whole BOOLEAN NOT NULL, 
	CONSTRAINT victims_pkey PRIMARY KEY (decision_id, place), 
	CONSTRAINT victims_decision_id_fkey FOREIGN KEY(decision_id) REFERENCES decisions (id)
);
INSERT INTO "victims" VALUES(1,0,'j-victim','speech',-1,'east','fair-share',2,1);
CREATE INDEX decisions_by_claimant ON decisions (claimant_id) WHERE claimant_id IS NOT NULL;
CREATE INDEX decisions_of_fleet ON decisions (time) WHERE job_id IS NULL;
CREATE INDEX decisions_by_cluster ON decisions (cluster, time, id);
CREATE INDEX decisions_by_job ON decisions (job_id);
CREATE INDEX decisions_by_queue ON decisions (queue, time, id);
CREATE INDEX decisions_by_time ON decisions (time, id);
CREATE INDEX submission_keys_by_seq ON submission_keys (last_seq);
CREATE UNIQUE INDEX tokens_by_digest ON tokens (digest);
CREATE VIEW candidates AS
        SELECT d.id AS decision_id, r.cluster, v.key AS verdict, r.available, r.preemptable
        FROM decisions d, json_each(d.verdicts) v, json_each(v.value) room
        JOIN rooms r ON r.id = room.value;
CREATE INDEX jobs_by_finish ON jobs (finished_at) WHERE finished_at IS NOT NULL;
CREATE UNIQUE INDEX jobs_by_id ON jobs (id);
CREATE INDEX jobs_by_live ON jobs (live, seq);
CREATE INDEX jobs_by_name ON jobs (name, live, seq);
CREATE INDEX jobs_by_spec ON jobs (spec_id);
CREATE INDEX jobs_by_terms ON jobs (terms_id);
CREATE INDEX jobs_by_state ON jobs (state, seq);
CREATE INDEX jobs_by_queue ON jobs (queue, state, seq);
CREATE INDEX labels_by_value ON labels (value);
CREATE INDEX victims_by_job ON victims (job_id);
CREATE INDEX victims_by_queue ON victims (queue, decision_id);
CREATE INDEX attempts_by_job ON attempts (job_id);
CREATE INDEX attempts_by_live ON attempts (live, cluster);
COMMIT;
