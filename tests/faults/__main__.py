"""Runs many seeds, or tells the story of one: python -m tests.faults --help"""

import logging
import sys
from collections import Counter

import click

from tests.faults.seeds import Trials, describe_failure, run_seeds


@click.command()
@click.option("--seeds", default=10_000, show_default=True, help="How many seeds to run.")
@click.option("--first", default=0, help="The first of them.")
@click.option("--workers", type=click.IntRange(1), help="How many processes. Default: one for each core.")
@click.option("--seed", type=int, help="Run this seed alone, and print all that happens.")
def main(seeds, first, workers, seed):
    """Puts the server, the store, the client and the agent through seeded faults, in virtual time."""
    if seed is not None:
        with Trials() as trials:
            world = trials.run(seed, logging.INFO)
        click.echo("\n".join(world.story))
        sys.exit(bool(world.violations))
    happened, failures = Counter(), 0
    for done, result in enumerate(run_seeds(range(first, first + seeds), workers), 1):
        happened += result.happened
        if result.violations:
            failures += 1
            click.echo(describe_failure(result))
        if done % 500 == 0:
            click.echo(f"{done:,} seeds so far", err=True)
    click.echo(", ".join(f"{event}: {count:,}" for event, count in sorted(happened.items())))
    click.echo(f"{failures:,} of {seeds:,} seeds failed")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
