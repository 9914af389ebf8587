"""Alembic runs this inside the transaction that `dispatcher.store.connection.database` gives it."""

from alembic import context

from dispatcher.store.schema.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    transactional_ddl=True,
    render_as_batch=True,  # SQLite alters a table by copying it
)
with context.begin_transaction():
    context.run_migrations()
