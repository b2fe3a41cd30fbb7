"""Two gloo ranks on the loopback interface, each with a simulator."""

import copy

import lanewise
import torch
from test_models import assert_near, pair
from torch import distributed
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor, parallel


def gradients(model):
    each = (
        p.grad.full_tensor() if isinstance(p.grad, DTensor) else p.grad for p in model.parameters()
    )
    return torch.cat([gradient.flatten() for gradient in each])


def check_engines(mesh, rank):
    patched, stock, _ = pair("llama", "cpu", most_logits=0)
    tokens = torch.randint(40, (2, 9))
    stock(tokens, labels=tokens).loss.backward()
    replicated, sharded, split = (copy.deepcopy(patched) for _ in range(3))
    for part in (*sharded.model.layers, sharded):
        fully_shard(part, mesh=mesh)
    for layer in split.model.layers:
        plan = {name: parallel.ColwiseParallel() for name in ("gate_proj", "up_proj")}
        parallel.parallelize_module(
            layer.mlp, mesh, plan | {"down_proj": parallel.RowwiseParallel()}
        )
    own = tokens[rank : rank + 1]
    for model, given in (
        (torch.nn.parallel.DistributedDataParallel(replicated), own),
        (sharded, own),
        (split, tokens),
    ):
        model(given, labels=given).loss.backward()
        assert_near(gradients(model), gradients(stock))


def check_placements(mesh):
    def linear(a, b, bias):
        return lanewise.gemm(a, b, bias=bias)

    product, heads = [(5, 16), (16, 8), (8,)], [(2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8)]
    for function, shapes, axes, placement in (
        (linear, product, (0, None, None), "Shard"),
        (linear, product, (1, 0, None), "Partial"),
        (lanewise.rms_norm, [(2, 5, 8), (8,)], (1, None), "Shard"),
        (lanewise.softmax, [(3, 8)], (1,), "Replicate"),
        (lanewise.attention, heads, (1, 1, 1), "Shard"),
    ):
        whole = [torch.randn(shape).bfloat16().requires_grad_() for shape in shapes]
        parts = [
            distribute_tensor(t, mesh, [Replicate() if axis is None else Shard(axis)])
            for t, axis in zip(whole, axes, strict=True)
        ]
        actual, expected = function(*parts), function(*whole)
        assert type(actual.placements[0]).__name__ == placement
        assert_near(actual.full_tensor(), expected, 0.02)
        seed = torch.randn_like(expected)
        torch.autograd.backward([actual.full_tensor(), expected], [seed, seed])
        for part, tensor in zip(parts, whole, strict=True):
            assert_near(part.grad.full_tensor(), tensor.grad, 0.02)


def as_rank(rank, store):
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    mesh = distributed.init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    with lanewise.simulate():
        check_placements(mesh)
        check_engines(mesh, rank)
    distributed.destroy_process_group()


def test_ddp_fsdp_and_tensor_parallelism(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(as_rank, (tmp_path / "store",), nprocs=2)
