"""Lightning's count of epochs and batches in a checkpoint."""

from typing import Any

from lightning_tts.data.sampler import Update


def set_position(checkpoint: dict[str, Any], following: Update) -> None:
    """Have Lightning go on at this update, in its epoch.

    What Lightning stores depends on the hook in which it saved, and at an epoch's last update it
    cannot tell on resuming that the epoch is over. Format 1 also had the whole run as one epoch.
    """
    loop, (epoch, first_step) = checkpoint["loops"]["fit_loop"], following.epoch_start
    done = following.step - first_step
    begun = epoch + bool(done)
    epochs = {"ready": begun, "started": begun, "processed": epoch, "completed": epoch}
    loop["epoch_progress"] = {"total": epochs, "current": epochs}
    loop["epoch_loop.batch_progress"] = {
        "total": dict.fromkeys(epochs, following.step - 1),
        "current": dict.fromkeys(epochs, done),
        "is_last_batch": False,
    }
    loop["epoch_loop.state_dict"]["_batches_that_stepped"] = following.step - 1
    checkpoint["epoch"] = epoch
