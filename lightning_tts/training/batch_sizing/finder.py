"""Fits a network into its memory limit before the first step."""

from collections.abc import Callable
from typing import Any

from lightning_tts.config.units import format_bytes
from lightning_tts.corpora.prepared import PreparedCorpus
from lightning_tts.errors import UserError
from lightning_tts.launch.group import gather, rank_and_world_size
from lightning_tts.memory.failures import is_out_of_memory
from lightning_tts.models.layers import seeded
from lightning_tts.registry import is_built_in
from lightning_tts.training.batch_sizing.invariance import why_alone
from lightning_tts.training.batch_sizing.limit_search import LimitSearch
from lightning_tts.training.batch_sizing.resident import measure_resident, only_optimizer
from lightning_tts.training.batch_sizing.trials import Trials
from lightning_tts.training.micro_step import MicroStep


def prepare_search(
    step: MicroStep,
    corpus: PreparedCorpus,
    optimizers: Any,
    num_ranks: int,
    report: Callable[[str, str], None],
    num_averages: int = 0,
) -> LimitSearch:
    """Move the network to its device, and settle the task's `part_size`.

    Call after `claim_memory`, which must count the weights' room as free.

    Args:
        optimizers: What `configure_optimizers` gives. It is spent afterwards.
        num_averages: Copies of the weights that callbacks keep on the device.
    """
    task, network, device, _ = step
    copies = num_averages + (num_ranks > 1)  # DDP holds its buckets twice while it orders them.
    resident = measure_resident(network, only_optimizer(optimizers), device, copies)
    try:
        network.to(device)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        size = format_bytes(sum(weight.nbytes for weight in network.parameters()))
        raise UserError(
            f"the weights alone ({size}) do not fit on {device}. Close other programs that use "
            "it, raise memory.limit, or train a smaller model."
        ) from None
    trials = Trials(task, corpus)
    if not is_built_in(type(task)):  # The tests check those.
        with seeded(device, 0):
            causes = gather(why_alone(step, trials))
        if cause := next(filter(None, causes), None):
            task.part_size = 1
            if rank_and_world_size()[0] == 0:
                remedy = "Mask the padding, and they can share a batch, which is faster"
                report("invariance", f"{cause}, so each utterance is run alone. {remedy}.")
    return LimitSearch(step, trials, resident, num_ranks, report)
