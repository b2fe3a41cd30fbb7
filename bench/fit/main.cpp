// Makes GEMM's cost model: `sweep` times tunings on a GPU, and `model` fits the constants to those
// timings and chooses the candidates.

#include "model.hpp"
#include "plan.hpp"

#include <fmt/format.h>
#include <fmt/os.h>
#include <fmt/ranges.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <fstream>
#include <random>
#include <tuple>

namespace lanewise::bench {
namespace {

using namespace kernels::gemm;

void print_quality(std::string_view name, const Model& model, std::span<const Timings> timings) {
  std::vector<double> shares = shares_of_best(model, timings);
  std::erase(shares, 0);
  std::ranges::sort(shares);
  double logs = 0;
  for (const double share : shares) logs += std::log(share);
  fmt::print(
      "{} {} problems: of the best tuning's speed, geometric mean {:.3f}, 5th percentile {:.3f}, "
      "worst {:.3f}\n",
      name, shares.size(), std::exp(logs / static_cast<double>(shares.size())),
      shares.at(shares.size() / 20), shares.at(0));
}

/// Keeps all but the constants' values and the list of candidates.
void rewrite(const std::string& header, Model model) {
  std::ranges::sort(model.candidates, {}, [](const Candidate& candidate) {
    const GemmTuning& t = candidate.tuning;
    return std::tuple(t.schedule, t.splits, t.swapped, mma_m(t), mma_n(t), t.cluster,
                      t.cluster_axis);
  });
  const auto numbers =
      std::bit_cast<std::array<double, sizeof(CostConstants) / sizeof(double)>>(model.constants);
  std::size_t next = 0;
  std::string text;
  std::ifstream old(header);
  for (std::string line; std::getline(old, line);) {
    if (line.starts_with("    {{")) continue;
    if (line.starts_with("    ."))
      line = fmt::format("{}= {:.4g},", line.substr(0, line.find('=')), numbers.at(next++));
    text += line + '\n';
    if (!line.ends_with("std::to_array<Candidate>({")) continue;
    for (const auto& [t, step, start] : model.candidates) {
      text +=
          fmt::format("    {{{{{}, {}, GemmSchedule::{}, {}, {}, {}, {}}}, {:.3f}, {:.2f}}},\n",
                      t.tile_m, t.tile_n, schedule_names.at(static_cast<std::size_t>(t.schedule)),
                      t.cluster, t.cluster_axis, t.swapped, t.splits, step, start);
    }
  }
  if (next != numbers.size()) throw std::runtime_error(header + " does not list every constant");
  fmt::output_file(header).print("{}", text);
}

void write_trees(const std::string& path, const Model& model) {
  fmt::ostream file = fmt::output_file(path);
  file.print("// `./dev fit` writes this file: a CorrectionTree on each line.\n");
  for (const CorrectionTree& tree : model.trees) {
    file.print("{{{{{}}}, {{{:#}F}}, {{{}}}}},\n", fmt::join(tree.features, ","),
               fmt::join(tree.thresholds, "F,"), fmt::join(tree.leaves, ","));
  }
}

void make_model(const std::string& header, const std::string& trees,
                const std::vector<std::string>& files, std::size_t count) {
  std::vector<Timings> all;
  for (const std::string& file : files) {
    std::ifstream text(file);
    read_timings(text, all);
  }
  std::ranges::shuffle(all, std::mt19937(static_cast<std::uint32_t>(all.size())));
  const std::span<const Timings> held_out = std::span(all).first(all.size() / 5);
  const std::span<const Timings> fitted = std::span(all).subspan(held_out.size());
  if (held_out.empty()) throw std::runtime_error("the timings have too few problems");
  const CostConstants& start = fit_for(bit_width(bf16)).constants;
  const Model trial = fit_model(fitted, start, count);
  print_quality("fitted to", trial, fitted);
  print_quality("held out", trial, held_out);
  const Model model = fit_model(all, start, count);
  print_quality("written, from all", model, all);
  rewrite(header, model);
  write_trees(trees, model);
}

int run(int argc, char** argv) {
  CLI::App app("Makes GEMM's cost model.");
  app.require_subcommand(1);
  app.option_defaults()->always_capture_default();

  std::uint32_t seed = 1;
  int problems = 600;
  int explored = 24;
  bool large = false;
  CLI::App* sweep = app.add_subcommand("sweep", "Print timings of random problems on the GPU");
  sweep->add_option("--seed", seed, "Draws the problems");
  sweep->add_option("--problems", problems, "How many")->check(CLI::PositiveNumber);
  sweep->add_option("--explore", explored, "Tunings for each, beside the library's own")
      ->check(CLI::NonNegativeNumber);
  sweep->add_flag("--large", large, "Only problems of 60 to 1400 GFLOP");
  sweep->callback([&] { run_sweep(plan_sweep(draw_problems(seed, problems, large), explored)); });

  std::string header;
  std::string trees;
  std::vector<std::string> files;
  std::size_t count = 160;
  CLI::App* model = app.add_subcommand("model", "Fit the model to timings, and rewrite its header");
  model->add_option("header", header, "The model's file")->required()->check(CLI::ExistingFile);
  model->add_option("trees", trees, "The file that it includes")
      ->required()
      ->check(CLI::ExistingFile);
  model->add_option("timings", files, "From sweeps")->required()->check(CLI::ExistingFile);
  model->add_option("--candidates", count, "The most to keep");
  model->callback([&] { make_model(header, trees, files, count); });
  CLI11_PARSE(app, argc, argv);
  return 0;
}

}  // namespace
}  // namespace lanewise::bench

int main(int argc, char** argv) {
  try {
    return lanewise::bench::run(argc, argv);
  } catch (const std::exception& error) {
    std::fputs(("lanewise_fit: " + std::string(error.what()) + '\n').c_str(), stderr);
    return 1;
  }
}
