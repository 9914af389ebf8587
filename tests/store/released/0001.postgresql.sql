CREATE TABLE alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE attempts (
    id text NOT NULL,
    job_id text NOT NULL,
    number bigint NOT NULL,
    cluster text NOT NULL,
    state text NOT NULL,
    live boolean NOT NULL,
    pods json NOT NULL,
    awaits json NOT NULL,
    admitted_at double precision NOT NULL,
    running_at double precision,
    unready_since double precision,
    stop_at double precision,
    ended_at double precision,
    outcome text,
    reason text,
    message text NOT NULL,
    unconfirmed boolean DEFAULT false NOT NULL
);
CREATE TABLE decisions (
    id bigint NOT NULL,
    "time" double precision NOT NULL,
    kind text NOT NULL,
    actor text NOT NULL,
    job_id text,
    attempt_id text,
    queue text,
    cluster text,
    reason text NOT NULL,
    message text NOT NULL,
    claimant_id text,
    requests json NOT NULL,
    deserved json NOT NULL,
    allocated json NOT NULL,
    nodes json NOT NULL,
    verdicts json
);
CREATE TABLE rooms (
    id bigint NOT NULL,
    uses bigint NOT NULL,
    cluster text NOT NULL,
    available json NOT NULL,
    preemptable json NOT NULL
);
CREATE VIEW candidates AS
 SELECT d.id AS decision_id,
    r.cluster,
    v.key AS verdict,
    r.available,
    r.preemptable
   FROM decisions d,
    LATERAL json_each(d.verdicts) v(key, value),
    (LATERAL json_array_elements_text(v.value) room(value)
     JOIN rooms r ON ((r.id = (room.value)::bigint)));
