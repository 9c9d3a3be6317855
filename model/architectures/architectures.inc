// The architectures that Caravan runs. Each line is
// CARAVAN_ARCHITECTURE(the function that describes it, general.architecture in a GGUF, model_type in config.json)
//
// To add one, write that function in a file of this folder, and give it a line here. Build it from the readers
// in parts/. `quantize` writes the same names that it reads, and all other code depends only on the Model that it
// returns.

CARAVAN_ARCHITECTURE(DescribeDeepseek, "deepseek2", "kimi_k25")
CARAVAN_ARCHITECTURE(DescribeDeepseek, "deepseek2", "kimi_k2")
CARAVAN_ARCHITECTURE(DescribeDeepseek, "deepseek2", "deepseek_v3")
CARAVAN_ARCHITECTURE(DescribeKimiK3, "kimi-k3", "kimi_k3")
CARAVAN_ARCHITECTURE(DescribeK2Horizon, "k2-horizon", "k2_horizon")
CARAVAN_ARCHITECTURE(DescribeLlama, "llama", "llama")
CARAVAN_ARCHITECTURE(DescribeQwen2, "qwen2", "qwen2")
CARAVAN_ARCHITECTURE(DescribeGranite, "granite", "granite")
CARAVAN_ARCHITECTURE(DescribeGraniteMoe, "granitemoe", "granitemoe")
CARAVAN_ARCHITECTURE(DescribeQwen3, "qwen3", "qwen3")
CARAVAN_ARCHITECTURE(DescribeQwen3Moe, "qwen3moe", "qwen3_moe")
