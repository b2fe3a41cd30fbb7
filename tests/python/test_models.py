"""Models from transformers, beside the same in float32 on its own code."""

import copy
import subprocess
import sys

import lanewise
import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM

SIZES = {
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "intermediate_size": 48,
    "vocab_size": 40,
    "initializer_range": 0.15,
    "pad_token_id": 0,
}
GROUPED = SIZES | {"num_key_value_heads": 1, "head_dim": 16}
PLAIN = {"linear", "norm", "attention", "loss"}
DECODER = PLAIN | {"rotary", "decoding step"}
WHOLE = DECODER | {"MLP", "head with loss"}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 16}
NO_DROPOUT = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
FAMILIES = {
    "llama": (GROUPED, WHOLE | {"residual"}),
    "qwen2": (GROUPED, WHOLE | {"residual"}),
    "qwen3_moe": (GROUPED | EXPERTS, DECODER | {"experts", "head with loss", "residual"}),
    "gemma2": (GROUPED | {"sliding_window": 4, "attn_logit_softcapping": 2.0}, DECODER | {"MLP"}),
    "gemma3_text": (GROUPED | {"sliding_window": 4}, WHOLE),
    "gpt2": (SIZES | NO_DROPOUT, PLAIN | {"head with loss"}),
}


def pair(family, device, auto=AutoModelForCausalLM, **options):
    config = transformers.AutoConfig.for_model(family, **FAMILIES.get(family, [SIZES])[0])
    ours = auto.from_config(config, attn_implementation="eager").to(device, torch.bfloat16)
    stock = copy.deepcopy(ours).float()
    return ours, stock, lanewise.patch(ours, **options)


def assert_near(actual, expected, tolerance=0.05):
    assert (actual - expected).norm() <= tolerance * expected.norm()


@pytest.fixture
def tokens(device):
    return torch.randint(1, 40, (2, 9), device=device)


@pytest.fixture
def padding(device):
    return torch.tensor([[0] * 3 + [1] * 6, [1] * 7 + [0] * 2], device=device)


@pytest.mark.parametrize("family", FAMILIES)
def test_training_on_packed_sequences(family, device, tokens):
    ours, stock, report = pair(family, device, most_logits=0)
    assert set(report.replaced) == FAMILIES[family][1], str(report)
    assert "Embedding" in str(report)
    torch.testing.assert_close(
        ours.state_dict(), stock.state_dict(), check_dtype=False, rtol=0, atol=0
    )
    places = torch.tensor([[0, 1, 2, 3, 4, 5, 0, 1, 2], [0, 1, 0, 1, 2, 3, 4, 5, 6]], device=device)
    outputs = [
        m(tokens, position_ids=places, labels=tokens, use_cache=False) for m in (ours, stock)
    ]
    assert (outputs[0].logits is None) == ("head with loss" in report.replaced)
    assert_near(outputs[0].loss, outputs[1].loss, 0.01)
    sum(output.loss for output in outputs).backward()
    assert_near(*(torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (ours, stock)))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cache", [None, "static"])
def test_generating_after_left_padding(family, cache, device, tokens, padding):
    ours, stock, _ = pair(family, device)
    padding[1] = 1
    options = {
        "attention_mask": padding,
        "max_new_tokens": 3,
        "cache_implementation": cache,
        "disable_compile": True,
        "output_logits": True,
        "return_dict_in_generate": True,
        "prefix_allowed_tokens_fn": lambda row, before: [int(before[-2])],
    }
    assert_near(*(torch.stack(m.eval().generate(tokens, **options).logits) for m in (ours, stock)))


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_padding_on_either_side(family, device, tokens, padding):
    ours, stock, report = pair(family, device, transformers.AutoModel)
    assert {"linear", "norm", "attention"} <= set(report.replaced)
    assert_near(*(m.eval()(tokens, attention_mask=padding)[0][padding == 1] for m in (ours, stock)))


def test_a_copy_compiles_whole_under_autocast(device, tokens):
    _, stock, _ = pair("llama", device)
    original = copy.deepcopy(stock)
    lanewise.patch(original, most_logits=0)
    ours = copy.deepcopy(original)
    with torch.autocast(device, torch.bfloat16):
        compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
        loss = compiled(tokens, labels=tokens, use_cache=False).loss
    (loss + stock(tokens, labels=tokens).loss).backward()
    assert_near(ours.lm_head.weight.grad, stock.lm_head.weight.grad)


@pytest.mark.parametrize("compiles", [False, True])
def test_a_step_on_a_static_cache_is_fused(compiles, device, tokens):
    ours, stock, _ = pair("llama", device)
    steps = {ours: torch.compile(ours, fullgraph=True) if compiles else ours, stock: stock}
    caches, logits = [], []
    for model, step in steps.items():
        caches.append(transformers.StaticCache(model.config, max_cache_len=12))
        given = {"past_key_values": caches[-1], "use_cache": True}
        with torch.no_grad():
            model.eval()(tokens[:, :6], **given)
            logits.append(
                torch.cat([step(t.clone(), **given).logits for t in tokens[:, 6:].split(1, 1)])
            )
    assert_near(*logits)
    assert_near(*(cache.layers[1].keys for cache in caches))
    assert [int(layer.cumulative_length) for layer in caches[0].layers] == [9, 9]
    with torch.no_grad(), torch.profiler.profile() as profile:
        steps[ours](tokens[:, :1].clone(), past_key_values=caches[0], use_cache=True)
    names = [event.name for event in profile.events()]
    assert names.count("lanewise::gemm_qkv") == 2
    assert "aten::index_copy_" not in names


def test_a_hook_added_later_is_still_called(device, tokens):
    ours, stock, _ = pair("llama", device)
    for model in (ours, stock):
        model.model.layers[0].mlp.up_proj.register_forward_hook(lambda _, x, y: -y)
    assert_near(ours(tokens).logits, stock(tokens).logits)


def test_a_real_checkpoint(device):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    ours = AutoModelForCausalLM.from_pretrained(
        name, num_hidden_layers=2, attn_implementation="lanewise"
    )
    stock = AutoModelForCausalLM.from_pretrained(name, num_hidden_layers=2, dtype=torch.float32)
    text = transformers.AutoTokenizer.from_pretrained(name)(
        "The capital of France is", return_tensors="pt"
    )
    with torch.no_grad():
        expected = stock.model(**text)[0].to(device)
        assert_near(ours.to(device).model(**text.to(device))[0], expected, 0.02)
        lanewise.patch(ours)
        assert_near(ours.model(**text)[0], expected, 0.02)


def test_transformers_may_be_imported_later():
    program = (
        "import sys, lanewise; assert 'transformers' not in sys.modules; import transformers;"
        "assert 'lanewise' in transformers.AttentionInterface()"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
