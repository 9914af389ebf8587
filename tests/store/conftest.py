import pytest

from dispatcher.store.batches import Batch, write_batch
from dispatcher.store.connection.database import open_database
from dispatcher.store.queries.lease import Lease


@pytest.fixture
def database(url):
    with open_database(url) as database:
        yield database


@pytest.fixture
def commit(database):
    """Commits a batch, or bare changes."""
    lease = Lease(database, now=1)

    def commit(batch):
        with lease.transaction() as connection:
            write_batch(connection, batch if isinstance(batch, Batch) else Batch(batch))

    return commit
