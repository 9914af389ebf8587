"""The plain values that all other packages share. Times are seconds since the epoch.

What a job asks for     specs, matrix, pipelines, dependency_graph, templates, features, adoption
A job as it runs        jobs, states, reports, machines, agents, contact
What a job is given     secrets, notifications, files, logs, tunnels, measurements
Queues and clusters     fleet, flavors, pools, aliases, configuration, fleet_diff
Nodes and their room    nodes, node_records, resources, exclusive, volumes
People                  owners, sign_on
What the engine gives   changes, decisions, explanations, accounting
What is valid           checks, job_checks, fleet_checks, limits, errors
Records and their text  fields, hashing, notation, wording, text
"""