CREATE TABLE clusters (
    name text NOT NULL,
    spec json NOT NULL,
    cordoned boolean NOT NULL,
    drain_at double precision,
    backend text,
    offers json,
    records_id text
);
CREATE TABLE doubts (
    cluster text NOT NULL,
    seen json NOT NULL,
    older_copy boolean NOT NULL,
    settled boolean NOT NULL
);
CREATE TABLE epochs (
    epoch bigint NOT NULL,
    commits_before bigint NOT NULL,
    recovered boolean DEFAULT false NOT NULL
);
CREATE TABLE jobs (
    seq bigint NOT NULL,
    id text NOT NULL,
    name text NOT NULL,
    user_name text NOT NULL,
    spec_id bigint NOT NULL,
    terms_id text NOT NULL,
    submitted_at double precision NOT NULL,
    queue text NOT NULL,
    priority bigint NOT NULL,
    state text NOT NULL,
    live boolean NOT NULL,
    reason text,
    message text NOT NULL,
    cluster text,
    attempts bigint NOT NULL,
    failures bigint NOT NULL,
    refusals bigint NOT NULL,
    avoid json NOT NULL,
    waiting_since double precision NOT NULL,
    not_before double precision,
    overtaken_at double precision,
    finished_at double precision
);
CREATE TABLE labels (
    spec_id bigint NOT NULL,
    key text NOT NULL,
    value text NOT NULL
);
CREATE TABLE lease (
    database_id text NOT NULL,
    epoch bigint NOT NULL,
    commits bigint NOT NULL,
    pruned_until double precision
);
CREATE TABLE log_tails (
    attempt_id text NOT NULL,
    pod text NOT NULL,
    data bytea NOT NULL,
    ends json NOT NULL,
    cut boolean NOT NULL
);
CREATE TABLE nodes (
    cluster text NOT NULL,
    name text NOT NULL,
    allocatable json NOT NULL,
    used json NOT NULL,
    labels json NOT NULL,
    taints json NOT NULL,
    usable boolean NOT NULL
);
CREATE TABLE queue_usage (
    queue text NOT NULL,
    value double precision NOT NULL,
    measured_at double precision NOT NULL,
    rate double precision NOT NULL
);
CREATE TABLE queues (
    name text NOT NULL,
    spec json NOT NULL
);
CREATE TABLE settings (
    id bigint NOT NULL,
    settings json NOT NULL
);
CREATE TABLE specs (
    id bigint NOT NULL,
    spec json NOT NULL
);
CREATE TABLE submission_keys (
    user_name text NOT NULL,
    key text NOT NULL,
    digest text NOT NULL,
    first_seq bigint NOT NULL,
    last_seq bigint NOT NULL
);
CREATE TABLE terms (
    id text NOT NULL,
    terms json NOT NULL
);
CREATE TABLE tokens (
    name text NOT NULL,
    digest text NOT NULL,
    admin boolean NOT NULL,
    queues json NOT NULL,
    cluster text,
    created_at double precision NOT NULL
);
CREATE TABLE victims (
    decision_id bigint NOT NULL,
    place bigint NOT NULL,
    job_id text NOT NULL,
    queue text NOT NULL,
    priority bigint NOT NULL,
    cluster text NOT NULL,
    rule text NOT NULL,
    pods bigint NOT NULL,
    whole boolean NOT NULL
);
INSERT INTO alembic_version VALUES ('0001');
INSERT INTO attempts VALUES ('a-full', 'j-full', 3, 'east', 'Stopping', true, '[{"serial":7,"set":"worker","index":1,"rank":2,"node":"gpu-0","bookedAt":1700000000.3,"state":"Releasing","stopAt":1700000001.3,"exitCode":137,"log":"/logs/1","message":"killed"}]', '["a-victim"]', 1700000000.3, 1700000001.3, 1700000002.3, 1700000003.3, 1700000004.3, 'failed', 'PodFailed', 'exit 137', true);
INSERT INTO clusters VALUES ('east', '{"name":"east","cost":0.7,"startTimeout":30.0}', true, 1700000000.3, 'kubernetes', '["a"]', 'r1');
INSERT INTO decisions VALUES (1, 1700000000.3, 'admit', 'ada', 'j-full', 'a-full', 'vision', 'east', 'Chosen', 'it fits', 'j-claimant', '{"cpu":1}', '{"cpu":2}', '{"cpu":3}', '{"gpu-0":4}', '{"NoRoom":[1],"Chosen":[2]}');
INSERT INTO decisions VALUES (2, 1700000000.3, 'token', 'admin', NULL, NULL, NULL, NULL, 'Created', 'created the token ada, for the queues vision', NULL, '{}', '{}', '{}', '{}', NULL);
INSERT INTO doubts VALUES ('west', '["another",2,41]', false, false);
INSERT INTO epochs VALUES (1700000000300, 0, true);
INSERT INTO jobs VALUES (1, 'j-full', 'träin-0', 'ada', 1, '00fc35d3bee77ea8439b69b44cdf5ba1', 1700000000.3, 'vision', -5, 'Stopping', true, 'Backoff', 'waits', 'east', 3, 2, 1, '["west"]', 1700000001.3, 1700000002.3, 1700000003.3, 1700000004.3);
INSERT INTO labels VALUES (1, 'project', 'x');
INSERT INTO labels VALUES (1, 'sweep', 'träin');
INSERT INTO lease VALUES ('released', 1700000000300, 2, NULL);
INSERT INTO nodes VALUES ('east', 'gpu-0', '{"cpu":8000}', '{"cpu":1}', '{"rack":"a"}', '[{"key":"spot","value":"true","effect":"NoExecute"}]', false);
INSERT INTO queue_usage VALUES ('vision', 0.3333333333333333, 1700000000.3, 0.2857142857142857);
INSERT INTO queues VALUES ('vision', '{"name":"vision","parent":"research","weight":0.1,"guarantee":{"cpu":1},"capability":{"cpu":5,"nvidia.com/gpu":0},"minRuntime":60.0,"reclaimFreelyFor":0.0,"maxPriority":10,"maxTimeLimit":3600.0,"allowNonPreemptible":false,"namespaces":["ml"],"kinds":["Thing"],"privileged":true}');
INSERT INTO rooms VALUES (1, 1, 'west', '{"cpu":0}', '{}');
INSERT INTO rooms VALUES (2, 1, 'east', '{"cpu":5}', '{"cpu":6}');
INSERT INTO settings VALUES (1, '{"usageHalfLife":3600.0,"priorityClasses":{"high":100}}');
INSERT INTO specs VALUES (1, '{"name":"träin","queue":"vision","priority":-5,"podSets":[{"name":"worker","count":4,"min":2,"priority":1,"requests":{"cpu":1500,"memory":1125899906842624},"nodes":{"selector":{"gpu":"a100"},"affinity":[[{"key":"zone","operator":"In","values":["a","b"],"onName":true}]],"tolerations":[{"key":"spot","value":"true","effect":"NoExecute"},{}]},"image":"train:1","command":["python","it''s \"quoted\"; %s ?"],"env":{"EPOCHS":"3"},"template":"{}"}],"minAvailable":3,"clusters":["east","west"],"preferClusters":["west"],"sameDomain":"rack","timeLimit":0.30000000000000004,"grace":5.0,"preemptible":false,"retries":2,"requeueAfterLost":600.0,"copies":2,"namespace":"ml","labels":{"project":"x"},"workingDirectory":"/home/ada","manifests":["{\"kind\": \"Pod\"}"],"priorityClass":"high","needs":["a","b"]}');
INSERT INTO submission_keys VALUES ('ada', 'nightly', 'digest', 1, 1);
INSERT INTO terms VALUES ('00fc35d3bee77ea8439b69b44cdf5ba1', '{"gang":{"sets":[{"name":"worker","shape":{"requests":{"cpu":1500,"memory":1125899906842624,"pods":1},"nodes":{"selector":{"gpu":"a100"},"affinity":[[{"key":"zone","operator":"In","values":["a","b"],"onName":true}]],"tolerations":[{"key":"spot","value":"true","effect":"NoExecute"},{}]}},"count":4,"min":2,"priority":1}],"minPods":3,"clusters":["east","west"],"preferClusters":["west"],"sameDomain":"rack","backend":"kubernetes","needs":["a","b"]},"timeLimit":0.30000000000000004,"grace":5.0,"preemptible":false,"retries":2,"requeueAfterLost":600.0}');
INSERT INTO tokens VALUES ('ada', 'digest', false, '["vision"]', NULL, 1700000000.3);
INSERT INTO victims VALUES (1, 0, 'j-victim', 'speech', -1, 'east', 'fair-share', 2, true);
ALTER TABLE ONLY alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY attempts
    ADD CONSTRAINT attempts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY clusters
    ADD CONSTRAINT clusters_pkey PRIMARY KEY (name);
