"""The commands that take a recipe, and `doctor`."""

import sys
from functools import partial
from pathlib import Path

import click

from lightning_tts.cli import options
from lightning_tts.cli.options import Command
from lightning_tts.cli.rank import run_rank
from lightning_tts.collector import without_gc
from lightning_tts.config.loading import load_config
from lightning_tts.errors import UserError
from lightning_tts.launch.placement import check_placement, given_placement


@click.command(cls=Command)
@click.argument("recipe")
@options.settings
@options.devices
@click.option(
    "--num-nodes",
    type=click.IntRange(min=1),
    metavar="N",
    help="Machines, under torchrun or SLURM.",
)
@click.option("--download", is_flag=True, help="Fetch the corpus first, if it is not there.")
def train(
    recipe: str, presets: tuple[str, ...], overrides: tuple[str, ...], devices: int | None,
    num_nodes: int | None, download: bool,
) -> None:  # fmt: skip
    """Train a recipe (ljspeech, csj or an4), or resume it.

    Settings come from the recipe, then each --config, then KEY=VALUE, as in data.root=PATH,
    memory.limit=2GB or trainer.max_steps=5000. docs/config.md lists them all.
    """
    config, placement = load_config(recipe, presets, overrides), given_placement()
    check_placement(placement, devices, num_nodes)

    with without_gc():
        from lightning_tts.launch import start
        from lightning_tts.launch.devices import choose_devices, device_for
        from lightning_tts.launch.supervisor import supervise

    names = [device_for(placement)] if placement else choose_devices(devices or 1)
    if download:
        start.download(recipe, presets, overrides)
        config = load_config(recipe, presets, overrides)
    if placement:
        run_rank(config, placement, names[0])
    with start.opened_run(config) as (run, has_test_sets):
        supervise(run, names, config.supervisor)
        is_complete = max(run.checkpoints.steps()) >= config.trainer.max_steps
        if is_complete and has_test_sets and not config.is_tts:
            _score_test_sets(run.path, names[0], config.memory.limit)


def _score_test_sets(folder: Path, device: str, memory_limit: str | None) -> None:
    from lightning_tts.inference.evaluate import Job, evaluate
    from lightning_tts.inference.score_tables import format_scores

    first_limit = memory_limit and memory_limit.partition(",")[0]
    result = evaluate(Job(folder, "last", [device], first_limit))
    print(*format_scores(result | {"worst": []}), sep="\n")


def train_command(recipe: str) -> Command:
    """`train` with its recipe already given."""
    assert train.callback and train.help
    about = train.help.replace("a recipe (ljspeech, csj or an4)", f"the {recipe} recipe")
    parameters = [parameter for parameter in train.params if parameter.name != "recipe"]
    return Command(recipe, params=parameters, callback=partial(train.callback, recipe), help=about)


@click.command(cls=Command)
@click.argument("recipe")
@options.settings
@options.devices
@click.option(
    "--card", callback=options.memory_size, metavar="SIZE",
    help="Plan for a card of this size, such as 4GB, counting its CUDA context.",
)  # fmt: skip
@options.as_json
def plan(
    recipe: str, presets: tuple[str, ...], overrides: tuple[str, ...], devices: int | None,
    card: str | None, as_json: bool,
) -> None:  # fmt: skip
    """Tell what fits in memory and how fast it goes; trains nothing."""
    config = load_config(recipe, presets, overrides)

    import torch

    from lightning_tts.launch.devices import choose_devices
    from lightning_tts.launch.start import sample_notice
    from lightning_tts.training.forecast import forecast, format_forecast

    device = torch.device(choose_devices(1)[0])
    for line in sample_notice(config):
        print(line, file=sys.stderr)
    result = forecast(config, device, devices or 1, card)
    if as_json:
        options.print_json(result)
    if not result["fits"]:
        raise UserError(result["cause"])
    if not as_json:
        print(format_forecast(result))


@click.command(cls=Command)
@click.argument("recipe")
@options.settings
@options.devices
@click.option("--headers-only", is_flag=True, help="Do not read samples for clipping and silence.")
@click.option(
    "--export", type=click.Path(file_okay=False, path_type=Path), metavar="FOLDER",
    help="Write the utterances there as lhotse cuts.",
)  # fmt: skip
@options.as_json
def check(
    recipe: str, presets: tuple[str, ...], overrides: tuple[str, ...], devices: int | None,
    headers_only: bool, export: Path | None, as_json: bool,
) -> None:  # fmt: skip
    """Read and judge a corpus; trains nothing. It takes the arguments of `train`."""
    config = load_config(recipe, presets, overrides)

    from lightning_tts.data import report
    from lightning_tts.data.listen import listen
    from lightning_tts.data.prepare import prepare
    from lightning_tts.launch.start import sample_notice

    for line in sample_notice(config):
        print(line, file=sys.stderr)
    corpus = prepare(config)
    if not headers_only:
        corpus.problems += listen(corpus.utterances)
    if as_json:
        options.print_json(report.as_json(corpus))
    elif corpus.layout:
        print(*report.summary(corpus, config), *report.details(corpus), sep="\n")
        print(
            f"Problems: {len(corpus.problems):,}", *report.problem_list(corpus.problems), sep="\n"
        )
    if corpus.refusal:
        raise UserError(corpus.refusal)
    if export is not None:
        from lightning_tts.data.cuts import export_cuts

        for path in export_cuts(corpus.utterances, export):
            print(f"Wrote {path}", file=sys.stderr)


@click.command(cls=Command)
@click.option("--drill", "with_drill", is_flag=True, help="Also put a short run through faults.")
def doctor(with_drill: bool) -> None:
    """Check the installation and each device."""
    from lightning_tts.launch.doctor import examine
    from lightning_tts.launch.drill import drill

    results = [examine(), not with_drill or drill()]
    sys.exit(0 if all(results) else 1)
