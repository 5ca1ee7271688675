"""One of two ranks of a checked all_reduce. Arguments: STORE-FILE RANK DEVICE."""

import sys

import torch
import torch.distributed as dist


def main(store: str, rank: int, device: torch.device) -> None:
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        init_method=f"file://{store}",
        rank=rank,
        world_size=2,
    )
    for count in (1, 1001, 5_000_000):
        ramp = torch.arange(count, dtype=torch.int32)
        values = (ramp * (rank + 1) + rank).to(device)
        dist.all_reduce(values)
        if not torch.equal(values.cpu(), ramp * 3 + 1):
            sys.exit(f"rank {rank}: wrong value among {count}")
    # Weft logs its byte counts when the connections close.
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), torch.device(sys.argv[3]))
