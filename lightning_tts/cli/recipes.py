"""The commands that take a recipe, and `doctor`."""

import os
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path

import click

from lightning_tts.cli import options, outputs
from lightning_tts.cli.options import Command
from lightning_tts.cli.rank import run_rank
from lightning_tts.config.lists import parse_paths
from lightning_tts.config.loading import load_config, load_run_config
from lightning_tts.config.units import AUTO
from lightning_tts.errors import UserError
from lightning_tts.gc_pause import paused_gc
from lightning_tts.launch.entrypoint import Entrypoint
from lightning_tts.launch.placement import check_placement, given_placement
from lightning_tts.launch.supervisor import supervise, waiting_ranks
from lightning_tts.log import ignore_output_errors, logger

_NUM_WORST_FITS = 20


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
    recipe: str,
    presets: tuple[str, ...],
    overrides: tuple[str, ...],
    devices: int | None,
    num_nodes: int | None,
    download: bool,
) -> None:
    """Train a recipe (ljspeech, csj, an4 or vocoder), or resume it.

    Settings come from the recipe, then each --config, then KEY=VALUE, as in data.root=PATH,
    memory.limit=2GB or trainer.max_steps=5000. docs/config.md lists them all.
    """
    entrypoint = _entrypoint(recipe)
    ignore_output_errors()
    config, placement = load_run_config(entrypoint.recipe, presets, overrides), given_placement()
    devices, accelerator = devices or config.trainer.devices, config.trainer.accelerator
    check_placement(placement, devices, num_nodes or config.trainer.num_nodes)

    with ExitStack() as stack:
        if not placement:  # They import their libraries while we import ours and read the corpus.
            ranks = stack.enter_context(waiting_ranks(entrypoint.rank_command(), devices or 1))
        with paused_gc():
            from lightning_tts.devices import choose_devices
            from lightning_tts.launch import start
            from lightning_tts.launch.devices import device_for

        names = (
            [device_for(placement, accelerator)]
            if placement
            else choose_devices(devices or 1, accelerator)
        )
        if download:
            start.download(load_config(entrypoint.recipe, presets, overrides, sample=False))
            config = load_run_config(entrypoint.recipe, presets, overrides)
        if config.trainer.fast_dev_run:
            if placement:
                raise UserError("trainer.fast_dev_run: start it without torchrun or srun.")
            config.run.dir = stack.enter_context(tempfile.TemporaryDirectory())
            config.trainer.max_steps = 1
        if placement:
            run_rank(config, entrypoint, placement, names[0])
        run, scores_test_sets = stack.enter_context(start.opened_run(config, entrypoint))
        supervise(run, names, config.supervisor, ranks)
        if scores_test_sets and max(run.checkpoints.steps(), default=0) >= config.trainer.max_steps:
            _score_test_sets(run.path, names[0], config.memory.limit)


def _score_test_sets(folder: Path, device: str, memory_limit: str | None) -> None:
    from lightning_tts.evaluation.evaluate import Job, evaluate
    from lightning_tts.evaluation.tables import format_scores

    result = evaluate(Job(folder, "last", [device], (memory_limit or AUTO).partition(",")[0]))
    logger.info(format_scores(result | {"worst": []}))


def _entrypoint(recipe: str) -> Entrypoint:
    return click.get_current_context().obj or Entrypoint(recipe)


def without_recipe(command: click.Command) -> click.Command:
    """The command for a script, which gives the recipe itself."""
    assert command.callback and command.help
    about = command.help.replace("a recipe (ljspeech, csj, an4 or vocoder)", "this recipe")
    parameters = [parameter for parameter in command.params if parameter.name != "recipe"]
    return Command(
        command.name, params=parameters, callback=partial(command.callback, ""), help=about
    )


