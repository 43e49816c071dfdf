"""The Trainer's strategy and precision, for ranks that exist already."""

from typing import Any

import torch
import torch.distributed as dist
from pytorch_lightning.plugins.environments import TorchElasticEnvironment
from pytorch_lightning.plugins.precision import MixedPrecision
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy
from torch import Tensor
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from lightning_tts.launch.group import reduces_through_host
from lightning_tts.launch.placement import Placement


class SpeechDDPStrategy(DDPStrategy):
    """Leaves a module unwrapped if it sums its own gradients."""

    def configure_ddp(self) -> None:
        if getattr(self.lightning_module, "uses_ddp", True):
            super().configure_ddp()

    def _setup_model(self, model: torch.nn.Module) -> DistributedDataParallel:
        # Lightning does this on a side stream, for CUDA graphs. Every gradient would then cross
        # streams, which torch warns of.
        return DistributedDataParallel(model, self.determine_ddp_device_ids(), **self._ddp_kwargs)


class HostDDPStrategy(SpeechDDPStrategy):
    """Copies gradients and metrics to the host to reduce them."""

    def configure_ddp(self) -> None:
        super().configure_ddp()
        if isinstance(self.model, DistributedDataParallel):
            self.model.register_comm_hook(None, _average_on_host)

    def reduce(self, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(tensor, Tensor):
            return tensor
        return super().reduce(tensor.cpu(), *args, **kwargs).to(tensor.device)


def _average_on_host(state: None, bucket: dist.GradBucket) -> Future[Tensor]:
    gradients = bucket.buffer()
    on_host = gradients.to("cpu", copy=True)
    dist.all_reduce(on_host)
    future: Future[Tensor] = Future(devices=[gradients.device] if gradients.is_cuda else None)
    future.set_result(gradients.copy_(on_host / dist.get_world_size()))
    return future


def hardware_settings(
    placement: Placement, device: torch.device, precision: str, checkpoint_io: Any
) -> dict[str, Any]:
    # The ranks exist already. Told so, Lightning starts none, and leaves SLURM's signals alone.
    plugins: list[Any] = [checkpoint_io, TorchElasticEnvironment()]
    settings: dict[str, Any] = {"accelerator": device.type, "plugins": plugins}
    if precision == "16-mixed":  # Built here, or on a CPU Lightning would switch to bf16.
        plugins.append(MixedPrecision("16-mixed", device.type, torch.amp.GradScaler(device.type)))
    else:
        settings["precision"] = precision
    if placement.world_size == 1:
        return settings | {"strategy": SingleDeviceStrategy(device), "devices": 1}
    kind = HostDDPStrategy if reduces_through_host(device) else SpeechDDPStrategy
    strategy = kind(parallel_devices=[device] * placement.local_size, gradient_as_bucket_view=True)
    return settings | {
        "strategy": strategy,
        "num_nodes": placement.world_size // placement.local_size,
    }