ALTER TABLE ONLY decisions
    ADD CONSTRAINT decisions_pkey PRIMARY KEY (id);
ALTER TABLE ONLY doubts
    ADD CONSTRAINT doubts_pkey PRIMARY KEY (cluster);
ALTER TABLE ONLY epochs
    ADD CONSTRAINT epochs_pkey PRIMARY KEY (epoch);
ALTER TABLE ONLY jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY labels
    ADD CONSTRAINT labels_pkey PRIMARY KEY (spec_id, key);
ALTER TABLE ONLY lease
    ADD CONSTRAINT lease_pkey PRIMARY KEY (database_id);
ALTER TABLE ONLY log_tails
    ADD CONSTRAINT log_tails_pkey PRIMARY KEY (attempt_id, pod);
ALTER TABLE ONLY nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (cluster, name);
ALTER TABLE ONLY queue_usage
    ADD CONSTRAINT queue_usage_pkey PRIMARY KEY (queue);
ALTER TABLE ONLY queues
    ADD CONSTRAINT queues_pkey PRIMARY KEY (name);
ALTER TABLE ONLY rooms
    ADD CONSTRAINT rooms_pkey PRIMARY KEY (id);
ALTER TABLE ONLY settings
    ADD CONSTRAINT settings_pkey PRIMARY KEY (id);
ALTER TABLE ONLY specs
    ADD CONSTRAINT specs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY submission_keys
    ADD CONSTRAINT submission_keys_pkey PRIMARY KEY (user_name, key);
ALTER TABLE ONLY terms
    ADD CONSTRAINT terms_pkey PRIMARY KEY (id);
ALTER TABLE ONLY tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (name);
ALTER TABLE ONLY victims
    ADD CONSTRAINT victims_pkey PRIMARY KEY (decision_id, place);
CREATE INDEX attempts_by_job ON attempts USING btree (job_id);
CREATE INDEX attempts_by_live ON attempts USING btree (live, cluster);
CREATE INDEX decisions_by_claimant ON decisions USING btree (claimant_id) WHERE (claimant_id IS NOT NULL);
CREATE INDEX decisions_by_cluster ON decisions USING btree (cluster, "time", id);
CREATE INDEX decisions_by_job ON decisions USING btree (job_id);
CREATE INDEX decisions_by_queue ON decisions USING btree (queue, "time", id);
CREATE INDEX decisions_by_time ON decisions USING btree ("time", id);
CREATE INDEX decisions_of_fleet ON decisions USING btree ("time") WHERE (job_id IS NULL);
CREATE INDEX jobs_by_finish ON jobs USING btree (finished_at) WHERE (finished_at IS NOT NULL);
CREATE UNIQUE INDEX jobs_by_id ON jobs USING btree (id);
CREATE INDEX jobs_by_live ON jobs USING btree (live, seq);
CREATE INDEX jobs_by_name ON jobs USING btree (name, live, seq);
CREATE INDEX jobs_by_queue ON jobs USING btree (queue, state, seq);
CREATE INDEX jobs_by_spec ON jobs USING btree (spec_id);
CREATE INDEX jobs_by_state ON jobs USING btree (state, seq);
CREATE INDEX jobs_by_terms ON jobs USING btree (terms_id);
CREATE INDEX labels_by_value ON labels USING hash (value);
CREATE INDEX submission_keys_by_seq ON submission_keys USING btree (last_seq);
CREATE UNIQUE INDEX tokens_by_digest ON tokens USING btree (digest);
CREATE INDEX victims_by_job ON victims USING btree (job_id);
CREATE INDEX victims_by_queue ON victims USING btree (queue, decision_id);
ALTER TABLE ONLY attempts
    ADD CONSTRAINT attempts_job_id_fkey FOREIGN KEY (job_id) REFERENCES jobs(id);
ALTER TABLE ONLY jobs
    ADD CONSTRAINT jobs_spec_id_fkey FOREIGN KEY (spec_id) REFERENCES specs(id);
ALTER TABLE ONLY jobs
    ADD CONSTRAINT jobs_terms_id_fkey FOREIGN KEY (terms_id) REFERENCES terms(id);
ALTER TABLE ONLY labels
    ADD CONSTRAINT labels_spec_id_fkey FOREIGN KEY (spec_id) REFERENCES specs(id);
ALTER TABLE ONLY log_tails
    ADD CONSTRAINT log_tails_attempt_id_fkey FOREIGN KEY (attempt_id) REFERENCES attempts(id);
ALTER TABLE ONLY victims
    ADD CONSTRAINT victims_decision_id_fkey FOREIGN KEY (decision_id) REFERENCES decisions(id);
