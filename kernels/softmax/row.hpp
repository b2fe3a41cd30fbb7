#pragma once

#include "softmax/config.hpp"

#include <lanewise/kit/rows.hpp>

#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::softmax {

/// One row of x and y, as a body that is copied in tiles and, if it is ragged, two edges of which
/// each thread takes at most one element. What it reads is scaled, in f32, and -infinity past the
/// end.
class Row {
 public:
  /// Only threads with `takes_edges` get an element of the edges.
  Row(const SoftmaxConfig& config, const GlobalTensor& x, const GlobalTensor& y, const Value& index,
      const Value& scale, const Value& takes_edges)
      : x_(x[index]), y_(y[index]), vector_(16 / byte_width(config.dtype)) {
    if (config.scaled) scale_ = scale;
    if (config.access == RowAccess::elements) vector_ = 1;
    if (config.access != RowAccess::ragged) return;
    const kit::RaggedRow ragged(y_, x.extent(1), vector_, config.tuning.threads);
    const Value own = thread::index() & (config.tuning.threads - 1);
    const Value place = ragged.edge(own);
    edge_.emplace(x_(place), y_(place), takes_edges & ragged.has_edge(own) & (index < x.extent(0)));
    x_ = assume_vectors(x_, ragged.head, ragged.body);
    y_ = assume_vectors(y_, ragged.head, ragged.body);
  }

  [[nodiscard]] Value length() const { return x_.extent(0); }
  [[nodiscard]] TileLayout layout(std::int64_t threads, std::int64_t values) const {
    return TileLayout::coalesced({threads * values}, threads, vector_);
  }

  // Windows keep the masks in 32 bits, where tiles would widen them.
  [[nodiscard]] GlobalTensor source(const TileLayout& layout, const Value& first) const {
    return x_.window(layout.shape(), {first});
  }

  [[nodiscard]] Tile read(const TileLayout& layout, const Value& first) const {
    const Tile loaded = load(source(layout, first), layout, -infinity);
    return scale_ ? prepared(loaded, first) : loaded.to(f32);
  }

  /// What `read` gives, from a copy of `source` that has anything past the end.
  [[nodiscard]] Tile prepared(const Tile& copied, const Value& first) const {
    const Tile values = scale_ ? copied.to(f32) * *scale_ : copied.to(f32);
    return where(is_before(copied.layout(), 0, length() - first), values, -infinity);
  }

  void write(const Tile& values, const Value& first) const {
    store(y_.window(values.shape(), {first}), values.to(y_.dtype()));
  }

  [[nodiscard]] std::optional<Value> read_edge() const {
    if (!edge_) return std::nullopt;
    const Value value = load(edge_->x, edge_->exists).to(f32);
    return where(edge_->exists, scale_ ? value * *scale_ : value, -infinity);
  }

  void write_edge(const Value& value) const {
    store(edge_->y, value.to(y_.dtype()), edge_->exists);
  }

 private:
  struct Edge {
    Edge(const Pointer& from, const Pointer& to, const Value& mask)
        : x(from), y(to), exists(mask) {}

    Pointer x;
    Pointer y;
    Value exists;
  };

  GlobalTensor x_;
  GlobalTensor y_;
  int vector_;
  std::optional<Value> scale_;
  std::optional<Edge> edge_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::softmax
