#include "levels/block/product.hpp"

#include <numeric>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

/// Part `index` of `count` equal ones.
std::vector<Value> part_of(const Tile& tile, int index, int count) {
  const std::ptrdiff_t each = std::ssize(tile.values()) / count;
  return {tile.values().begin() + index * each, tile.values().begin() + (index + 1) * each};
}

void append(std::vector<Value>& values, const Tile& tile) {
  for (const Value& value : tile.values()) values.push_back(value);
}

}  // namespace

Product::Product(const Shape& shape, int warps, TensorCores best, DType factors)
    : shape_(shape), cores_(best), factors_(factors) {
  divide(warps);
  // Warpgroups that repeat a narrow product are still quicker than mma.sync.
  while (cores_ == TensorCores::wgmma && warps_n_ > 1 && band_shape()[1] % 64 != 0) {
    const std::int64_t factor = warps_n_ % 2 == 0 ? 2 : warps_n_;
    warps_n_ /= factor;
    copies_ *= factor;
  }
  const std::int64_t columns = band_shape()[1];
  // One wgmma's sums must fit in a thread's even share of registers, beside a few others, even with
  // a warpgroup that fetches. mma.sync's can spill.
  const std::int64_t registers = 65536 / (warps * warp_threads + warpgroup_threads);
  const bool fits =
      cores_ == TensorCores::wgmma
          ? detail::ir::has_wgmma_width(factors, columns) && columns / 2 + 32 <= registers
          : shape[0] % tmem_rows == 0 && shape[1] % 16 == 0 && shape[1] <= 256 && copies_ == 1;
  if (warps_m_ % 4 == 0 && fits) return;
  cores_ = TensorCores::mma_sync;
  divide(warps);
}

void Product::divide(int warps) {
  warps_m_ = std::gcd<std::int64_t>(warps, std::max<std::int64_t>(shape_[0] / rows(), 1));
  warps_n_ = std::gcd(warps / warps_m_, shape_[1] / 8);
  // Each warp's columns must be whole panels of B's shared layout, or lie within one.
  const std::int64_t panel = std::gcd(shape_[1], 64);
  while (shape_[1] / warps_n_ % panel != 0 && panel % (shape_[1] / warps_n_) != 0)
    warps_n_ /= warps_n_ % 2 == 0 ? 2 : warps_n_;
  copies_ = warps / warps_m_ / warps_n_;
}

int Product::warps_for(const Shape& shape, TensorCores best) {
  const std::int64_t elements = shape[0] * shape[1];
  if (best != TensorCores::tcgen05 && shape[0] == 192) return 12;
  if (elements > 128 * 256) return 16;
  // Two warpgroups keep the tensor cores busy while either does something else.
  return elements >= 128 * 128 || (best == TensorCores::wgmma && shape[0] % 128 == 0) ? 8 : 4;
}

TileLayout Product::band_layout() const {
  return cores_ == TensorCores::tcgen05 ? tmem::row_layout(band_shape())
                                        : warp::mma_layout(band_shape());
}

TileLayout Product::spread(const TileLayout& band, bool divides_columns) const {
  const std::int64_t columns = band.shape()[1];
  TileLayout::Digits threads = band.thread_digits();
  TileLayout::Digits values = band.value_digits();
  threads.insert(
      threads.end(),
      {{warps_m_, 0, rows()}, {warps_n_, 1, divides_columns ? columns : 0}, {copies_, 0, 0}});
  values.push_back({bands(), 0, rows() * warps_m_});
  return {{shape_[0], columns * (divides_columns ? warps_n_ : 1)}, threads, values};
}

TileLayout Product::layout() const { return spread(band_layout(), true); }

TileLayout Product::a_layout(std::int64_t k, DType type) const {
  return spread(warp::mma_a_layout({rows(), k}, type), false);
}

Tile Product::band(const Tile& tile, int index) const {
  return {band_layout(), part_of(tile, index, bands())};
}