@click.command(cls=Command)
@click.argument("recipe")
@options.settings
@options.devices
@click.option(
    "--card",
    callback=options.memory_size,
    metavar="SIZE",
    help="Plan for a card of this size, such as 4GB, counting its CUDA context.",
)
@options.as_json
def plan(
    recipe: str,
    presets: tuple[str, ...],
    overrides: tuple[str, ...],
    devices: int | None,
    card: str | None,
    as_json: bool,
) -> None:
    """Tell what fits in memory and how fast it goes; trains nothing."""
    config = load_config(_entrypoint(recipe).recipe, presets, overrides)

    from lightning_tts.launch.start import sample_notice
    from lightning_tts.training.plan import format_plan, make_plan

    for line in sample_notice(config):
        click.echo(line, err=True)
    result = make_plan(config, devices or config.trainer.devices or 1, card)
    if as_json:
        options.print_json(result)
    if not result["fits"]:
        raise UserError(result["cause"])
    if not as_json:
        click.echo(format_plan(result))


@click.command(cls=Command)
@click.argument("recipe")
@options.settings
@options.devices
@click.option("--headers-only", is_flag=True, help="Do not read samples for clipping and silence.")
@click.option(
    "--export",
    type=outputs.OutputFolder("cuts_*.jsonl.gz", outputs.CUTS),
    metavar="FOLDER",
    help="Write the utterances there as lhotse cuts.",
)
@click.option(
    "--model",
    type=Path,
    callback=options.model_path,
    metavar="MODEL",
    help="A recogniser, to rank the clips by how badly the audio fits the text.",
)
@options.as_json
def check(
    recipe: str,
    presets: tuple[str, ...],
    overrides: tuple[str, ...],
    devices: int | None,
    headers_only: bool,
    export: Path | None,
    model: Path | None,
    as_json: bool,
) -> None:
    """Read and check a corpus; trains nothing. It takes the arguments of `train`."""
    config = load_config(_entrypoint(recipe).recipe, presets, overrides)

    from lightning_tts.corpora.checks import summary
    from lightning_tts.corpora.checks.signals import check_signals
    from lightning_tts.corpora.preparation.prepare import prepare
    from lightning_tts.launch.start import sample_notice
    from lightning_tts.tasks import Speaks, make_task
    from lightning_tts.vocoders.downloads import warn_if_no_vocoder_fits

    for line in sample_notice(config):
        click.echo(line, err=True)
    corpus = prepare(task := make_task(config))
    roots = map(parse_paths, (config.data.root, config.data.dev, config.data.test))
    outputs.check_outputs(chain(*roots, filter(os.path.isfile, corpus.stamps)))
    if not headers_only:
        corpus.problems += check_signals(corpus.utterances)
    fits = []
    if model and corpus.utterances:
        from lightning_tts.evaluation.transcript_check import rank_by_mismatch

        fits = rank_by_mismatch(corpus.utterances, model, options.working_devices()[0])
    if as_json:
        result, misfits = summary.as_json(corpus), {fit.id: fit.misfit for fit in fits}
        if model:
            result["worst_fits"] = [fit._asdict() for fit in fits]
            for utterance in result["utterances"]:
                utterance["misfit"] = misfits.get(utterance["id"])
        options.print_json(result)
    elif corpus.layout:
        lines = summary.summary(corpus, config) + summary.details(corpus)
        lines += [f"Problems: {len(corpus.problems):,}", *summary.problem_list(corpus.problems)]
        if fits:
            lines.append("The texts that fit their audio worst (--json ranks them all):")
        for fit in fits[:_NUM_WORST_FITS]:
            lines.append(
                f"  {fit.misfit:5.2f}  {fit.id}: {fit.text}\n{'':9}heard: {fit.hypothesis}"
            )
        click.echo("\n".join(lines))
    if corpus.refusal:
        raise UserError(corpus.refusal)
    if isinstance(task, Speaks):
        warn_if_no_vocoder_fits(config)
    if export is not None:
        from lightning_tts.data.cuts import export_cuts

        for path in export_cuts(corpus.utterances, export):
            click.echo(f"Wrote {path}", err=True)


@click.command(cls=Command)
@click.option("--drill", "with_drill", is_flag=True, help="Also put a short run through faults.")
def doctor(with_drill: bool) -> None:
    """Check the installation and each device."""
    from lightning_tts.diagnostics.doctor import examine
    from lightning_tts.diagnostics.drill import drill

    results = [examine(), not with_drill or drill()]
    sys.exit(0 if all(results) else 1)
