#include "runtime/files.hpp"
#include "support/errors.hpp"

#include <lanewise/ops.hpp>

#include <thread>

namespace lanewise::test {
namespace {

// Files like this are in users' hands: it must load, with this meaning, in every later version.
constexpr std::string_view version_1 = R"({
  "format": "lanewise-tunings", "version": 1, "note": "kept",
  "devices": {
    "NVIDIA H200": {"mine": "other"},
    "the sm_90a simulator": {
      "attention bf16 sequences=1 heads=2/2 queries=32 keys=32 visible=32 depth=256 causal": "tile=64x48 splits=5",
      "gemm bf16>f32 batches=1 m=64 n=128 k=256 contiguous=kn extra=0,0": "split_k tile=128x96 cluster=3 axis=0",
      "gemm_swiglu bf16>bf16 batches=1 m=64 n=64 k=256 contiguous=kk extra=0,0": "ping_pong tile=64x32 cluster=2 axis=1",
      "softmax bf16 rows=64 width=256 vectors": "threads=128 values=32 cluster=2 shared"
    }
  }
})";

class TuningFile : public testing::Test {
 protected:
  void write(std::string_view content) const { ASSERT_TRUE(detail::write_file(path, content)); }

  detail::TemporaryFolder folder;
  std::string path = folder.path() / "tunings.json";
  TensorView x{nullptr, bf16, {64, 256}};
  TensorView y{folder.path().c_str(), bf16, {64, 256}};
};

TEST_F(TuningFile, Version1SteersTheLibrary) {
  write("\xEF\xBB\xBF" + std::string(version_1));
  setenv("LANEWISE_TUNING_FILE", path.c_str(), 1);
  const Device device = Device::simulator(Target::sm_90a);
  unsetenv("LANEWISE_TUNING_FILE");
  EXPECT_EQ(plan_gemm(x, {nullptr, bf16, {256, 128}}, {y.data(), f32, {64, 128}}, device).tuning,
            GemmTuning(128, 96, GemmSchedule::split_k, 3, 0));
  EXPECT_EQ(plan_gemm_swiglu(x, x, x, y.slice(1, 0, 64), device).tuning,
            GemmTuning(64, 32, GemmSchedule::ping_pong, 2, 1));
  EXPECT_EQ(plan_softmax(x, y, device).tuning, SoftmaxTuning(128, 32, 2, true));
  EXPECT_FALSE(plan_softmax(x.slice(0, 0, 63), y.slice(0, 0, 63), device).tuning.shared);
  const TensorView q(nullptr, bf16, {1, 2, 32, 256});
  EXPECT_EQ(plan_attention(q, q, q, {y.data(), bf16, q.shape()}, device, {.causal = true}).tuning,
            AttentionTuning(64, 48, 5));
  EXPECT_FALSE(device.tunings().find("mine"));
}

TEST_F(TuningFile, SavingKeepsWhatOthersSaved) {
  write(version_1);
  const std::string awkward = "\"quoted\", \\ and\nsplit ü";
  {
    std::vector<std::jthread> savers;
    savers.reserve(8);
    for (int i = 0; i < 8; ++i) {
      savers.emplace_back([&, i] {
        Tunings own("NVIDIA H200");
        own.set(std::to_string(i), awkward);
        own.save(path);
      });
    }
  }
  Tunings all("NVIDIA H200");
  EXPECT_EQ(all.load(path), 9);
  EXPECT_EQ(all.find("7"), awkward);
  EXPECT_EQ(Tunings("the sm_90a simulator").load(path), 4);
  EXPECT_TRUE(contains(detail::read_file(path).value_or(""), {R"("note": "kept")"}));
}

TEST_F(TuningFile, SavingGoesThroughALinkAndRevertsNothing) {
  std::filesystem::create_symlink("shared.json", path);
  Tunings tuner("gpu");
  Tunings reader("gpu");
  tuner.set("p", "old");
  tuner.save(path);
  reader.load(path);
  tuner.set("p", "new");
  tuner.save(path);
  reader.set("q", "other");
  reader.save(path);
  EXPECT_EQ(reader.load(folder.path() / "shared.json"), 2);
  EXPECT_EQ(reader.find("p"), "new");
}

TEST_F(TuningFile, AnythingElseIsRefusedAndLeftAlone) {
  const std::string head = R"({"format": "lanewise-tunings", )";
  Tunings tunings("gpu");
  tunings.set("mine", "winner");
  for (const auto& [content, message] : std::vector<std::pair<std::string, std::string>>{
           {"my notes", "must be JSON"},
           {std::string(version_1.substr(0, 99)), "must be JSON"},
           {"[1]", "lacks \"format\""},
           {std::string(100000, '['), "nested too deeply"},
           {head + R"("version": 2})", "has version 2"},
           {head + R"("version": "1"})", "\"version\" number"},
           {head + R"("version": 1, "devices": {"gpu": {"a": "b", "a": "c"}}})",
            "\"a\" appears twice"},
           {head + R"("version": 1, "devices": {"gpu": {"a": "b", "z": 3}}})",
            "of 'z' must be a string"}}) {
    write(content);
    EXPECT_TRUE(fails(ErrorKind::argument, {path, message}, [&] { tunings.load(path); }));
    EXPECT_TRUE(fails(ErrorKind::argument, {path, message}, [&] { tunings.save(path); }));
    EXPECT_EQ(detail::read_file(path), content);
  }
  EXPECT_FALSE(tunings.find("a"));
  EXPECT_TRUE(fails(ErrorKind::argument, {"cannot read", "No such file"},
                    [&] { tunings.load(path + "x"); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"cannot write"}, [&] { tunings.save(path + "/x"); }));
}

TEST_F(TuningFile, ADamagedWinnerIsNamed) {
  const Device device = Device::simulator(Target::sm_90a);
  for (const auto& [winner, message] :
       {std::pair{"threads=many", "cannot be read from 'many'"},
        {"threads=3 values=8 cluster=1", "outside what SoftmaxTuning allows"}}) {
    device.tunings().set("softmax bf16 rows=64 width=256 vectors", winner);
    EXPECT_TRUE(fails(ErrorKind::argument, {winner, message}, [&] { plan_softmax(x, y, device); }));
  }
}

}  // namespace
}  // namespace lanewise::test
