pytest_plugins = ["tests.support.control_plane.fixtures", "tests.support.postgres"]
