"""Stands in for cuDNN's recurrent layers and for NCCL, which torch calls past the dispatcher."""

from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from simulated_gpu.tensors import at_least_float32, list_tensors, on_host


def install() -> None:
    torch._VF.lstm = partial(_recurrent, torch._VF.lstm)
    torch._VF.gru = partial(_recurrent, torch._VF.gru)
    torch._cudnn_rnn_flatten_weight = _flatten_weights
    dist.init_process_group = partial(_join_group, dist.init_process_group)
    dist.get_backend = lambda group=None: "gloo"  # or Lightning would ask it to average integers
    torch.onnx.export = _disable_current_modes()(torch.onnx.export)  # No mode can be traced.


class _Recurrent(torch.autograd.Function):
    """As cuDNN's: one call for all steps, fp16 under any autocast, and no backward in eval mode."""

    @staticmethod
    def forward(ctx, layer, num_states, settings, *tensors):
        if len({x.device for x in tensors}) > 1:
            raise RuntimeError("Input and parameter tensors are not at the same device")
        ctx.device, ctx.is_training = tensors[0].device, settings[3]
        with _disable_current_modes(), torch.enable_grad():
            copies = (at_least_float32(on_host(x.detach())).clone() for x in tensors)
            ctx.inputs = [x.requires_grad_() for x in copies]
            x, *rest = ctx.inputs
            state = rest[:num_states] if num_states > 1 else rest[0]
            ctx.outputs = layer(x, state, rest[num_states:], *settings)
        dtype = torch.float16 if torch.is_autocast_enabled("cuda") else tensors[0].dtype
        return tuple(y.detach().to(ctx.device, dtype, non_blocking=True) for y in ctx.outputs)

    @staticmethod
    def backward(ctx, *d_outputs):
        if torch.backends.cudnn.enabled and not ctx.is_training:
            raise RuntimeError("cudnn RNN backward can only be called in training mode")
        with _disable_current_modes():
            on_cpu = [on_host(d).to(ctx.inputs[0].dtype) for d in d_outputs]
            gradients = torch.autograd.grad(ctx.outputs, ctx.inputs, on_cpu)
        return None, None, None, *(d.to(ctx.device, non_blocking=True) for d in gradients)


def _recurrent(layer, x: Tensor, *arguments):
    if not x.is_cuda:
        return layer(x, *arguments)
    is_packed = isinstance(arguments[0], Tensor) and not arguments[0].is_floating_point()
    batch_sizes, (state, weights, *settings) = arguments[:is_packed], arguments[is_packed:]
    states = list_tensors([state])

    def on_cpu(x, *rest):
        return layer(x, *batch_sizes, *rest)

    return _Recurrent.apply(on_cpu, len(states), settings, x, *states, *weights)


def _flatten_weights(weights: list[Tensor], *_) -> None:
    """Under cuDNN, a layer's weights are views of one buffer."""
    buffer = torch.cat([x.flatten() for x in weights])
    for x, part in zip(weights, buffer.split([x.numel() for x in weights]), strict=True):
        x.set_(part.view_as(x))


def _join_group(join, backend=None, **options):
    """Like NCCL, this group refuses tensors that are on the host."""
    if backend != "nccl":
        return join(backend, **options)
    join("cuda:gloo", **options | {"device_id": None})
    dist.group.WORLD.bound_device_id = options.get("device_id")
