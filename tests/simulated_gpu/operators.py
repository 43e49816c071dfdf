"""On CPU tensors, the operators that only CUDA has, or that take other types there."""

import torch
from torch import Tensor

from simulated_gpu.tensors import at_least_float32, list_tensors, map_tensors

_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}
aten = torch.ops.aten


def compute(operator, name, args, kwargs):
    """What CUDA's kernel would give."""
    if name in _STAND_INS:
        return _STAND_INS[name](*args, **kwargs)
    if name in _PRODUCTS and args[0].itemsize == 2 and "out" not in kwargs:
        # A card sums in fp32, and a CPU is very slow in half precision.
        return _like(args[0], operator(*_widened(args), **kwargs))
    return operator(*args, **kwargs)


def require_one_dtype(name, tensors):
    """These kernels convert nothing."""
    is_strict = name.rstrip("_") in _PRODUCTS or name.startswith("_thnn_fused")
    if is_strict and len(dtypes := {x.dtype for x in tensors}) > 1:
        raise RuntimeError(f"{name}: expected operands of one dtype, but got {dtypes}")


def _widened(value):
    return map_tensors(at_least_float32, value)


def _like(model: Tensor, value):
    return map_tensors(lambda x: x.to(model.dtype), value)


def _lstm_cell(from_input, from_hidden, cell, *biases):
    sums = sum(_widened(list_tensors([from_input, from_hidden, biases]))).chunk(4, dim=1)
    gates = sums[0].sigmoid(), sums[1].sigmoid(), sums[2].tanh(), sums[3].sigmoid()
    write, forget, candidate, output = gates
    next_cell = forget * cell + write * candidate
    return _like(cell, (output * next_cell.tanh(), next_cell, torch.cat(gates, dim=1)))


def _lstm_cell_backward(d_hidden, d_next_cell, cell, next_cell, gates, has_bias):
    write, forget, candidate, output = _widened(gates).chunk(4, dim=1)
    d_hidden, d_next_cell = (0 if x is None else _widened(x) for x in (d_hidden, d_next_cell))
    squashed = _widened(next_cell).tanh()
    d_total = d_next_cell + d_hidden * output * (1 - squashed**2)
    d_sums = [
        aten.sigmoid_backward(d_total * candidate, write),
        aten.sigmoid_backward(d_total * cell, forget),
        aten.tanh_backward(d_total * write, candidate),
        aten.sigmoid_backward(d_hidden * squashed, output),
    ]
    d_gates = torch.cat(d_sums, dim=1)
    return _like(cell, (d_gates, d_total * forget, d_gates.sum(dim=0) if has_bias else None))


def _efficient_attention(query, key, value, bias, _, dropout=0.0, is_causal=False, *, scale=None):
    *inputs, bias = _widened([query, key, value, bias])
    output, log_sums = aten._scaled_dot_product_flash_attention_for_cpu(
        *inputs, dropout, is_causal, attn_mask=bias, scale=scale
    )
    return _like(query, output), log_sums, torch.tensor(0), torch.tensor(0)  # a seed and an offset


def _efficient_attention_backward(
    d_output, query, key, value, bias, output, log_sums, *rest, scale=None
):
    _seed, _offset, dropout, _wanted, *is_causal = rest
    *inputs, bias = _widened([d_output, query, key, value, output, log_sums, bias])
    gradients = aten._scaled_dot_product_flash_attention_for_cpu_backward(
        *inputs, dropout, any(is_causal), attn_mask=bias, scale=scale
    )
    return *_like(query, gradients), None


def _flash_attention(query, key, value, *settings, scale=None):
    output, log_sums, seed, offset = _efficient_attention(
        query, key, value, None, True, *settings[:2], scale=scale
    )
    return output, log_sums, None, None, query.shape[2], key.shape[2], seed, offset, seed


def _flash_attention_backward(d_output, query, key, value, output, log_sums, *rest, scale=None):
    *_lengths, dropout, is_causal, seed, offset = rest
    saved = None, output, log_sums, seed, offset, dropout, None, is_causal
    return _efficient_attention_backward(d_output, query, key, value, *saved, scale=scale)[:3]


def _to_float(softmax):
    """CUDA's softmax can take half precision and give fp32."""
    return lambda x, dim, widens, **out: softmax(x.float() if widens else x, dim, False, **out)


def _from_float(backward):
    return lambda d, y, dim, dtype, **out: backward(d, y, dim, y.dtype, **out).to(dtype)


_STAND_INS = {
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "_scaled_dot_product_efficient_attention": _efficient_attention,
    "_scaled_dot_product_efficient_attention_backward": _efficient_attention_backward,
    "_scaled_dot_product_flash_attention": _flash_attention,
    "_scaled_dot_product_flash_attention_backward": _flash_attention_backward,
    "_softmax": _to_float(aten._softmax),
    "_log_softmax": _to_float(aten._log_softmax),
    "_softmax_backward_data": _from_float(aten._softmax_backward_data),
    "_log_softmax_backward_data": _from_float(aten._log_softmax_backward_data),
}
