#include "cli/layout_expression.hpp"
#include "runtime/files.hpp"
#include "support/errors.hpp"
#include "support/tool.hpp"

namespace lanewise::test {
namespace {

std::string evaluated(std::string_view expression) {
  return to_string(cli::evaluate_layout(expression));
}

TEST(LayoutExpression, Evaluates) {
  EXPECT_EQ(evaluated(" (_4, (2,3)) : (_6,(1,-2))\n"), "(4,(2,3)):(6,(1,-2))");
  EXPECT_EQ(evaluated("(4,6)"), "(4,6):(1,4)");
  EXPECT_EQ(evaluated("coalesce(right_inverse((4,6):(6,1)))"), "(6,4):(4,1)");
  EXPECT_EQ(evaluated("complement(4:2, 24)"), "(2,3):(1,8)");
  EXPECT_EQ(evaluated("zipped_divide((4,6), (2,3))"),
            evaluated("zipped_divide((4,6), <2:1, 3:1>)"));
  EXPECT_EQ(evaluated("slice((4,6):(6,1), (_,2))"), "2 + (4):(6)");
  EXPECT_EQ(cli::evaluate_layout("Sw<1,0,1> o 4:1")(2), 3);
}

TEST(LayoutExpression, PointsAtWhatIsWrong) {
  const auto refused = [](const std::string& expression, const std::string& message) {
    return fails(ErrorKind::argument, {message}, [&] { evaluated(expression); });
  };
  EXPECT_TRUE(refused("(4,6:1", "expected ')':\n  (4,6:1\n      ^"));
  EXPECT_TRUE(refused("", "expected a number"));
  EXPECT_TRUE(refused("4:1 x", "expected the end"));
  EXPECT_TRUE(refused("compose(4:1, 2:1)", "unknown function"));
  EXPECT_TRUE(refused("99999999999999999999:1", "too large"));
  EXPECT_TRUE(refused(std::string(100000, '('), "nested more than 64 deep"));
}

TEST(Tool, LayoutPrintsTheResultThenItsOffsets) {
  const Outcome outcome =
      shell(R"x("$LANEWISE" layout 'composition((4,6):(6,1), 8:2)' --offsets)x");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.output, "(2,4):(12,1)\n0 12 1 13 2 14 3 15\n");
}

TEST(Tool, TuneShowsProgressAndAddsToTheFile) {
  const Outcome outcome = shell(R"x(cd "$(mktemp -d)" && trap 'rm -r "$PWD"' EXIT
    for width in 16 24; do "$LANEWISE" tune softmax -m 2 --width $width --device simulator -o t.json || exit; done
    cat t.json)x");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(contains(outcome.output,
                       {"[1/", " us\n", "rows=2 width=16 vectors", "rows=2 width=24 vectors"}));
}

TEST(Tool, TunesAttentionWithItsOwnSizesAndOptions) {
  const Outcome outcome = shell(R"x(cd "$(mktemp -d)" && trap 'rm -r "$PWD"' EXIT
    "$LANEWISE" tune attention --batch 2 --heads 2 --kv-heads 1 -m 3 --keys 40 --head-dim 64 \
      --causal --window-left 9 --device simulator -o t.json && cat t.json)x");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_TRUE(contains(outcome.output,
                       {"sequences=2 heads=2/1 queries=3 keys=40 visible=10 depth=64 causal"}));
}

TEST(Tool, AnOpsOptionsAreTheTools) {
  EXPECT_TRUE(contains(shell("$LANEWISE emit gemm_swiglu --activation gelu --form ir").output,
                       {"kernel \"gemm_geglu\""}));
  EXPECT_TRUE(contains(shell("$LANEWISE emit gemm_swiglu --activation relu").output,
                       {"the activation is silu, gelu or gelu_tanh, not 'relu'"}));
  const Outcome foreign = shell("$LANEWISE emit softmax --causal --form ir");
  EXPECT_EQ(foreign.status, 0);
  EXPECT_TRUE(contains(foreign.output, {"softmax has no option 'causal'"}));
}

TEST(Tool, EmitsEveryKernelInEveryForm) {
  for (const std::string op : {"softmax", "gemm", "gemm_swiglu", "attention"}) {
    const std::string command = "\"$LANEWISE\" emit " + op + " --target sm_90a --form ";
    EXPECT_TRUE(shell(command + "ir").output.starts_with("kernel \"" + op + '"'));
    EXPECT_TRUE(contains(shell(command + "ptx").output, {".entry lanewise_" + op}));
    EXPECT_TRUE(contains(shell(command + "cuda").output, {"__global__"}));
    EXPECT_TRUE(
        contains(shell(command + "cubin").output, {"\177ELF", "registers, 0 bytes of spills"}));
  }
}

TEST(Tool, EachTargetGetsItsOwnTensorCoresOrThePortableOnes) {
  for (const std::string op : {"gemm", "gemm_swiglu", "attention"}) {
    const std::string command = "\"$LANEWISE\" emit " + op + " --form ir --target ";
    EXPECT_TRUE(contains(shell(command + "sm_103a").output, {"tcgen05.mma"}));
    EXPECT_TRUE(contains(shell(command + "sm_120").output, {"mma.sync"}));
    EXPECT_TRUE(contains(shell("LANEWISE_PORTABLE=1 " + command + "sm_90a").output, {"mma.sync"}));
  }
}

TEST(Tool, AFailedEmitSaysWhyAndLeavesTheFile) {
  const detail::TemporaryFolder folder;
  const std::filesystem::path file = folder.path() / "kept";
  ASSERT_TRUE(detail::write_file(file, "precious"));
  for (const auto& [command, message] : std::vector<std::pair<std::string, std::string>>{
           {"\"$LANEWISE\" emit gemm --target sm_70", "unknown target 'sm_70'"},
           {"\"$LANEWISE\" emit gemm --dtype f32", "must be f16 or bf16"},
           {"\"$LANEWISE\" emit attention --head-dim 7", "head dimension is 7"},
           {"LANEWISE_CUDA_HOME=/nowhere \"$LANEWISE\" emit gemm --form cubin",
            "LANEWISE_CUDA_HOME"},
           {"LANEWISE_CACHE_MB=lots \"$LANEWISE\" emit gemm --form cubin", "not 'lots'"}}) {
    const Outcome outcome = shell(command + " -o " + file.string());
    EXPECT_EQ(outcome.status, 1);
    EXPECT_TRUE(contains(outcome.output, {message}));
    EXPECT_EQ(detail::read_file(file), "precious");
  }
}

}  // namespace
}  // namespace lanewise::test
