#include "trees.hpp"

#include <algorithm>
#include <map>

namespace lanewise::bench {
namespace {

using kernels::gemm::CorrectionTree;
using kernels::gemm::Features;

constexpr std::size_t tree_count = 240;
constexpr std::size_t bin_count = 32;
constexpr std::size_t leaf_count = 1 << CorrectionTree::depth;
constexpr double learning_rate = 0.15;

struct Sum {
  void add(double more_error, double more_weight) {
    error += more_error;
    weight += more_weight;
  }
  /// Drawn towards zero where there are few examples.
  [[nodiscard]] double mean() const {
    constexpr double prior_weight = 20;
    return error / (weight + prior_weight);
  }
  [[nodiscard]] double gain() const { return error * mean(); }

  double error = 0;
  double weight = 0;
};

/// One feature, cut at its quantiles.
struct Column {
  Column(const std::vector<Example>& examples, std::size_t feature) {
    std::vector<float> sorted;
    sorted.reserve(examples.size());
    for (const Example& example : examples) sorted.push_back(example.features.at(feature));
    std::ranges::sort(sorted);
    for (std::size_t bin = 1; bin < bin_count; ++bin)
      thresholds.push_back(sorted[sorted.size() * bin / bin_count]);
    for (const Example& example : examples) {
      bins.push_back(static_cast<std::uint8_t>(
          std::ranges::lower_bound(thresholds, example.features.at(feature)) - thresholds.begin()));
    }
  }

  std::vector<float> thresholds;
  /// For each example, how many of those it is over.
  std::vector<std::uint8_t> bins;
};

/// Weighted, less their problem's mean, and with outliers cut down.
std::vector<double> gradients(const std::vector<Example>& examples) {
  constexpr double outlier = 0.12;
  std::map<std::size_t, Sum> problems;
  for (const Example& one : examples) problems[one.problem].add(one.error * one.weight, one.weight);
  std::vector<double> result;
  result.reserve(examples.size());
  for (const Example& one : examples) {
    const Sum& all = problems[one.problem];
    result.push_back(std::clamp(one.error - all.error / all.weight, -outlier, outlier) *
                     one.weight);
  }
  return result;
}

/// For each threshold, what cutting every leaf there would gain.
std::array<double, bin_count - 1> gains_of(const std::vector<std::array<Sum, bin_count>>& leaves) {
  std::array<double, bin_count - 1> gains{};
  for (const auto& bins : leaves) {
    Sum all;
    for (const Sum& bin : bins) all.add(bin.error, bin.weight);
    Sum below;
    for (std::size_t bin = 0; bin < gains.size(); ++bin) {
      below.add(bins.at(bin).error, bins.at(bin).weight);
      gains.at(bin) +=
          below.gain() + Sum{all.error - below.error, all.weight - below.weight}.gain();
    }
  }
  return gains;
}

CorrectionTree grow(const std::vector<Example>& examples, const std::vector<Column>& columns) {
  const std::vector<double> errors = gradients(examples);
  std::vector<std::size_t> leaf(examples.size());
  CorrectionTree tree{};
  for (std::size_t level = 0; level < CorrectionTree::depth; ++level) {
    double most = -1;
    for (std::size_t feature = 0; feature < columns.size(); ++feature) {
      std::vector<std::array<Sum, bin_count>> sums(std::size_t{1} << level);
      for (std::size_t i = 0; i < examples.size(); ++i)
        sums[leaf[i]][columns[feature].bins[i]].add(errors[i], examples[i].weight);
      const auto gains = gains_of(sums);
      const auto* const best = std::ranges::max_element(gains);
      if (*best <= most) continue;
      most = *best;
      tree.features.at(level) = static_cast<std::uint8_t>(feature);
      tree.thresholds.at(level) =
          columns[feature].thresholds[static_cast<std::size_t>(best - gains.begin())];
    }
    for (std::size_t i = 0; i < examples.size(); ++i) {
      const bool is_over =
          examples[i].features.at(tree.features.at(level)) > tree.thresholds.at(level);
      leaf[i] = 2 * leaf[i] + (is_over ? 1 : 0);
    }
  }
  std::array<Sum, leaf_count> sums{};
  for (std::size_t i = 0; i < examples.size(); ++i)
    sums.at(leaf[i]).add(errors[i], examples[i].weight);
  std::ranges::transform(sums, tree.leaves.begin(), [](const Sum& sum) {
    return static_cast<std::int8_t>(std::lround(learning_rate * sum.mean() / CorrectionTree::unit));
  });
  return tree;
}

}  // namespace

std::vector<CorrectionTree> fit_trees(std::vector<Example> examples) {
  std::vector<Column> columns;
  columns.reserve(Features().size());
  for (std::size_t feature = 0; feature < Features().size(); ++feature)
    columns.emplace_back(examples, feature);
  std::vector<CorrectionTree> trees;
  while (trees.size() < tree_count) {
    const CorrectionTree& tree = trees.emplace_back(grow(examples, columns));
    for (Example& one : examples)
      one.error -= tree.leaves.at(tree.leaf_of(one.features)) * CorrectionTree::unit;
  }
  return trees;
}

}  // namespace lanewise::bench
