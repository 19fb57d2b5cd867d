"""A device that computes on the CPU, and is as strict as a GPU. It cannot be undone, so it needs a process of its own.

It refuses tensors of two devices, as CUDA does, and float64, as Apple's GPUs do. It notes every wait for the host.
"""

import traceback
from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("mock")
torch.mock.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
DEVICE = torch.device("mock:0")
COPIES, INDEXING = ("copy_", "_to_copy"), ("index", "index_put", "index_put_", "_index_put_impl_")
WAITING = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("float64 on the device")
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.values_ = values
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        assert force, "NumPy cannot read a device's tensor"
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return Watch().__torch_dispatch__(operator, types, args, kwargs)


class FromLists(TorchFunctionMode):
    """These make a tensor on the host and send it, out of a dispatch mode's sight."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(DEVICE)
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": None}).to(DEVICE)
        if func is torch.Tensor.__getitem__ and isinstance(args[0], OnDevice) and isinstance(args[1], tuple):
            args = args[0], tuple(torch.tensor(each) if isinstance(each, list) else each for each in args[1])
        return func(*args, **kwargs)


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operators, self.waits = 0, Counter()

    def _note_wait(self, name):
        ours = [each for each in traceback.extract_stack() if "_d2/" in each.filename]
        self.waits[f"{name} at {ours[-1].filename}:{ours[-1].lineno}" if ours else name] += 1

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), operator.overloadpacket.__name__
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        there, target = any(isinstance(each, OnDevice) for each in tensors), kwargs.get("device")
        if not there and not (target and target.type == DEVICE.type):
            return operator(*args, **kwargs)
        from_host = any(each.ndim and not isinstance(each, OnDevice) for each in tensors)
        if there and from_host and name not in COPIES and not (name in INDEXING and isinstance(args[0], OnDevice)):
            raise RuntimeError(f"{name} got tensors of two devices")
        to_host = target.type == "cpu" if target else name == "copy_" and not isinstance(args[0], OnDevice)
        if name in INDEXING:
            waits = from_host or any(each is not None and each.dtype == torch.bool for each in args[1])
        elif name in COPIES:
            waits = to_host or (from_host and not (kwargs.get("non_blocking") or any(args[2:])))
        else:
            waits = name in ("nms", "_linalg_eigh") or (
                any(map(operator.tags.__contains__, WAITING)) and name != "one_hot"
            )
        if waits:
            self._note_wait(name)
        self.operators += not operator.is_view
        plain_args, plain_kwargs = tree_map_only(OnDevice, lambda each: each.values_, (args, kwargs))
        result = operator(*plain_args, **plain_kwargs | ({"device": "cpu"} if target else {}))
        if to_host or result is None:
            return result
        return return_and_correct_aliasing(operator, args, kwargs, tree_map_only(torch.Tensor, OnDevice, result))
