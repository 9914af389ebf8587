"""The stated limits. Each is well above real use; docs/reference/files.md lists them for users."""

# Files.
MAX_FILE_BYTES = 64 * 2**20
MAX_NESTING = 100
# The values that YAML aliases may add to a file. A long text counts as several.
MAX_ALIASED_VALUES = 2_000_000
MAX_ALIAS_FACTOR = 1_000  # Aliases may add at most this many values for each that is written out.

# The service.
MAX_JOBS_IN_CALL = 100_000  # Each copy counts as a job.
MAX_WAITING_JOBS = 2_000_000
MAX_WATCHERS = 1_000
MAX_MACHINES = 256  # The agents with --node in one cluster.
MAX_LABEL_BYTES_IN_ANSWER = 256 * 2**20  # Beyond this, an answer does not repeat equal labels.

# A job.
MAX_PODS_IN_JOB = 20_000
MAX_POD_SETS = 256
MAX_DEPENDENCIES = 200_000  # The entries of `after`, for one job and for all those in a call.
MAX_RETRIES = 10_000
MAX_JOB_TEXT_BYTES = 2 * 2**20  # For its commands, environments, templates and manifests together.
MAX_ARGUMENT_BYTES = 128 * 2**10 - 1  # The most that Linux takes for one argument or variable.
MIN_PRIORITY = -(2**31)
MAX_PRIORITY = 2**31 - 1

# An upload, or the outputs of one pod.
MAX_UPLOAD_BYTES = 4 * 2**30
MAX_OUTPUT_BYTES = 100 * 2**30
MAX_FILES = 50_000  # Folders and links count too.
MAX_PATH_BYTES = 1_024
MAX_OUTPUT_PATHS = 100

# A fleet file or a scenario.
MAX_CLUSTERS = 10_000
MAX_QUEUES = 10_000
MAX_QUEUE_LEVELS = 32
MAX_FLAVORS = 256
MAX_NODES = 500_000
MAX_JOBS_IN_SCENARIO = 2_000_000  # Each copy counts as a job.
MAX_RUNNING = 2**31 - 1  # For a queue's `maxRunning`.
MIN_WEIGHT = 1e-6
MAX_WEIGHT = 1e9
MAX_COST = 1e12

# Values.
MAX_NAME_BYTES = 63  # For names that may become file names: clusters, queues, pod sets and tokens.
MAX_LONG_NAME_LENGTH = 253  # For the name of a job or a node.
MAX_KEY_LENGTH = 317  # For a label's key or a resource's name. It is Kubernetes's limit.
MAX_VALUE_BYTES = 4_096  # For a label's value, an image or a path.
MAX_ENTRIES = 1_000  # For one list or mapping of labels, variables, taints, tolerations or names.
MAX_RESOURCES = 128  # The different resources in one request, node or queue.
MAX_DURATION = 3_650 * 86_400
MAX_REASON_BYTES = 500  # The reason for a cordon or a drain.