Value Product::first_row(int band) const {
  return (detail::index_rem(role::warp_index(), warps_m_) + band * warps_m_) * rows();
}

Value Product::column_group() const {
  return detail::index_rem(detail::index_div(role::warp_index(), warps_m_), warps_n_);
}

Value Product::first_column() const { return column_group() * band_shape()[1]; }

Tile Product::by_mma_sync(const Tile& c, const Factor& a, const SharedTensor& b) const {
  const Shape own{rows() * bands(), band_shape()[1]};
  const std::int64_t step = kit::mma_k(TensorCores::mma_sync, b.dtype());
  const Shape of_b{own[1], step};
  Tile sums(warp::mma_layout(own), c.values());
  for (std::int64_t k = 0; k < b.shape()[1] / step; ++k) {
    const Tile rows = std::holds_alternative<Tile>(a)
                          ? std::get<Tile>(a).slice(1, step * k, step)
                          : load(std::get<SharedTensor>(a).tile({shape_[0], step}, {0, k}),
                                 a_layout(step, factors_));
    sums = warp::mma(sums, Tile(warp::mma_a_layout({own[0], step}, factors_), rows.values()),
                     load(b.tile(of_b, {column_group(), k}), warp::mma_b_layout(of_b, b.dtype())));
  }
  return {layout(), sums.values()};
}

std::vector<Accumulator> Product::accumulators(const std::optional<Tile>& c) const {
  const Shape own{warpgroup::mma_rows, band_shape()[1]};
  std::vector<Accumulator> sums;
  for (int i = 0; i < bands(); ++i) {
    sums.emplace_back(own, sum_type());
    if (c) sums.back() = Tile(warpgroup::mma_layout(own), part_of(*c, i, bands()));
  }
  return sums;
}

void Product::start(std::vector<Accumulator>& sums, const Factor& a, const SharedTensor& b,
                    bool adds) const {
  const Shape of_a{warpgroup::mma_rows, b.shape()[1]};
  const SharedTensor own_b = b.tile({band_shape()[1], of_a[1]}, {column_group(), 0});
  const warpgroup::MmaOptions options{.accumulate = adds};
  for (int i = 0; i < bands(); ++i) {
    Accumulator& sum = sums[static_cast<std::size_t>(i)];
    if (const Tile* tile = std::get_if<Tile>(&a)) {
      warpgroup::mma(sum,
                     Tile(warpgroup::mma_a_layout(of_a, b.dtype()), part_of(*tile, i, bands())),
                     own_b, options);
    } else {
      const Value group =
          detail::index_rem(role::warpgroup_index(), warps_m_ / 4) + i * warps_m_ / 4;
      warpgroup::mma(sum, std::get<SharedTensor>(a).tile(of_a, {group, 0}), own_b, options);
    }
  }
}

TmemTensor Product::band_in(const TmemTensor& sums, int band) const {
  return sums.own_rows().columns(
      detail::index_div(first_row(band), tmem_rows) * shape_[1] + first_column(), band_shape()[1]);
}

void Product::write(const TmemTensor& sums, const Tile& tile) const {
  for (int i = 0; i < bands(); ++i) tmem::store(band_in(sums, i), band(tile, i));
  tmem::wait_stores();
}

Tile Product::read(const TmemTensor& sums) const {
  std::vector<Value> values;
  for (int i = 0; i < bands(); ++i) append(values, tmem::load(band_in(sums, i), band_layout()));
  tmem::wait_loads();
  return {layout(), values};
}

void Product::start(const TmemTensor& sums, const SharedTensor& a, const SharedTensor& b,
                    bool adds) const {
  for (std::int64_t i = 0; i < shape_[0] / tmem_rows; ++i) {
    tcgen05::mma(sums.columns(i * shape_[1], shape_[1]), a.tile({tmem_rows, b.shape()[1]}, {i, 0}),
                 b, {.accumulate = adds});
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
