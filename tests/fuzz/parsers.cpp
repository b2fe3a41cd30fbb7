#include "fuzz/parsers.hpp"

#include "attention/tuning.hpp"
#include "cli/layout_picture.hpp"
#include "gemm/tuning.hpp"
#include "runtime/files.hpp"
#include "support/row_tuning.hpp"

#include <array>
#include <stdexcept>

namespace lanewise::test {
namespace {

void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

/// For what has been accepted once, where a refusal is a fault.
template <class Read>
auto again(const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    throw std::logic_error(std::string("its own printed form is refused: ") + error.what());
  }
}

void layout(std::string_view text) {
  const cli::LayoutResult result = cli::evaluate_layout(text);
  const std::int64_t size = result.layout.size();
  (void)result(size - 1);
  const Layout reread =
      again([&] { return cli::evaluate_layout(to_string(result.layout)).layout; });
  require(reread == result.layout, "a layout prints as another");
  if (size <= 64) (void)cli::to_svg(cli::bank_picture(result, 2));
}

void tile(std::string_view text) {
  (void)cli::thread_picture(cli::evaluate_layout("(4,2):(2,1)"), text);
}

void target(std::string_view text) {
  const Target read = parse_target(text);
  require(again([&] { return parse_target(to_string(read)); }) == read,
          "a target prints as another");
}

template <class Tuning>
void winner(std::string_view text) {
  const support::Checks checks("fuzz");
  const auto tuning = support::read_tuning<Tuning>(checks, text);
  require(again([&] { return support::read_tuning<Tuning>(checks, to_string(tuning)); }) == tuning,
          "a tuning prints as another");
}

void tuning_file(std::string_view text) {
  static const detail::TemporaryFolder folder;
  const std::string path = folder.path() / "tunings.json";
  require(detail::write_file(path, text), "cannot write the file");
  Tunings tunings("GPU");
  const std::size_t count = tunings.load(path);
  tunings.save(path);
  require(again([&] { return Tunings("GPU").load(path); }) == count, "saving lost a winner");
}

constexpr std::array parsers{
    layout,     tile, target, winner<RowTuning>, winner<GemmTuning>, winner<AttentionTuning>,
    tuning_file};

}  // namespace

bool parse_any(std::string_view input) {
  if (input.empty()) return false;
  try {
    parsers.at(static_cast<unsigned char>(input[0] - '0') % parsers.size())(input.substr(1));
    return true;
  } catch (const Error& error) {
    require(error.kind() != ErrorKind::internal && *error.what() != '\0', error.what());
    return false;
  }
}

std::vector<std::string> parser_samples() {
  return {
      "0composition((4,6):(6,1), 8:2)",
      "0Sw<3,3,3> o (8,(2,4)):(64,(1,2))",
      "0zipped_divide((8,6):(6,1), <2:1, 3:2>)",
      "0slice(blocked_product((2,2):(1,2), (3,4):(4,1)), (_,2))",
      "0raked_product(complement(4:1, 8), left_inverse(coalesce((2,4):(1,2))))",
      "0logical_product(flatten((2,(2,2)):(1,(2,4))), right_inverse(logical_divide(24:1, 4:2)))",
      "14x2",
      "2sm_90a",
      "3threads=128 values=32 cluster=4 shared",
      '4' + to_string(GemmTuning{128, 256, GemmSchedule::cooperative, 2, 1}),
      '4' + to_string(GemmTuning{64, 128, GemmSchedule::split_k, 4}),
      "5tile=64x128 splits=7",
      R"(6{"format": "lanewise-tunings", "version": 1, "devices": {"GPU": {"a": "b"}, "c": {}}})"};
}

}  // namespace lanewise::test
