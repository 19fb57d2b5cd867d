"""Several processes, started here with Detectron2's arguments or by torchrun, on GPUs or on the CPU."""

import os
import signal
import socket
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.utils import comm

from ..utils.errors import UserError
from ..utils.logs import exit_status, log_to_terminal

# Processes may finish their shares of a cache or an evaluation far apart. A dead one is noticed at once anyway.
TIMEOUT = timedelta(hours=6)


def _start(local_rank: int, threads: int, *arguments: Any) -> None:
    torch.set_num_threads(threads)  # This process is ours alone.
    _join(local_rank, *arguments)


def _join(
    local_rank: int,
    work: Callable[[], int | None],
    on_gpu: bool,
    per_machine: int,
    machines: int,
    machine: int,
    url: str,
) -> None:
    if on_gpu:
        torch.cuda.set_device(local_rank)
    rank, world = machine * per_machine + local_rank, machines * per_machine
    dist.init_process_group("nccl" if on_gpu else "gloo", url, TIMEOUT, world, rank)
    # What Detectron2's own launcher does; 0.6 has no function for it, and supports only NCCL.
    comm._LOCAL_PROCESS_GROUP = dist.new_subgroups(per_machine)[0]
    log_to_terminal(enabled=rank == 0)

    def run() -> int | None:
        status = work()
        comm.synchronize()
        dist.destroy_process_group()
        return status

    if status := exit_status(run):
        sys.exit(status)


def launch(
    work: Callable[[], int | None],
    on_gpu: bool,
    per_machine: int = 1,
    machines: int = 1,
    machine: int = 0,
    url: str = "auto",
) -> int:
    """Run `work` in every process, and return the exit status. New processes get it pickled."""
    if "LOCAL_WORLD_SIZE" in os.environ:  # torchrun has started the processes.
        local_rank, per_machine = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
        machines, machine = (int(os.environ[name]) // per_machine for name in ("WORLD_SIZE", "RANK"))
        _join(local_rank, work, on_gpu, per_machine, machines, machine, "env://")
        return 0
    if per_machine * machines == 1:
        return work() or 0
    if on_gpu and per_machine > torch.cuda.device_count():
        raise UserError(f"--num-gpus is {per_machine}, but this machine has {torch.cuda.device_count()}.")
    if machines == 1:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            url = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    threads = torch.get_num_threads() if "OMP_NUM_THREADS" in os.environ else torch.get_num_threads() // per_machine
    arguments = max(threads, 1), work, on_gpu, per_machine, machines, machine, url
    processes = mp.spawn(_start, arguments, per_machine, join=False)
    return _supervise(processes)


def _supervise(processes: mp.ProcessContext) -> int:
    """Pass signals on, so that the processes save; and end them all when one ends badly."""

    def forward(number: int, frame: object) -> None:
        for process in processes.processes:
            if process.is_alive():
                os.kill(process.pid, number)

    previous = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        while not processes.join(grace_period=5):
            pass
    except mp.ProcessExitedException as error:
        if error.signal_name:
            raise UserError(
                f"Process {error.error_index} died of {error.signal_name}. --resume goes on from the last checkpoint."
            ) from None
        return error.exit_code
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return 0
